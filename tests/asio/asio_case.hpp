#pragma once

#include <unistd.h>

#include <rdmio/asio.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {

using namespace std::literals;
namespace net = detail::net;
using error_code = detail::asio_error;

struct asio_endpoint {
  std::string name;
  std::string url;

  friend std::ostream& operator<<(std::ostream& out, const asio_endpoint& endpoint) {
    return out << endpoint.url;
  }
};

/// shm, TCP and each RDMA device that there is to test on.
inline std::vector<asio_endpoint> asio_endpoints() {
  std::vector<asio_endpoint> all{{"shm", "shm://asio-" + std::to_string(::getpid())},
                                 {"tcp", "tcp://127.0.0.1:0"}};
  for (const auto& [name, host] : devices()) {
    all.push_back({"rdma" + std::to_string(all.size() - 2),
                   "rdma://" + (host.contains(':') ? '[' + host + ']' : host) + ":0"});
  }
  return all;
}

/// How an operation ended. All handlers have one type, which keeps the build short.
struct completion {
  struct handler {
    void operator()(error_code failure, std::size_t moved = 0) const {
      EXPECT_FALSE(target->code) << "completed twice";
      target->code = failure;
      target->size = moved;
      if (target->then) target->then();
    }

    completion* target;
  };

  handler take() {
    code.reset();
    return {this};
  }
  bool succeeded() const { return code == error_code(); }

  std::optional<error_code> code;
  std::size_t size = 0;
  std::function<void()> then;
};

class asio_case : public testing::TestWithParam<asio_endpoint> {
 protected:
  /// Runs the context until it has no work left.
  void run() {
    context_.restart();
    context_.run_for(60s);
    ASSERT_TRUE(context_.stopped()) << "the context still has work";
  }

  void run_until(const completion& awaited) {
    context_.restart();
    while (!awaited.code) ASSERT_EQ(context_.run_one_for(60s), 1);
  }

  /// Connects `client_` to `server_`.
  void open(const std::string& query = {}) {
    listener_ = listen(*loop_, GetParam().url + query).value();
    listener_->async_accept([this](error_code failure, asio_stream accepted) {
      EXPECT_FALSE(failure) << failure.message();
      server_ = std::move(accepted);
    });
    completion connected;
    client_.async_connect(listener_->address() + query, connected.take());
    run();
    ASSERT_TRUE(connected.succeeded() && server_.is_open());
    ASSERT_TRUE(GetParam().name.starts_with(client_.underlying().transport().name()));
  }

  net::io_context context_;
  std::optional<asio_loop> loop_{std::in_place, context_};
  std::optional<asio_listener> listener_;
  asio_stream client_{*loop_};
  asio_stream server_{*loop_};
};

}  // namespace rdmio::test

#define INSTANTIATE_ON_ASIO_ENDPOINTS(suite)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(asio_endpoints()), \
                           [](const auto& instance) { return instance.param.name; })
