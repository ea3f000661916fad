// `verify` between the lab's two guests.

#include <fstream>
#include <sstream>

#include "cli/fields.hpp"
#include "faults/fixture.hpp"

namespace rdmio::test {
namespace {

/// As an ordinary user has it: Linux's default limit, and no capability to pass it.
constexpr const char* unprivileged_rdmio =
    "prlimit --memlock=8388608 setpriv --bounding-set=-all --inh-caps=-all '" RDMIO_COMMAND "'";

class two_hosts : public fault_test {
 protected:
  /// The server lasts as long as its guest.
  job start_verify(const fabric& between, const std::string& query, const std::string& options) {
    const std::string url = "rdma://" + between.peer_address + new_port();
    const job host(guest::peer, std::string(unprivileged_rdmio) + " serve " + url);
    run_until([&] { return host.line("listening") || host.line("status"); });
    return {guest::main, std::string(unprivileged_rdmio) + " verify '" + url + query +
                             "' --report /tmp/" + between.driver + ".json " + options};
  }

  static json_fields report_on(const fabric& between) {
    std::ostringstream text;
    text << std::ifstream("/tmp/" + between.driver + ".json").rdbuf();
    return json_fields(text.str());
  }
};

TEST_F(two_hosts, verify_passes_on_each_driver) {
  for (const fabric& between : {fabric::roce(), fabric::iwarp()}) {
    SCOPED_TRACE(between.driver);
    const job client = start_verify(between, "", "--size 1M --seconds 0.1");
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
  const std::vector<fabric> links{fabric::roce(), fabric::iwarp()};
  std::vector<job> clients;
  clients.reserve(links.size());
  // The first speed test lasts until the cut, so that the cut is sure to meet a connection.
  for (const fabric& between : links)
    clients.push_back(start_verify(between, "?peer_timeout=3s&timeout=5s", "--size 256k --seconds 600"));
  for (const job& client : clients)
    ASSERT_TRUE(run_until([&] { return client.output().contains("failover"); })) << client.output();
  run_for(1s);

  cut(links);
  for (const job& client : clients) {
    ASSERT_TRUE(run_until([&] { return client.line("status").has_value(); })) << client.output();
    EXPECT_EQ(client.line("status"), "1");
    const std::string said = client.line("rdmio:").value_or("");
    EXPECT_TRUE(said.starts_with("message speed: ") && said.contains("link is cut") &&
                said.contains("a new connection fails too"))
        << client.output();
  }
  for (const fabric& between : links)
    EXPECT_EQ(report_on(between).texts.at("/checks/12/result"), "not run");
}

}  // namespace
}  // namespace rdmio::test
