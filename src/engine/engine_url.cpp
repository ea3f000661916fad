#include "engine/engine_url.hpp"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <memory>
#include <ranges>

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view url_blanks = " \t\r\n";
constexpr auto url_time_units = std::to_array<std::pair<std::string_view, duration>>({{"ns", 1ns},
                                                                                      {"us", 1us},
                                                                                      {"µs", 1us},
                                                                                      {"ms", 1ms},
                                                                                      {"", 1s},
                                                                                      {"s", 1s},
                                                                                      {"sec", 1s},
                                                                                      {"m", 1min},
                                                                                      {"min", 1min},
                                                                                      {"h", 1h}});

/// In lower case, and without blanks.
std::string folded(std::string_view text) {
  std::string made;
  for (const char each : text) {
    if (!url_blanks.contains(each)) made += each >= 'A' && each <= 'Z' ? char(each | 0x20) : each;
  }
  return made;
}

/// Empty unless it is a name or an IPv4 address.
std::string_view host_in_url(std::string_view url) {
  const std::string_view port = port_in_url(url);
  if (port.empty()) return {};
  std::string_view host = url.substr(0, port.data() - url.data() - 1);
  const std::size_t scheme = host.find("://");
  host.remove_prefix(scheme != std::string_view::npos
                         ? scheme + 3
                         : std::min(host.find_first_not_of(url_blanks), host.size()));
  const bool is_name = std::ranges::all_of(host, [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '-' || each == '_' || each == '.';
  });
  return is_name ? host : std::string_view();
}

std::string spliced(std::string_view whole, std::string_view part, std::string_view replacement) {
  return std::string(whole).replace(part.data() - whole.data(), part.size(), replacement);
}

}  // namespace

duration time_in_url(std::string_view url, std::string_view option, duration otherwise) {
  const std::size_t mark = url.find('?');
  if (mark == std::string_view::npos) return otherwise;
  const std::string query = folded(url.substr(mark + 1));
  for (const auto item : std::views::split(query, '&')) {
    const char* const equals = std::to_address(std::ranges::find(item, '='));
    const char* const end = item.data() + item.size();
    std::string key(item.data(), equals);
    std::ranges::replace(key, '-', '_');
    if (key != option || equals == end) continue;
    double number = 0;
    const std::string_view unit(std::from_chars(equals + 1, end, number).ptr, end);
    for (const auto& [name, length] : url_time_units) {
      if (name == unit) return any_duration(number * length).value;
    }
  }
  return otherwise;
}

result<std::vector<std::string>> look_up_url(std::string_view url) {
  const std::string_view host = host_in_url(url);
  if (host.empty()) return std::vector{std::string(url)};
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int status = ::getaddrinfo(std::string(host).c_str(), nullptr, &hints, &first);
  if (status == EAI_SYSTEM)
    return std::unexpected(error::from_errno(errno, "cannot look up the host name"));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, &::freeaddrinfo);

  std::vector<std::string> urls;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) != 0)
      continue;
    const std::string address = text.data();
    std::string made = spliced(url, host, address.contains(':') ? '[' + address + ']' : address);
    if (std::ranges::count(urls, made) == 0) urls.push_back(std::move(made));
  }
  if (!urls.empty()) return urls;
  return std::unexpected(error(status == EAI_MEMORY ? errc::no_resources : errc::unreachable,
                               "cannot look up the host name \"" + std::string(host) +
                                   "\": " + ::gai_strerror(status != 0 ? status : EAI_NONAME)));
}

std::string_view port_in_url(std::string_view url) {
  url = url.substr(0, url.find('?'));
  const std::size_t colon = url.rfind(':');
  if (colon == std::string_view::npos) return {};
  url.remove_prefix(colon + 1);
  return url.substr(0, url.find_first_not_of("0123456789"));
}

std::string url_with_port(std::string_view url, std::string_view port) {
  return spliced(url, port_in_url(url), port);
}

}  // namespace rdmio::detail
