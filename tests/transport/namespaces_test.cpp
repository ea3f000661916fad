// Hosts that are set up in unusual ways. Each case makes its own, in namespaces.

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "transport/fixture.hpp"

namespace rdmio::test {
namespace {

void write_file(const std::string& path, std::string_view text) {
  ASSERT_TRUE(std::ofstream(path) << text << std::flush) << "cannot write " << path;
}

/// Runs `work` on a host that has only a loopback interface.
void on_own_host(const std::function<void(loop&)>& work) {
  in_child([&] {
    ASSERT_EQ(::unshare(CLONE_NEWNET | CLONE_NEWNS), 0) << "this test needs root";
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ifreq loopback{};
    "lo"sv.copy(loopback.ifr_name, IFNAMSIZ);
    loopback.ifr_flags = IFF_UP;
    ASSERT_EQ(::ioctl(descriptor(::socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &loopback),
              0);
    loop home;
    work(home);
  });
}

std::string port_of(const listener& server) {
  return server.address().substr(server.address().rfind(':'));
}

TEST(addresses_as_root, a_listener_on_a_name_takes_all_of_its_addresses_that_the_host_has) {
  on_own_host([](loop& home) {
    ASSERT_EQ(::mount("none", "/etc", "tmpfs", 0, nullptr), 0);
    write_file("/etc/host.conf", "multi on\n");
    write_file("/etc/hosts", "192.0.2.9 many\n127.0.0.2 many\n127.0.0.3 many\n::1 many\n");
    for (const std::string scheme : {"tcp://", "auto://"}) {
      const listener server = listen(home, scheme + "many:0").value();
      for (const char* host : {"127.0.0.2", "127.0.0.3", "[::1]", "many"})
        EXPECT_OK(home.run(connect(home, scheme + host + port_of(server))));
      EXPECT_FAILS(home.run(connect(home, scheme + "127.0.0.1" + port_of(server))), errc::refused);
    }
    const listener on_one = listen(home, "tcp://127.0.0.3:0").value();
    EXPECT_FAILS(listen(home, "tcp://many" + port_of(on_one)), errc::address_in_use);
  });
}

TEST(addresses_as_root, without_ipv6_a_wildcard_listener_gives_an_address_that_works) {
  on_own_host([](loop& home) {
    write_file("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "1");
    for (const char* url : {"auto://*:0", "tcp://:0"}) {
      const listener server = listen(home, url).value();
      EXPECT_TRUE(server.address().contains("//0.0.0.0:")) << server.address();
      for (const std::string& each : server.addresses()) EXPECT_OK(home.run(connect(home, each)));
    }
  });
}

TEST(addresses_as_root, a_client_that_meets_itself_leaves_the_port_to_the_server) {
  on_own_host([](loop& home) {
    write_file("/proc/sys/net/ipv4/ip_local_port_range", "40000 40000");
    for (int tries = 0; tries < 3; ++tries)
      EXPECT_FAILS(home.run(connect(home, "tcp://127.0.0.1:40000")), errc::refused, "nobody");
    EXPECT_OK(listen(home, "tcp://127.0.0.1:40000"));
  });
}

TEST(addresses_as_root, local_ports_that_are_used_up_are_named) {
  on_own_host([](loop& home) {
    write_file("/proc/sys/net/ipv4/ip_local_port_range", "40000 40000");
    const listener server = listen(home, "tcp://127.0.0.1:7471").value();
    const connection only = home.run(connect(home, server.address())).value();
    EXPECT_FAILS(home.run(connect(home, server.address())), errc::no_resources,
                 "ip_local_port_range");
    EXPECT_FAILS(listen(home, "tcp://127.0.0.1:0"), errc::no_resources, "ip_local_port_range");
  });
}

TEST(addresses_as_root, a_zone_that_is_missing_or_wrong_is_named) {
  on_own_host([](loop& home) {
    const std::pair<std::string, const char*> mistakes[] = {{"[fe80::1]", "needs a zone"},
                                                            {"[fe80::1%]", "needs a zone"},
                                                            {"[fe80::1%eth7]", "no interface"},
                                                            {"[fe80::1%99]", "no interface"},
                                                            {"[fe80::1%lo]", "its zone"}};
    for (const auto& [host, cause] : mistakes) {
      const std::string url = "tcp://" + host + ":7471";
      for (const error& said : {listen(home, url).error(), home.run(connect(home, url)).error()})
        EXPECT_TRUE(said.message().contains(cause)) << said;
    }
  });
}

TEST(shm_users_as_root, that_a_namespace_does_not_map_are_not_taken_for_the_overflow_user) {
  const std::string url = unique_shm_url();
  constexpr uid_t owner = 1000;
  const pid_t server = ::fork();
  if (server == 0) {
    // With no map, the namespace calls everyone 65534.
    if (::setresuid(owner, owner, owner) != 0 || ::unshare(CLONE_NEWUSER) != 0) ::_exit(1);
    loop home;
    const listener door = listen(home, url).value();
    ::_exit(home.run(home.sleep(patience)) ? 0 : 1);
  }
  for (const uid_t user : {owner + 1, owner}) {
    in_child([&] {
      ASSERT_EQ(::setresuid(user, user, user), 0);
      loop home;
      const auto client = home.run(connect(home, url + "?retry=on&allow_other_users=on"));
      if (user != owner) {
        EXPECT_FAILS(client, errc::access_denied, "admits only its own user");
      } else if (!client) {
        // A kernel before 6.5 cannot tell who it is.
        EXPECT_FAILS(client, errc::access_denied, "user namespace hides");
      }
    });
  }
  ::kill(server, SIGKILL);
  ::waitpid(server, nullptr, 0);
}

}  // namespace
}  // namespace rdmio::test
