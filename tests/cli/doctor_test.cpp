// `rdmio doctor` on this host, and its findings on hosts that are made up.

#include <fstream>

#include "cli/doctor/diagnosis.hpp"
#include "cli/doctor/remedies.hpp"
#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

using cli::severity;

/// A healthy RoCE card, in a tree of files and as libibverbs would report it.
class made_up_host : public testing::Test {
 protected:
  made_up_host() {
    put("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth2");
    put("sys/class/infiniband_verbs/uverbs3/ibdev", "mlx5_0");
    put("sys/class/infiniband_verbs/uverbs3/dev", "231:195");
    put("sys/class/misc/rdma_cm/dev", "10:121");
    put("dev/infiniband/uverbs3");
    put("dev/infiniband/rdma_cm");
    put("sys/class/net/eth2/flags", "0x1003");
    put("sys/class/net/lo/flags", "0x9");
    put("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
    usable_.emplace_back().name = "mlx5_0";
    usable_[0].ports = {{1, "active", "RoCE", 4096, 4096}};
    port().gids = {{0, "fe80::1", "RoCE v2", "eth2"}, {3, "::ffff:192.0.2.1", "RoCE v2", "eth2"}};
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void put(const std::string& name, const std::string& line = {}) const {
    create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << line << '\n';
  }
  void take(const std::string& name) const { ASSERT_GT(remove_all(root_ / name), 0U); }
  cli::port_report& port() { return usable_[0].ports[0]; }

  cli::findings faults() const {
    cli::host_facts facts = cli::gather_host_facts(root_);
    if (refusal_ != 0) facts.connection_manager->open_errno = refusal_;
    cli::findings found = diagnose_host(facts, locked_);
    for (const cli::kernel_device& device : facts.devices)
      std::ranges::copy(diagnose_device(facts, device, usable_, has_address_),
                        back_inserter(found));
    std::erase_if(found, [](const cli::finding& one) { return one.level == severity::ok; });
    return found;
  }

  /// The only fault is this one.
  testing::AssertionResult finds(severity level, const char* text, const char* fix) const {
    const cli::findings found = faults();
    auto verdict =
        testing::AssertionResult(found.size() == 1 && found[0].level == level &&
                                 found[0].text.contains(text) && found[0].fix.contains(fix));
    for (const cli::finding& one : found) verdict << '\n' << one.text << ": " << one.fix;
    return verdict;
  }

  const std::filesystem::path root_ =
      testing::TempDir() + "rdmio-doctor-test-" + std::to_string(::getpid());
  std::vector<cli::device_report> usable_;
  cli::locked_limits locked_;
  bool has_address_ = true;
  int refusal_ = 0;
};

TEST_F(made_up_host, has_no_fault_at_first) { EXPECT_TRUE(faults().empty()); }

TEST_F(made_up_host, without_a_device_is_told_of_soft_roce_and_of_its_cards_driver) {
  take("sys/class/infiniband");
  EXPECT_TRUE(finds(severity::warning, "no RDMA device", "type rxe netdev eth2"));
  put("proc/net/route", "Iface\tDestination\neth2\t0002A8C0\nbond0\t00000000");
  EXPECT_TRUE(finds(severity::warning, "tcp://", "type rxe netdev bond0"));

  put("sys/bus/pci/drivers/ice/bind");
  EXPECT_EQ(faults().size(), 1U);
  put("sys/bus/pci/drivers/ice/0000:3b:00.0/vendor");
  EXPECT_EQ(faults().at(0).fix, "sudo modprobe irdma");
  put("sys/module/irdma/refcnt");
  EXPECT_EQ(faults().size(), 1U);
}

TEST_F(made_up_host, needs_both_modules) {
  take("sys/class/misc/rdma_cm");
  has_address_ = false;
  EXPECT_TRUE(finds(severity::problem, "rdma_ucm", "sudo modprobe rdma_ucm"));
  take("sys/class/infiniband_verbs");
  EXPECT_EQ(faults().at(1).fix, "sudo modprobe ib_uverbs");
}

TEST_F(made_up_host, needs_its_device_files) {
  refusal_ = EACCES;
  EXPECT_TRUE(finds(severity::problem, "Permission denied", "chmod 666 /dev/infiniband/rdma_cm"));
  refusal_ = EPERM;
  EXPECT_TRUE(finds(severity::problem, "cgroup", "DeviceAllow='/dev/infiniband/rdma_cm rw'"));
  refusal_ = 0;
  take("dev/infiniband/uverbs3");
  usable_.clear();
  EXPECT_TRUE(
      finds(severity::problem, "uverbs3", "mknod -m 666 /dev/infiniband/uverbs3 c 231 195"));
  put(".dockerenv");
  EXPECT_TRUE(finds(severity::problem, "uverbs3", "--device /dev/infiniband"));
}

TEST_F(made_up_host, needs_a_provider_that_opens_the_device) {
  usable_[0].problem = "it has failed";
  EXPECT_TRUE(finds(severity::problem, "it has failed", "dmesg"));
  usable_.clear();
  EXPECT_TRUE(finds(severity::problem, "provider", "ibverbs-providers"));
}

TEST_F(made_up_host, is_told_why_a_port_is_not_active) {
  port().state = "down";
  EXPECT_TRUE(finds(severity::problem, "cable", "ethtool eth2"));
  take("sys/class/infiniband/mlx5_0/ports/1/gid_attrs");
  put("sys/class/infiniband/mlx5_0/device/net/eth2/dev_port", "0");
  put("sys/class/net/eth2/flags", "0x1002");
  EXPECT_TRUE(finds(severity::problem, "port 1 is down", "ip link set eth2 up"));
  port().link_type = "InfiniBand";
  EXPECT_TRUE(finds(severity::problem, "cable", "ibstat mlx5_0 1"));
  port().state = "init";
  EXPECT_TRUE(finds(severity::problem, "subnet manager", "opensm"));
  usable_[0].ports.push_back({2, "active", "InfiniBand", 4096, 4096});
  EXPECT_TRUE(finds(severity::warning, "port 1 is init", "opensm"));
}

TEST_F(made_up_host, needs_an_address) {
  has_address_ = false;
  EXPECT_TRUE(finds(severity::problem, "no IP address", "ip address add ADDRESS/PREFIX dev eth2"));
  port().link_type = "InfiniBand";
  take("sys/class/infiniband/mlx5_0/ports/1/gid_attrs");
  EXPECT_TRUE(finds(severity::warning, "verbs://", "modprobe ib_ipoib"));
}

TEST_F(made_up_host, is_warned_of_roce_v1) {
  put("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "IB/RoCE v1");
  EXPECT_TRUE(
      finds(severity::warning, "RoCE v1", "tee /sys/kernel/config/rdma_cm/mlx5_0/ports/1/"));
  port().gids = {{0, "fe80::1", "RoCE v1", "eth2"}};
  EXPECT_TRUE(finds(severity::warning, "no RoCE v2 GID", "cma_roce_mode"));
}

TEST_F(made_up_host, is_advised_of_a_larger_mtu) {
  port().mtu = 1024;
  EXPECT_TRUE(finds(severity::advice, "MTU of 4096", "ip link set eth2 mtu 4200"));
}

TEST_F(made_up_host, is_told_how_to_lock_more_memory) {
  locked_ = {64 << 10, 64 << 10};
  EXPECT_TRUE(finds(severity::warning, "64 KiB", "prlimit"));
  locked_ = {8 * mib, std::nullopt};
  EXPECT_TRUE(finds(severity::advice, "8 MiB", "ulimit -l"));
  locked_ = {8 * mib, 8 * mib};
  put("run/.containerenv");
  EXPECT_TRUE(finds(severity::advice, "8 MiB", "--ulimit memlock=-1"));
}

TEST_F(made_up_host, can_have_either_kind_of_huge_page) {
  put("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  EXPECT_TRUE(finds(severity::advice, "huge pages", "echo madvise"));
  put("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "12");
  EXPECT_TRUE(faults().empty());
}

/// What follows the heading for `url`. The host's own cards may have problems.
std::string verdict_on(const std::string& url) {
  const outcome ended = run(rdmio({"doctor", url}));
  EXPECT_EQ(ended.status, ended.out.contains("PROBLEM") ? 1 : 0) << ended;
  return ended.out.substr(ended.out.find('\n' + url + '\n'));
}

TEST(doctor, tries_what_works_without_a_card) {
  const outcome ended = run(rdmio({"doctor"}));
  EXPECT_TRUE(ended.out.contains("ok       shm:// to itself")) << ended;
  EXPECT_TRUE(ended.out.contains("ok       tcp:// to itself")) << ended;
  if (cli::gather_host_facts("/").devices.empty()) {
    EXPECT_TRUE(succeeded(ended, "no RDMA device"));
    EXPECT_TRUE(succeeded(ended, "rdma link add"));
  }
}

TEST(doctor, tries_each_transport_to_a_server) {
  const server all("auto://127.0.0.1:0?transports=shm,tcp");
  const std::string said = verdict_on(all.url());
  EXPECT_TRUE(said.contains("ok       shm: a small message and one of 1 MiB came back")) << said;
  EXPECT_TRUE(said.contains("warning  rdma: the server does not offer it")) << said;
  EXPECT_TRUE(said.contains("ok       tcp: ")) << said;
  EXPECT_FALSE(verdict_on(all.url() + "?transports=tcp").contains("shm"));

  const server strict("tcp://127.0.0.1:0?max_message_size=4k");
  EXPECT_TRUE(verdict_on(strict.url()).contains("one of 4 KiB came back intact over tcp"));
}

TEST(doctor, names_the_step_that_fails) {
  const std::string absent = "shm://rdmio-doctor-absent-" + std::to_string(::getpid());
  EXPECT_TRUE(verdict_on(absent).contains("fix: rdmio serve '" + absent + "'"));

  const server poor(any_tcp_port, {"--max-memory", "100k"});
  EXPECT_TRUE(verdict_on(poor.url()).contains("PROBLEM  a small message works, but one of 1 MiB"));
}

TEST(doctor, refuses_a_wrong_url_before_any_check) {
  EXPECT_TRUE(bad_usage(run(rdmio({"doctor", "tcp://127.0.0.1"})), "port"));
  EXPECT_TRUE(bad_usage(run(rdmio({"doctor", "tcp://127.0.0.1:1?colour=red"})), "colour"));
  EXPECT_TRUE(bad_usage(run(rdmio({"doctor", ""})), "URL"));
}

TEST(doctor, calls_rdma_that_both_ends_have_and_that_fails_a_problem) {
  const auto judge = [](const std::string& why, bool has_device) {
    return cli::judge_passed_over(transport_kind::rdma, "(shm: no; rdma: " + why + "; tcp: no)",
                                  detail::parse_url("storage-7:7471").value(), has_device);
  };
  EXPECT_EQ(judge("the server does not offer it", true).level, severity::warning);
  EXPECT_EQ(judge("it did not answer", false).level, severity::warning);
  EXPECT_EQ(judge("it did not answer", true).level, severity::problem);
  EXPECT_TRUE(judge("it did not answer", true).fix.contains("ip route get storage-7"));
  EXPECT_TRUE(judge("the locked-memory limit is 8 MiB", true).fix.contains("--memlock"));
}

TEST(doctor, fits_the_fix_to_the_failure) {
  const auto fix = [](const char* url, const error& cause, cli::trial_step step = {}) {
    return cli::remote_fix({step, cause, {}}, detail::parse_url(url).value());
  };
  for (const char* url : {"rdma://a:1", "verbs://a:1", "qpid://a:1"})
    EXPECT_TRUE(fix(url, errc::timed_out).contains("ip route get a")) << url;
  EXPECT_TRUE(fix("shm://a", {errc::access_denied, "set allow_other_users"})
                  .contains("shm://a?allow_other_users=true"));
  EXPECT_TRUE(fix("tcp://a:1", errc::refused).contains("rdmio serve"));
  EXPECT_TRUE(fix("tcp://a:1", errc::rejected).contains("turns the doctor away"));
  EXPECT_TRUE(
      fix("tcp://a:1", errc::protocol, cli::trial_step::small_message).contains("corrupts"));
  EXPECT_FALSE(fix("tcp://a:1", errc::no_resources).contains("--nofile"));
  EXPECT_TRUE(fix("tcp://a:1", error::from_errno(EMFILE, "no socket")).contains("--nofile"));
}

}  // namespace
}  // namespace rdmio::test
