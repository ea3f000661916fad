#pragma once

#include <sys/resource.h>

#include <rdmio/rdmio.hpp>

#include <functional>
#include <string>

#include "base/descriptor.hpp"
#include "support/checks.hpp"
#include "support/pattern.hpp"
#include "support/pending.hpp"

namespace rdmio::test {

using namespace std::literals;
using detail::descriptor;

/// A listener on a loop, and bare sockets to play its peers.
class transport_case : public testing::Test {
 protected:
  template <operation Operation>
  auto run(Operation work) {
    return loop_.run(std::move(work).timeout(patience));
  }

  void serve(const std::string& url, const listen_options& options = {}) {
    listener_ = listen(loop_, url, options).value();
  }
  result<connection> dial(const std::string& url) { return run(connect(loop_, url)); }
  /// Whether a client of `url` is the next that `listener_` accepts, and a large message passes.
  testing::AssertionResult serves(const std::string& url);

  /// The next bytes from a bare socket, or none once the peer has hung up.
  std::string read_from(const descriptor& socket);
  void wait_for_hang_up(const descriptor& socket);

  loop loop_;
  listener listener_;
};

/// Runs `work` in a forked child, where it can change the process for good. Any expectation that
/// fails there fails the test.
void in_child(const std::function<void()>& work);

std::string unique_shm_url();
/// A blocking socket that is connected to the port of `url` on the loopback address.
descriptor bare_tcp_client(const std::string& url);
/// A socket that listens on the loopback address. Sets `url` to "tcp://" and its address.
descriptor bare_tcp_server(std::string& url);
void write_to(const descriptor& socket, std::string_view bytes);

/// Sets the limit on file descriptors for as long as it lives.
class descriptor_limit {
 public:
  explicit descriptor_limit(rlim_t limit);
  descriptor_limit(const descriptor_limit&) = delete;
  ~descriptor_limit() { ::setrlimit(RLIMIT_NOFILE, &previous_); }

 private:
  rlimit previous_{};
};

}  // namespace rdmio::test
