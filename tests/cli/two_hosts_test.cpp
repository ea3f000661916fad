// `verify` between the lab's two guests.

#include <array>
#include <fstream>
#include <sstream>

#include "cli/fields.hpp"
#include "faults/fixture.hpp"

namespace rdmio::test {
namespace {

/// As an ordinary user has it: Linux's default limit, and no capability to pass it.
std::string command(const std::string& arguments) {
  return "prlimit --memlock=8388608 setpriv --bounding-set=-all --inh-caps=-all '" RDMIO_COMMAND
         "' " +
         arguments;
}

std::uint64_t bytes_sent_on(const fabric& link) {
  std::uint64_t count = 0;
  std::ifstream("/sys/class/net/" + link.link + "/statistics/tx_bytes") >> count;
  return count;
}

class two_hosts : public fault_test {
 protected:
  /// The server lasts as long as its guest.
  void SetUp() override {
    const job host(guest::peer, command("serve rdma://0.0.0.0" + port_));
    run_until([&] { return host.line("listening") || host.line("status"); });
    ASSERT_TRUE(host.line("listening")) << host.output();
  }

  job start_verify(const fabric& link, const std::string& query, const std::string& options) {
    return {guest::main, command("verify 'rdma://" + link.peer_address + port_ + query +
                                 "' --report /tmp/" + link.driver + ".json " + options)};
  }

  static json_fields report_on(const fabric& between) {
    std::ostringstream text;
    text << std::ifstream("/tmp/" + between.driver + ".json").rdbuf();
    return json_fields(text.str());
  }

  const std::vector<fabric> links_{fabric::roce(), fabric::iwarp()};
  const std::string port_ = new_port();
};

TEST_F(two_hosts, verify_passes_on_each_driver) {
  for (const fabric& between : links_) {
    SCOPED_TRACE(between.driver);
    const job client = start_verify(between, "?timeout=50s", "--size 256k --seconds 0.1");
    finish(client);
    EXPECT_TRUE(client.output().contains(" over rdma (" + between.device + ")\n"));
    const json_fields report = report_on(between);
    EXPECT_EQ(report.texts.at("/server/device"), between.device);
    EXPECT_EQ(report.numbers.at("/server/limits/locked_memory"), 8 << 20);
    EXPECT_TRUE(report.texts.at("/server/libibverbs").starts_with("libibverbs.so.1."));
    EXPECT_TRUE(report.texts.at("/checks/13/text").ends_with("unknown"));
    if (between.driver == "rxe") {
      EXPECT_EQ(report.texts.at("/checks/10/result"), "passed") << client.output();
    }
  }
}

TEST_F(two_hosts, verify_names_a_cut_link) {
  const std::array before{bytes_sent_on(links_[0]), bytes_sent_on(links_[1])};
  const auto start = [&](const fabric& link) {
    return start_verify(link, "?peer_timeout=3s&timeout=8s", "--size 8M --seconds 600");
  };
  const std::array clients{start(links_[0]), start(links_[1])};
  // Past the first check. The cut may meet any later one, since the first speed test outlasts it.
  for (std::size_t index = 0; index < links_.size(); ++index)
    ASSERT_TRUE(
        run_until([&] { return bytes_sent_on(links_[index]) > before.at(index) + 100'000; }));

  cut(links_);
  for (const job& client : clients) {
    ASSERT_TRUE(run_until([&] { return client.line("status").has_value(); })) << client.output();
    EXPECT_EQ(client.line("status"), "1");
    const std::string said = client.line("rdmio:").value_or("");
    EXPECT_TRUE(said.contains("the link is cut or the server is stopped")) << client.output();
  }
  for (const fabric& between : links_)
    EXPECT_EQ(report_on(between).texts.at("/checks/13/result"), "not run");
}

}  // namespace
}  // namespace rdmio::test
