// Cases that need RDMA devices.

#include "cli/fields.hpp"
#include "cli/fixture.hpp"
#include "support/devices.hpp"

namespace rdmio::test {
namespace {

std::string url_of(const test_device& device, const std::string& port) {
  const bool ipv6 = device.address.contains(':');
  return "rdma://" + (ipv6 ? '[' + device.address + ']' : device.address) + ':' + port;
}

std::string port_of(const std::string& url) { return url.substr(url.rfind(':') + 1); }

std::string path_of(const descriptor& file) {
  return "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file.get());
}

TEST(devices, lists_each_with_its_port_and_limits) {
  ASSERT_FALSE(devices().empty()) << "RDMIO_TEST_DEVICES is empty: run this through scripts/lab";
  const outcome text = run(rdmio({"devices"}));
  const json_fields list(run(rdmio({"devices", "--json"})).out);
  for (const test_device& device : devices()) {
    SCOPED_TRACE(device.name);
    EXPECT_TRUE(succeeded(text, device.name + "\n  GUID "));
    EXPECT_TRUE(succeeded(text, "port 1: active, "));

    int index = 0;
    while (list.texts.at('/' + std::to_string(index) + "/name") != device.name) ++index;
    const std::string entry = '/' + std::to_string(index);
    const std::string link_type = list.texts.at(entry + "/ports/0/link_type");
    EXPECT_TRUE(link_type == "RoCE" || link_type == "iWARP" || link_type == "InfiniBand");
    if (device.name.starts_with("rxe")) {
      EXPECT_EQ(link_type, "RoCE");
      EXPECT_TRUE(succeeded(text, device.address + " (RoCE v2"));
      EXPECT_EQ(list.texts.at(entry + "/trials/memory_windows"),
                "work, but their bounds do not hold");
      EXPECT_TRUE(succeeded(text, "their bounds do not hold"));
    } else if (device.name.starts_with("siw")) {
      EXPECT_EQ(link_type, "iWARP");
    }
    EXPECT_EQ(list.texts.at(entry + "/ports/0/state"), "active");
    EXPECT_GE(list.numbers.at(entry + "/ports/0/mtu"), 256);
    EXPECT_LE(list.numbers.at(entry + "/ports/0/mtu"), 4096);
    EXPECT_TRUE(list.texts.at(entry + "/ports/0/gids/0/gid").contains(':'));
    EXPECT_GT(list.numbers.at(entry + "/limits/queue_pairs"), 0);
  }
}

TEST(doctor_on_devices, moves_messages_on_each_and_to_a_server) {
  ASSERT_FALSE(devices().empty());
  const server host("auto://" + url_of(devices().front(), "0").substr(std::size("rdma://") - 1));
  const outcome ended = run(rdmio({"doctor", host.url(), "--timeout", "60"}));
  for (const test_device& device : devices())
    EXPECT_TRUE(succeeded(ended, "came back intact over rdma (" + device.name + ')'));
  EXPECT_TRUE(succeeded(ended, "ok       rdma: "));
}

// With files and cmp, because pipes and SHA-256 are many times slower in the lab.
TEST(pipe_on_devices, carries_an_archive_intact) {
  ASSERT_FALSE(endpoints().empty());
  const descriptor archive = make_file();
  ASSERT_TRUE(succeeded(with_archive(64, "archive", "", {.out = archive.get()})));
  for (const endpoint& where : endpoints()) {
    SCOPED_TRACE(where.name);
    const descriptor copy = make_file();
    const process receiver(rdmio({"pipe", "--listen", where.url}), {.out = copy.get()});
    ASSERT_EQ(::lseek(archive.get(), 0, SEEK_SET), 0);
    EXPECT_TRUE(succeeded(run(rdmio({"pipe", receiver.address()}), {.in = archive.get()})));
    EXPECT_TRUE(succeeded(receiver.wait()));
    EXPECT_TRUE(succeeded(run({"cmp", path_of(archive), path_of(copy)})));
  }
}

TEST(qpid_urls, serve_echoes_for_ping_bench_and_the_example) {
  ASSERT_FALSE(devices().empty());
  for (const test_device& device : devices()) {
    SCOPED_TRACE(device.name);
    const server host(url_of(device, "0").replace(0, 4, "qpid"));
    EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url(), "--size", "16k"})), "verified"));
    EXPECT_TRUE(succeeded(run(rdmio({"bench", "echo", host.url(), "--seconds", "0.1"})), "echoes"));
    EXPECT_TRUE(failed(run(rdmio({"bench", "rate", host.url()})), "needs more than an echo"));
    EXPECT_TRUE(succeeded(run({RDMIO_QPID_CLIENT, host.url()}), "1000 echoes"));
  }
}

class rping : public testing::TestWithParam<test_device> {};

TEST_P(rping, is_turned_away_and_the_server_goes_on) {
  const server host(url_of(GetParam(), "0"));
  const outcome foreign =
      run({"rping", "-c", "-C", "1", "-a", GetParam().address, "-p", port_of(host.url())});
  EXPECT_NE(foreign.status, 0) << foreign;
  EXPECT_TRUE(foreign.err.contains("RDMA_CM_EVENT_REJECTED")) << foreign;
  EXPECT_TRUE(succeeded(run(rdmio({"ping", host.url()})), "verified"));
}

TEST_P(rping, as_a_server_is_named_as_foreign) {
  const std::string port = port_of(server(url_of(GetParam(), "0")).url());
  const process foreign({"rping", "-s", "-a", GetParam().address, "-p", port});
  const outcome ended = run(rdmio({"ping", url_of(GetParam(), port) + "?retry=true&timeout=60s"}));
  EXPECT_TRUE(failed(ended, "not speak rdmio"));
}

INSTANTIATE_TEST_SUITE_P(, rping, testing::ValuesIn(devices()),
                         [](const auto& instance) { return instance.param.name; });

using unprivileged = testing::TestWithParam<test_device>;

/// As an ordinary user has it: Linux's default limit, and no capability to pass it.
words under_8_mib(const words& command) {
  words limited{"prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-all",
                "--inh-caps=-all"};
  if (::geteuid() != 0) limited.resize(2);
  limited.insert(limited.end(), command.begin(), command.end());
  return limited;
}

TEST_P(unprivileged, the_default_benches_of_large_transfers_work) {
  const process host(under_8_mib(rdmio({"serve", url_of(GetParam(), "0")})));
  const std::string url = host.address();
  for (const char* test : {"write", "read", "bandwidth"}) {
    const outcome ended =
        run(under_8_mib(rdmio({"bench", test, url, "--seconds", "0.1", "--json"})));
    ASSERT_TRUE(succeeded(ended)) << test;
    EXPECT_EQ(json_fields(ended.out).numbers.at("/size"), mib);
    EXPECT_GE(json_fields(ended.out).numbers.at("/messages"), 1);
  }
}

TEST_P(unprivileged, closed_device_files_are_not_called_missing) {
  const auto locked_out = [](const words& command) {
    words all{"unshare", "--map-root-user", "--mount", "sh", "-ec", R"(
      names=$(ls /dev/infiniband)
      mount -t tmpfs none /dev/infiniband
      for name in $names; do install -m 0 /dev/null /dev/infiniband/$name; done
      if [ -d /dev/char ]; then mount -t tmpfs none /dev/char; fi
      exec setpriv --bounding-set=-all --inh-caps=-all "$@")", "sh"};
    all.insert(all.end(), command.begin(), command.end());
    return run(all);
  };
  EXPECT_TRUE(failed(locked_out(rdmio({"ping", url_of(GetParam(), "1")})), "permission denied"));
  const outcome listed = locked_out(rdmio({"devices"}));
  EXPECT_TRUE((listed.out + listed.err).contains("permission denied")) << listed;
}

INSTANTIATE_TEST_SUITE_P(, unprivileged, testing::ValuesIn(devices()),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace

std::vector<endpoint> endpoints() {
  std::vector<endpoint> all;
  for (const test_device& device : devices())
    all.push_back({device.name, url_of(device, "0"), "rdma"});
  return all;
}

}  // namespace rdmio::test
