#include "base/url.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr auto npos = std::string_view::npos;

struct scheme_name {
  url_scheme scheme;
  std::string_view name;
};

constexpr std::array<scheme_name, 6> scheme_names{{{url_scheme::automatic, "auto"},
                                                   {url_scheme::rdma, "rdma"},
                                                   {url_scheme::shm, "shm"},
                                                   {url_scheme::tcp, "tcp"},
                                                   {url_scheme::verbs, "verbs"},
                                                   {url_scheme::qpid, "qpid"}}};

/// So many hexadecimal digits in a row may be a key in the wrong place.
std::string without_keys(std::string text) {
  constexpr std::string_view digits = "0123456789abcdefABCDEF";
  for (std::size_t start = text.find_first_of(digits); start != npos;) {
    std::size_t size = std::min(text.find_first_not_of(digits, start), text.size()) - start;
    if (size >= 32) text.replace(start, std::exchange(size, 3), "...");
    start = text.find_first_of(digits, start + size);
  }
  return text;
}

std::unexpected<error> wrong(std::string_view why) {
  return failure(errc::invalid_argument, without_keys(std::string(why)));
}

bool is_name(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '-' || letter == '_' || letter == '.';
  });
}

bool is_ipv6_literal(std::string_view text) {
  const auto percent = text.find('%');
  if (percent != npos && !is_name(text.substr(percent + 1))) return false;
  const std::string address(text.substr(0, percent));
  in6_addr parsed{};
  return !address.contains('\0') && ::inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
}

result<url_scheme> parse_scheme(std::string_view text) {
  const auto* const found = std::ranges::find(scheme_names, lower_case(text), &scheme_name::name);
  if (found != scheme_names.end()) return found->scheme;
  return wrong("the scheme " + quote(text) +
               " is unknown (use rdma, verbs, qpid, tcp, shm or auto)");
}

result<void> parse_shm_name(std::string_view text, url& parsed) {
  if (text.empty()) return wrong("it lacks a name, as in shm://name");
  if (text.size() > max_shm_name_size || !is_name(text)) {
    return wrong("an shm name is up to " + std::to_string(max_shm_name_size) +
                 " letters, digits, '.', '-' and '_'");
  }
  parsed.host = text;
  return {};
}

result<void> parse_host_and_port(std::string_view text, url& parsed) {
  if (text.contains('/'))
    return wrong("it has a path, which rdmio has no use for (the form is scheme://host:port)");
  const auto colon = text.rfind(':');
  if (colon == npos || text.ends_with(']') || text.ends_with(':'))
    return wrong("it lacks a port, as in host:7471");

  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    if (!is_ipv6_literal(host)) return wrong(quote(host) + " is not an IPv6 address");
  } else if (host.contains(':')) {
    return wrong("an IPv6 address needs brackets, as in [::1]:7471");
  } else if (host == "*") {
    host = {};
  } else if (!is_name(host)) {
    return wrong(quote(host) + " is not a host name or an address");
  }

  const auto port = parse_count(text.substr(colon + 1));
  if (!port || *port > UINT16_MAX) {
    return wrong("the port " + quote(text.substr(colon + 1)) + " is not a number from 0 to 65535");
  }
  parsed.host = host;
  parsed.port = static_cast<std::uint16_t>(*port);
  return {};
}

result<void> parse_query(std::string_view text, url& parsed) {
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find('&'));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    if (item.empty()) continue;
    const auto equals = item.find('=');
    if (equals == npos)
      return wrong("the option " + quote(item) + " lacks a value, as in name=value");
    std::string key = lower_case(trim(item.substr(0, equals)));
    std::ranges::replace(key, '-', '_');
    if (std::ranges::any_of(parsed.query, [&](const auto& known) { return known.first == key; })) {
      return wrong("the option " + quote(key) + " is given twice");
    }
    parsed.query.emplace_back(std::move(key), trim(item.substr(equals + 1)));
  }
  return {};
}

/// "tcp:7471" is a host and a port, but "tcp:host:7471" and "tcp//host:7471" are slips.
result<void> check_for_broken_scheme(std::string_view text) {
  const std::string_view start = text.substr(0, text.find_first_of(":/"));
  const auto scheme = parse_scheme(start);
  std::string_view rest = text.substr(start.size());
  if (!scheme || rest.empty() ||
      (rest.starts_with(':') && parse_count(rest.substr(1, rest.find('/') - 1))))
    return {};
  rest.remove_prefix(std::min(rest.find_first_not_of(":/"), rest.size()));
  return wrong("a scheme is followed by \"://\", as in " + std::string(name_of(*scheme)) + "://" +
               printable(rest));
}

result<void> parse_parts(std::string_view text, url& parsed) {
  if (text.empty()) return wrong("it is empty");
  if (text.size() > max_url_size) return wrong("it is longer than " + format_size(max_url_size));
  if (const auto mark = text.find('?'); mark != npos) {
    if (auto query = parse_query(text.substr(mark + 1), parsed); !query) return query;
    text = text.substr(0, mark);
  }
  if (const auto separator = text.find("://"); separator != npos) {
    const auto scheme = parse_scheme(text.substr(0, separator));
    if (!scheme) return failure(scheme.error());
    parsed.scheme = *scheme;
    text.remove_prefix(separator + 3);
  } else if (auto whole = check_for_broken_scheme(text); !whole) {
    return whole;
  }
  if (text.ends_with('/')) text.remove_suffix(1);
  return parsed.scheme == url_scheme::shm ? parse_shm_name(text, parsed)
                                          : parse_host_and_port(text, parsed);
}

}  // namespace

std::string_view name_of(url_scheme scheme) noexcept {
  return std::ranges::find(scheme_names, scheme, &scheme_name::scheme)->name;
}

std::string quote_url(std::string_view text) {
  const std::size_t mark = std::min(text.find('?'), text.size());
  const std::string query = lower_case(text.substr(mark));
  const bool hidden = query.contains("psk") || query.contains("-----");
  return hidden ? quote(std::string(text.substr(0, mark)) + "?...")
                : quote(without_keys(std::string(text)));
}

result<url> parse_url(std::string_view text) {
  url parsed;
  if (const auto parts = parse_parts(trim(text), parsed); !parts) {
    return failure(in_context("bad URL " + quote_url(text), parts.error()));
  }
  return parsed;
}

std::string to_string(const url& address) {
  std::string text(name_of(address.scheme));
  text += "://";
  if (address.scheme == url_scheme::shm) return text + address.host;
  text += address.host.contains(':') ? '[' + address.host + ']' : address.host;
  return text + ':' + std::to_string(address.port);
}

}  // namespace rdmio::detail
