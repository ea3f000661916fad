#include "connection/opening/settings.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "path/schemes.hpp"
#include "path/tls/credentials.hpp"
#include "transport/shm/shm_mapping.hpp"
#include "wire/rail_codec.hpp"
#include "wire/verbs_codec.hpp"

namespace rdmio {

std::string_view to_string(transport_kind kind) noexcept {
  switch (kind) {
    case transport_kind::shm: return "shm";
    case transport_kind::rdma: return "rdma";
    case transport_kind::tcp: return "tcp";
  }
  return "unknown";
}

namespace detail {
namespace {

using namespace std::chrono_literals;

result<transport_set> parse_transports(std::string_view text) {
  transport_set chosen{false, false, false};
  for (const std::string& item : split_list(text)) {
    const std::string name = lower_case(item);
    if (name != "shm" && name != "rdma" && name != "tcp") {
      return failure(errc::invalid_argument,
                     quote(item) + " is not a transport (use shm, rdma or tcp)");
    }
    (name == "shm" ? chosen.shm : name == "rdma" ? chosen.rdma : chosen.tcp) = true;
  }
  return chosen;
}

/// In decimal, or in hexadecimal after "0x".
result<unsigned> parse_partition_key(const std::string& text) {
  const bool hexadecimal = lower_case(text).starts_with("0x");
  const char* const last = text.data() + text.size();
  unsigned key = 0;
  const auto [end, status] =
      std::from_chars(text.data() + (hexadecimal ? 2 : 0), last, key, hexadecimal ? 16 : 10);
  if (status == std::errc{} && end == last) return key;
  return failure(errc::invalid_argument, quote(text) + " is not a key such as 0x8001 or 32769");
}

/// Each call names one option: it takes the query's value if there is one, and checks the range.
class option_reader {
 public:
  explicit option_reader(const url& address) : unread_(address.query) {}

  void size(std::string_view name, std::size_t& value, std::size_t least, std::size_t most) {
    read(name, value, parse_size);
    check(name, value, least, most, format_size);
  }

  void count(std::string_view name, unsigned& value, std::uint64_t least, std::uint64_t most) {
    std::uint64_t wide = value;
    read(name, wide, parse_count);
    check(name, wide, least, most, [](std::uint64_t number) { return std::to_string(number); });
    value = static_cast<unsigned>(wide);
  }

  void count(std::string_view name, std::optional<unsigned>& value, std::uint64_t most) {
    const bool given = value || find(name) != unread_.end();
    unsigned number = value.value_or(0);
    count(name, number, 0, most);
    if (given) value = number;
  }

  void time(std::string_view name, duration& value, duration least,
            duration most = duration::max()) {
    read(name, value, parse_duration);
    check(name, value, least, most, format_duration);
  }

  template <class T, class Parse>
  void read(std::string_view name, T& value, Parse parse) {
    known_ += (known_.empty() ? "" : ", ") + std::string(name);
    const auto given = find(name);
    if (given == unread_.end()) return;
    if (auto parsed = parse(given->second)) {
      value = std::move(*parsed);
    } else {
      refuse(name, parsed.error().message());
    }
    unread_.erase(given);
  }

  void refuse(std::string_view name, const std::string& why) {
    if (!problem_)
      problem_.emplace(errc::invalid_argument, "bad option " + std::string(name) + ": " + why);
  }

  result<void> finish() {
    if (!unread_.empty())
      refuse(quote(unread_.front().first),
             "there is no such option here (there are " + known_ + ")");
    if (problem_) return failure(*problem_);
    return {};
  }

 private:
  using items = std::vector<std::pair<std::string, std::string>>;

  items::iterator find(std::string_view name) {
    return std::ranges::find(unread_, name,
                             [](const auto& item) -> std::string_view { return item.first; });
  }

  template <class T, class Format>
  void check(std::string_view name, T value, T least, T most, Format format) {
    if (value < least) refuse(name, format(value) + " is less than the least, " + format(least));
    if (value > most) refuse(name, format(value) + " is more than the most, " + format(most));
  }

  items unread_;
  std::string known_;
  std::optional<error> problem_;
};

link_settings read_link_options(option_reader& reader, const connection_options& options) {
  link_settings link{options, std::string(options.device)};
  link.device = link.server_name = {};
  for (const auto member : credential_options) link.*member = {};
  reader.size("max_message_size", link.max_message_size, 1, largest_message_limit);
  reader.size("receive_window", link.receive_window, smallest_window, largest_window);
  reader.time("peer_timeout", link.peer_timeout, 100ms, 1h);
  reader.time("close_timeout", link.close_timeout, 1ms);
  reader.time("grace_period", link.grace_period, 1ms);
  reader.size("zero_copy_threshold", link.zero_copy_threshold, least_zero_copy, SIZE_MAX);
  reader.read("packing", link.packing, parse_switch);
  reader.read("transports", link.transports, parse_transports);
  reader.read("device", link.device_name,
              [](const std::string& name) { return result<std::string>(name); });
  if (std::ranges::count(split_list(link.device_name), "") > 0)
    reader.refuse("device", quote(link.device_name) + " has an empty name");
  reader.count("rails", link.rails, 0, most_rails);
  reader.count("queue_depth", link.queue_depth, 4, 4096);
  reader.size("packet_size", link.packet_size, link::assured_room, std::size_t{1} << 20);
  reader.count("retry_count", link.retry_count, 0, 6);
  reader.count("read_depth", link.read_depth, 1, 255);
  reader.read("shared_receives", link.shared_receives, parse_switch);
  reader.count("port", link.port, 0, 255);
  reader.count("gid", link.gid, 255);
  reader.read("pkey", link.pkey, parse_partition_key);
  if (link.pkey && (*link.pkey > UINT16_MAX || partition_of(*link.pkey) == 0))
    reader.refuse("pkey", "a key is 1 to 0x7fff, with or without the membership bit 0x8000");
  reader.count("service_level", link.service_level, 0, 15);
  reader.count("traffic_class", link.traffic_class, 0, 255);
  reader.read("card_atomics", link.card_atomics, parse_switch);
  reader.read("shared_keys", link.shared_keys, parse_switch);
  reader.count("qpid_version", link.qpid_version, 0, 1);
  reader.size("ring_size", link.ring_size, smallest_ring, largest_ring);
  reader.read("allow_other_users", link.allow_other_users, parse_switch);
  if (!link.transports.shm && !link.transports.rdma && !link.transports.tcp)
    reader.refuse("transports", "it allows none");
  return link;
}

/// The options' credentials, with those of the URL in their place. It points into both.
connection_options read_credentials(option_reader& reader, const url& address,
                                    connection_options given, link_settings& link) {
  const auto read_text = [&](std::string_view name, std::string_view& value) {
    const auto item =
        std::ranges::find_if(address.query, [&](const auto& each) { return each.first == name; });
    // A variable that was not set must not turn encryption off.
    reader.read(name, value, [&](const std::string& text) -> result<std::string_view> {
      if (text.empty()) return failure(errc::invalid_argument, "it is empty");
      return item->second;
    });
    return item != address.query.end();
  };
  if (read_text("psk_file", given.psk_file)) given.psk = {};
  if (read_text("cert_file", given.cert_file)) given.cert = {};
  if (read_text("key_file", given.key_file)) given.key = {};
  if (read_text("ca_file", given.ca_file)) given.ca = {};
  read_text("server_name", given.server_name);
  std::optional<bool> encrypt;
  reader.read("encrypt", encrypt, parse_switch);

  link.encrypt = encrypt.value_or(given.encrypt);
  link.secured = has_credentials(given);
  if (link.secured)
    link.name_to_verify = given.server_name.empty() ? address.host : given.server_name;
  if (encrypt == true && !link.secured)
    reader.refuse("encrypt", "it needs credentials (set psk_file, or use certificates)");
  if (!given.server_name.empty() && given.ca.empty() && given.ca_file.empty() &&
      given.cert.empty() && given.cert_file.empty())
    reader.refuse("server_name", "only a certificate can prove a name (set ca_file)");
  return given;
}

/// With auto://, peers on several transports may share a word.
void keep_atomics_together(link_settings& link, url_scheme scheme) noexcept {
  if (scheme == url_scheme::automatic && link.card_atomics == true) link.card_atomics.reset();
}

/// A listener on all addresses lets each client have as many as it asks for.
void settle_rails(link_settings& link, url_scheme scheme, bool listens_everywhere) noexcept {
  link.rails_on_tcp = link.rails > 1 || (link.rails == 0 && listens_everywhere);
  const bool by_default = scheme == url_scheme::automatic || scheme == url_scheme::verbs;
  if (link.rails == 0) link.rails = by_default || listens_everywhere ? most_rails : 1;
}

/// Tuning for another transport is ignored, so that one program runs on all. But what says which
/// way to go must not be.
void refuse_contradictions(option_reader& reader, const url& address, const link_settings& link) {
  const url_scheme scheme = address.scheme;
  const std::string asked = "the URL asks for " + std::string(name_of(scheme)) + "://";
  const transport_kind kind =
      scheme == url_scheme::automatic ? transport_kind::rdma : transport_of(scheme).kind;
  if (scheme != url_scheme::automatic && !allows(link.transports, kind))
    reader.refuse("transports", "it forbids " + std::string(to_string(kind)) + ", and " + asked +
                                    " (use auto://)");
  for (const auto& [name, value] : address.query) {
    if (name == "device" && !value.empty() &&
        (kind != transport_kind::rdma || !link.transports.rdma)) {
      reader.refuse(name, "it names an RDMA device, and " +
                              (kind != transport_kind::rdma ? asked : "transports forbids rdma"));
    }
    if ((name == "port" || name == "gid" || name == "pkey" || name == "service_level") &&
        scheme != url_scheme::verbs)
      reader.refuse(name, "only verbs:// can follow it, and " + asked);
    if (name == "qpid_version" && scheme != url_scheme::qpid)
      reader.refuse(name, "only qpid:// can follow it, and " + asked);
  }
}

result<void> check_greeting(std::string_view greeting) {
  if (greeting.size() <= max_greeting_size) return {};
  return failure(errc::too_large, "the greeting has " + format_size(greeting.size()) +
                                      ", and the limit is " + format_size(max_greeting_size));
}

/// The last steps: for a wire that cannot do all that the others can, and for credentials.
template <class Settings>
result<Settings> completed(const url& address, Settings settings,
                           const connection_options& secrets) {
  if (const auto fit = transport_of(address.scheme).fit) {
    if (const auto fitted = fit(address, settings.greeting, settings.link); !fitted)
      return failure(fitted.error());
  }
  if (!settings.link.secured) return settings;
  const auto loaded = credentials::load(secrets, std::is_same_v<Settings, listen_settings>);
  if (!loaded) return failure(loaded.error());
  settings.link.own_credentials = *loaded;
  return settings;
}

}  // namespace

result<connect_settings> settle(std::string_view url_text, const connect_options& options) {
  const auto server = parse_url(url_text);
  if (!server) return failure(server.error());
  if (server->host.empty() || (server->port == 0 && server->scheme != url_scheme::shm)) {
    return failure(
        errc::invalid_argument,
        "bad URL " + quote_url(url_text) + ": connecting needs a host, and a port other than 0");
  }
  if (const auto fits = check_greeting(options.greeting); !fits) return failure(fits.error());

  option_reader reader(*server);
  connect_settings settings{*server, std::string(options.greeting), options.timeout, options.retry,
                            read_link_options(reader, options.connection)};
  const auto secrets = read_credentials(reader, *server, options.connection, settings.link);
  reader.time("timeout", settings.timeout, 1ms);
  reader.read("retry", settings.retry, parse_switch);
  refuse_contradictions(reader, *server, settings.link);
  if (const auto read = reader.finish(); !read) return failure(read.error());
  keep_atomics_together(settings.link, server->scheme);
  settle_rails(settings.link, server->scheme, false);
  return completed(*server, std::move(settings), secrets);
}

result<listen_settings> settle(std::string_view url_text, const listen_options& options) {
  const auto address = parse_url(url_text);
  if (!address) return failure(address.error());
  if (const auto fits = check_greeting(options.greeting); !fits) return failure(fits.error());

  option_reader reader(*address);
  listen_settings settings{*address,
                           std::string(options.greeting),
                           options.filter,
                           options.backlog,
                           options.handshake_timeout,
                           read_link_options(reader, options.connection)};
  const auto secrets = read_credentials(reader, *address, options.connection, settings.link);
  reader.count("backlog", settings.backlog, 1, UINT16_MAX);
  reader.time("handshake_timeout", settings.handshake_timeout, 1ms);
  refuse_contradictions(reader, *address, settings.link);
  if (const auto read = reader.finish(); !read) return failure(read.error());
  keep_atomics_together(settings.link, address->scheme);
  const auto literal = ip_address::from_literal(address->host, 0);
  settle_rails(settings.link, address->scheme,
               address->host.empty() || (literal && literal->is_wildcard()));
  return completed(*address, std::move(settings), secrets);
}

std::string past_message_limit(std::size_t size, std::size_t limit) {
  if (size > largest_message_limit)
    return "no message can be larger than " + format_size(largest_message_limit) +
           " (split it, or use a stream)";
  return "the connection's max_message_size is " + format_size(limit) + " (raise it at both ends)";
}

bool allows(const transport_set& allowed, transport_kind kind) noexcept {
  switch (kind) {
    case transport_kind::shm: return allowed.shm;
    case transport_kind::rdma: return allowed.rdma;
    case transport_kind::tcp: return allowed.tcp;
  }
  return false;
}

}  // namespace detail
}  // namespace rdmio
