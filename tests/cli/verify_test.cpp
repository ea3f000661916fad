// `verify` on the host's transports, and its service against clients that misuse it.

#include <rdmio/rdmio.hpp>

#include <csignal>

#include "cli/fields.hpp"
#include "cli/fixture.hpp"
#include "cli/verify/order.hpp"

namespace rdmio::test {
namespace {

class verify : public testing::Test {
 protected:
  words command(const std::string& url, const words& options = {"--size", "1M"}) const {
    const std::string path =
        "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file_.get());
    words all = rdmio({"verify", url, "--report", path, "--seconds", "0.02"});
    all.insert(all.end(), options.begin(), options.end());
    return all;
  }

  std::string report_text() const { return contents_of(file_); }

 private:
  descriptor file_ = make_file();
};

TEST_F(verify, passes_on_tcp_and_shm_and_says_that_no_card_was_tested) {
  for (const endpoint& where : endpoints()) {
    if (where.name == "auto") continue;
    const server host(where.url);
    const outcome ended = run(command(host.url(), {}));
    EXPECT_TRUE(succeeded(ended, "up to 64 MiB each way"));
    EXPECT_TRUE(succeeded(ended, "the port's rate is unknown"));
    EXPECT_TRUE(succeeded(
        ended, "13 passed, 1 skipped over " + where.transport + ": no RDMA card was tested"));

    const json_fields report(report_text());
    EXPECT_EQ(report.texts.at("/transport"), where.transport);
    EXPECT_EQ(report.texts.at("/checks/10/result"), "skipped");
    EXPECT_GT(report.numbers.at("/checks/13/bytes_per_s"), 0);
    EXPECT_EQ(report.texts.at("/server/version"), RDMIO_VERSION);
    EXPECT_EQ(report.texts.at("/server/url"), where.url);
    EXPECT_EQ(report.texts.at("/server/kernel"), report.texts.at("/client/kernel"));
    EXPECT_GE(report.numbers.at("/server/counters/bytes_received"), 128 * mib);
  }
}

TEST_F(verify, fails_if_auto_chooses_no_card_unless_the_url_rules_cards_out) {
  const server host("auto://127.0.0.1:0");
  EXPECT_TRUE(failed(run(command(host.url())), "auto:// chose shm, which tests no card"));
  EXPECT_EQ(json_fields(report_text()).texts.at("/checks/1/result"), "not run");
  EXPECT_TRUE(succeeded(run(command(host.url() + "?transports=tcp")), "over tcp"));
}

TEST_F(verify, prints_the_report_as_json_even_if_nobody_listens) {
  const std::string url = server(any_tcp_port).url();
  const outcome ended = run(command(url, {"--json"}));
  EXPECT_TRUE(failed(ended, "listening"));
  EXPECT_EQ(ended.out, report_text());
  EXPECT_TRUE(ended.out.contains("\"passed\": false"));
  EXPECT_EQ(json_fields(ended.out).texts.at("/checks/0/result"), "failed");
}

TEST_F(verify, names_what_is_wrong_with_its_arguments_or_the_server) {
  const server host(std::string(any_tcp_port) + "?max_message_size=512k");
  EXPECT_TRUE(failed(run(command(host.url())), "the connection's limit is 512 KiB"));
  EXPECT_TRUE(failed(run(rdmio({"verify", host.url(), "--report", "/dev/full"})),
                     "cannot write the report"));
  EXPECT_TRUE(bad_usage(run(command(host.url(), {"--size", "4k"})), "at least 256 KiB"));
  EXPECT_TRUE(bad_usage(run(command("tcp://127.0.0.1")), "port"));
  EXPECT_TRUE(bad_usage(run(command("qpid://127.0.0.1:1")), "only an echo"));
  const server small(any_tcp_port, {"--max-memory", "512k"});
  EXPECT_TRUE(failed(run(command(small.url())), "--max-memory"));
}

TEST_F(verify, gives_up_on_a_server_that_stops) {
  const process host(rdmio({"serve", any_tcp_port}));
  const process client(command(host.address(), {"--timeout", "0.5"}));
  wait_until("the first check", [&] { return !client.out().empty() || !client.running(); });
  host.signal(SIGSTOP);
  EXPECT_TRUE(failed(client.wait(), "raise --timeout"));
  EXPECT_EQ(json_fields(report_text()).texts.at("/checks/13/result"), "not run");
}

TEST(verify_service, gives_only_its_own_cleared_bytes) {
  const server host(any_tcp_port);
  loop owner;
  const auto finish = [&](auto work) { return owner.run(std::move(work).timeout(patience)); };
  for (const char* greeting : {"rdmio-bench/1 verify 100", "rdmio-bench/1 buffer-verify 100"}) {
    connection client = finish(connect(owner, host.url(), {.greeting = greeting})).value();
    const auto ask = [&](const cli::order& asked) {
      finish(client.send(asked.encode())).value();
      return std::string(finish(client.receive()).value().text());
    };
    EXPECT_TRUE(ask({cli::verb::give, 1, 100}).contains("outside"));
    EXPECT_TRUE(ask({cli::verb::fill, UINT64_MAX, 2}).contains("outside"));
    EXPECT_TRUE(ask({cli::verb{200}}).contains("unknown"));
    EXPECT_EQ(ask({cli::verb::describe, UINT64_MAX}), "+");
    EXPECT_EQ(ask({cli::verb::give, 0, 100}), std::string(100, '\0'));
    finish(client.receive()).value();
    finish(client.send("no order")).value();
    EXPECT_EQ(finish(client.receive()).error(), errc::end_of_stream);
  }
}

}  // namespace
}  // namespace rdmio::test
