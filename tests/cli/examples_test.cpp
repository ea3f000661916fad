#include <set>

#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

class examples : public on_endpoint {
 protected:
  static words example(const std::string& name, const std::string& address) {
    return {RDMIO_EXAMPLES "/" + name, address};
  }
};

TEST_P(examples, echo_server_answers_echo_client_and_embedding) {
  const process host(example("echo_server", url()));
  EXPECT_TRUE(succeeded(run(example("echo_client", host.address())),
                        "hello over " + GetParam().transport + '\n'));
  EXPECT_TRUE(
      succeeded(run(example("embedding", host.address())), "hello from another event loop\n"));
  EXPECT_TRUE(host.running());
}

TEST_P(examples, callbacks) {
  EXPECT_TRUE(succeeded(run(example("callbacks", url())), "server got: ping\nclient got: pong\n"));
}

TEST_P(examples, rpc) {
  EXPECT_TRUE(succeeded(run(example("rpc", url())),
                        "colour: green\nsize: no such key\ncompact: too slow\n"));
}

TEST_P(examples, key_value) {
  EXPECT_TRUE(
      succeeded(run(example("key_value", url())), "colour: green, shape: (none), by 2 reads\n"));
}

TEST_P(examples, stream) {
  EXPECT_TRUE(succeeded(run(example("stream", url())), "the server read 9000 bytes\n"));
}

TEST_P(examples, threads_take_clients_in_turn) {
  const process host(example("threads", url()));
  std::set<std::string> replies;
  for (int client = 0; client < 3; ++client) {
    const outcome ended = run(example("echo_client", host.address()));
    EXPECT_TRUE(succeeded(ended, "hello from thread "));
    replies.insert(ended.out);
  }
  EXPECT_EQ(replies.size(), 3);
}

INSTANTIATE_ON_ENDPOINTS(examples);

}  // namespace
}  // namespace rdmio::test
