// Unprivileged processes under a limit on locked memory.

#include "faults/fixture.hpp"

namespace rdmio::test {
namespace {

constexpr const char* tiny = "--locked 65536";
constexpr const char* usual = "--locked 8388608";

class locked_memory : public fabric_test {
 protected:
  job visit(const std::string& server_limit, const std::string& client_limit, std::size_t count,
            std::size_t size) {
    const std::string url = "rdma://" + GetParam().address + new_port();
    serve(guest::main, {url}, server_limit);
    const job client(guest::main, peer_program(client_limit) + " visit " + url + " " +
                                      std::to_string(count) + " " + std::to_string(size));
    finish(client);
    return client;
  }

  static void expect_the_limit_named(const job& client, errc kind) {
    const result<void> outcome = client.outcome("visited").value();
    EXPECT_FAILS(outcome, kind, "the locked-memory limit is 64 KiB");
    EXPECT_FAILS(outcome, kind, "raise `ulimit -l`");
    if (const auto earlier_connection = client.outcome("echoed")) {
      EXPECT_OK(*earlier_connection);
    }
  }
};

RDMIO_FABRIC_SUITE(locked_memory);

TEST_P(locked_memory, a_client_with_64_kib_is_told_the_limit_and_the_fix) {
  expect_the_limit_named(visit("", tiny, 8, 100'000), errc::no_resources);
}

TEST_P(locked_memory, a_server_with_64_kib_tells_its_client) {
  const job client = visit(tiny, "", 8, 100'000);
  expect_the_limit_named(client, errc::refused);
  EXPECT_FAILS(client.outcome("visited").value(), errc::refused, "the server refused");
}

TEST_P(locked_memory, the_defaults_work_with_8_mib) {
  const job client = visit(usual, usual, 100, std::size_t{64} << 20);
  EXPECT_OK(client.outcome("visited").value());
  EXPECT_EQ(client.line("connected"), "100") << client.output();
  EXPECT_OK(client.outcome("echoed").value());
}

}  // namespace
}  // namespace rdmio::test
