#pragma once

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {

/// `server_` is the end that acts, and `client_` its peer, which has exposed `target_`.
class window_case : public two_loops_case {
 protected:
  void SetUp() override {
    environment_->expect_trespass();
    open_with(narrow(mib), narrow());
  }

  void open_with(const connection_options& at_server, const connection_options& at_client) {
    serve({.connection = at_server});
    ends made = dial_from_other_loop(at_client);
    client_ = std::move(made.client);
    server_ = std::move(made.server);
    offered_ =
        finish(*other_, client_.expose(target_, rights::read_write | rights::atomic)).value();
    finish(*other_, client_.send(offered_.remote().encode())).value();
    there_ = remote_window::decode(finish(*loop_, server_.receive()).value().bytes()).value();
  }

  /// Runs both loops until `work` has completed.
  template <operation Operation>
  typename Operation::result_type finish(loop& home, Operation work) {
    pending started(home, std::move(work));
    if (!with_other_loop([&] { return started.done(); })) throw std::runtime_error("it hangs");
    return started.wait();
  }

  /// A write that cannot leave at once on any transport.
  auto long_write(const std::stop_source& stop) {
    return server_.write(source_, there_, ranges_).stop_on(stop.get_token());
  }

  /// All that the peer gets before a last message.
  std::vector<std::string> arrivals() {
    start(server_.send("last"));
    std::vector<std::string> all;
    while (all.emplace_back(finish(*other_, client_.receive()).value().text()) != "last") continue;
    all.pop_back();
    return all;
  }

  std::string target_ = std::string(scaled(8 * mib, 512 * kib), '\0');
  buffer source_ = filled(pattern(target_.size()));
  std::vector<transfer> ranges_ = reversing(target_.size() / 256, 256);
  window offered_;
  remote_window there_;
};

}  // namespace rdmio::test
