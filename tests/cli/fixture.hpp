#pragma once

#include <gtest/gtest.h>

#include "cli/process.hpp"

namespace rdmio::test {

inline constexpr std::size_t mib = std::size_t{1} << 20;

/// A way to connect that the command is tested on.
struct endpoint {
  std::string name;
  /// To listen on.
  std::string url;
  /// What a client ends up on.
  std::string transport;
  /// How much `pipe` carries in its largest test.
  std::size_t archive_mib = 64;
};

std::ostream& operator<<(std::ostream& out, const endpoint& where);

/// Each test program defines its own: the host's transports, or the RDMA devices.
std::vector<endpoint> endpoints();

class on_endpoint : public testing::TestWithParam<endpoint> {
 protected:
  static const std::string& url() { return GetParam().url; }
};

#define INSTANTIATE_ON_ENDPOINTS(suite)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(endpoints()), \
                           testing::PrintToStringParamName())

inline constexpr const char* any_tcp_port = "tcp://127.0.0.1:0";

/// A running `rdmio serve`. At the end it must still be there, and exit cleanly on SIGTERM.
class server {
 public:
  explicit server(const std::string& url, words options = {});
  ~server();

  const std::string& url() const noexcept { return url_; }
  std::size_t open_descriptors() const;

 private:
  process process_;
  std::string url_;
};

/// Runs a `shell` script in which the function `archive` prints at least `size_mib` of tar output.
outcome with_archive(std::size_t size_mib, const std::string& script, const std::string& argument,
                     streams given = {});

/// Status 0, with `text` in standard output.
testing::AssertionResult succeeded(const outcome& ended, std::string_view text = {});
/// Status 1, with a message that holds `text` in any letter case.
testing::AssertionResult failed(const outcome& ended, std::string_view text);
/// The same with status 2, and nothing on standard output.
testing::AssertionResult bad_usage(const outcome& ended, std::string_view text);
/// Says where they differ, without printing megabytes.
testing::AssertionResult same_bytes(std::string_view found, std::string_view expected);

}  // namespace rdmio::test
