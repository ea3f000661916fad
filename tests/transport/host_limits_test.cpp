// At a limit of the host, the newcomer is told its name and nobody else is harmed.

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>

#include "support/child_process.hpp"
#include "transport/fixture.hpp"
#include "transport/shm/shm_setup.hpp"

namespace rdmio::test {
namespace {

class host_limits : public transport_case {
 protected:
  void start_server(const std::string& url) {
    server_.emplace(std::vector<std::string>{RDMIO_PEER, "listen", url});
    url_ = server_->read_line();
  }

  void limit_server(decltype(RLIMIT_FSIZE) resource, rlim_t value) {
    rlimit limit{};
    ASSERT_EQ(::prlimit(server_->id(), resource, nullptr, &limit), 0);
    limit.rlim_cur = std::min(value, limit.rlim_max);
    ASSERT_EQ(::prlimit(server_->id(), resource, &limit, nullptr), 0);
  }

  testing::AssertionResult echoes(connection& client) {
    const auto [sent, got] = run(when_all(client.send(pattern(100'000)), client.receive()));
    return is_success(sent ? failure_of(got) : failure_of(sent));
  }

  std::optional<child_process> server_;
  std::string url_;
};

TEST_F(host_limits, on_file_size_refuse_an_shm_client_and_move_an_auto_one_to_tcp) {
  for (const std::string& url : {unique_shm_url(), "auto://127.0.0.1:0"s}) {
    start_server(url);
    connection earlier = dial(url_).value();
    limit_server(RLIMIT_FSIZE, 4096);
    auto newcomer = dial(url_);
    if (url.starts_with("shm")) {
      EXPECT_FAILS(newcomer, errc::refused, "ulimit -f");
    } else {
      EXPECT_EQ(newcomer.value().transport().kind, transport_kind::tcp);
      EXPECT_TRUE(newcomer->transport().reason.contains("ulimit -f"))
          << newcomer->transport().reason;
    }
    EXPECT_TRUE(echoes(earlier));
  }
}

TEST_F(host_limits, on_descriptors_refuse_newcomers_until_one_is_free) {
  for (const std::string& url : {unique_shm_url(), "tcp://127.0.0.1:0"s, "auto://127.0.0.1:0"s}) {
    start_server(url);
    std::vector<connection> clients;
    ASSERT_TRUE(echoes(clients.emplace_back(dial(url_).value())));
    const std::filesystem::directory_iterator open("/proc/" + std::to_string(server_->id()) +
                                                   "/fd");
    limit_server(RLIMIT_NOFILE, std::distance(begin(open), end(open)) + 4);
    result<connection> newcomer;
    while (clients.size() < 20 && (newcomer = dial(url_))) clients.push_back(std::move(*newcomer));
    EXPECT_FAILS(newcomer, errc::refused, "ulimit -n") << url;
    for (connection& each : clients) EXPECT_TRUE(echoes(each));

    for (connection& each : clients) EXPECT_OK(run(each.close()));
    EXPECT_OK(dial(url_));
  }
}

std::size_t mappings_in_use() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

/// Leaves the process about `left` mappings.
void use_up_mappings(std::size_t left) {
  std::size_t limit = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  const std::size_t wanted = limit - left - mappings_in_use();
  const std::size_t page = ::sysconf(_SC_PAGESIZE);
  auto* const all = static_cast<char*>(
      ::mmap(nullptr, wanted * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (std::size_t each = 0; each < wanted; each += 2)
    ASSERT_EQ(::mprotect(all + each * page, page, PROT_READ), 0);
}

TEST(host_limit, on_mappings_is_named_while_the_process_can_still_work) {
  in_child([] {
    loop home;
    listener by_shm = listen(home, unique_shm_url()).value();
    listener by_any = listen(home, "auto://127.0.0.1:0").value();
    use_up_mappings(1100);
    std::vector<connection> ends;
    result<connection> newcomer;
    while (ends.size() < 100 && (newcomer = home.run(connect(home, by_shm.address())))) {
      ends.push_back(std::move(*newcomer));
      ends.push_back(home.run(by_shm.accept()).value());
    }
    ASSERT_FALSE(newcomer || ends.empty());
    EXPECT_TRUE(newcomer.error().message().contains("vm.max_map_count")) << newcomer.error();
    EXPECT_EQ(home.run(connect(home, by_any.address())).value().transport().kind,
              transport_kind::tcp);

    // Arenas stop short of the limit too.
    const std::size_t before = mappings_in_use();
    std::vector<buffer> lendable;
    lendable.reserve(ends.size());
    for (connection& each : ends) lendable.push_back(each.allocate(256 << 10).value());
    EXPECT_LT(mappings_in_use(), before + ends.size() / 2);

    const buffer large = ends[0].allocate(8 << 20).value();
    const auto [sent, got] = home.run(when_all(ends[0].send(large), ends[1].receive()));
    EXPECT_EQ(got.value().size(), large.size());
  });
}

TEST(host_limit_as_root, on_a_users_descriptors_in_flight_only_delays_an_shm_client) {
  in_child([] {
    // Root is exempt from it.
    ASSERT_EQ(::setresuid(1000, 1000, 1000), 0);
    const descriptor_limit few(64);
    std::array<int, 2> pair{};
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()), 0);
    const descriptor passed(::open("/", O_PATH));
    std::array<std::byte, 1> byte{};
    while (detail::send_with_file(pair[0], byte, passed) > 0) continue;
    ASSERT_EQ(errno, ETOOMANYREFS);

    loop home;
    const listener door = listen(home, unique_shm_url()).value();
    home.sleep(20ms).then([&](const result<>& /*slept*/) { ::close(pair[1]); });
    EXPECT_OK(home.run(connect(home, door.address())));
  });
}

TEST_F(host_limits, on_backlogs_keep_no_crowd_from_a_server_that_accepts) {
  const descriptor_limit enough(4096);
  for (const std::string& url : {unique_shm_url(), "tcp://127.0.0.1:0"s}) {
    start_server(url + "?ring_size=16k");
    // So that all of them are there at once.
    server_->pause();
    std::vector<pending<result<connection>>> crowd;
    while (crowd.size() < 2000)
      crowd.emplace_back(loop_, connect(loop_, url_ + "?ring_size=16k&timeout=50s"));
    run(loop_.sleep(50ms)).value();
    server_->resume();
    for (auto& each : crowd) ASSERT_OK(each.wait());
  }
}

}  // namespace
}  // namespace rdmio::test
