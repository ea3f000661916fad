// Listening and connecting: host names, deadlines, and the threads that peers get.

#include <dlfcn.h>
#include <netdb.h>

#include <rdmio/rdmio.hpp>

#include <future>
#include <thread>

#include "engine/engine_case.hpp"

namespace {

/// Of the made-up names, by this thread.
thread_local int own_look_ups = 0;

}  // namespace

/// Knows two made-up names. The first address of "three.test" is not this host's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those are reserved
extern "C" int getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                           addrinfo** found) {
  const auto real = reinterpret_cast<decltype(&getaddrinfo)>(::dlsym(RTLD_NEXT, "getaddrinfo"));
  const std::string_view name = host;
  if (!name.ends_with(".test") || (hints->ai_flags & AI_NUMERICHOST) != 0)
    return real(host, service, hints, found);
  ++own_look_ups;
  if (name != "three.test") return EAI_NONAME;
  for (const char* const each : {"192.0.2.9", "127.0.0.1", "127.0.0.2"}) {
    if (const int status = real(each, service, hints, found); status != 0) return status;
    found = &(*found)->ai_next;
  }
  return 0;
}

namespace rdmio::test {
namespace {

TEST(engine_opening, looks_a_name_up_on_the_calling_thread_and_listens_on_all_its_addresses) {
  engine own;
  own_look_ups = 0;
  EXPECT_FAILS(own.listen("tcp://none.test:0"), errc::unreachable, "none.test");
  const auto listener = own.listen("tcp://three.test:0?backlog=8").value();
  EXPECT_EQ(own_look_ups, 2);
  const std::string port = listener.address().substr(listener.address().rfind(':'));
  for (const std::string host : {"tcp://127.0.0.1", "tcp://127.0.0.2"}) {
    EXPECT_OK(own.connect(host + port).wait());
    EXPECT_OK(listener.accept().wait(60s));
  }
  listener.close();
  const auto second = own.listen("tcp://127.0.0.2" + port).value();
  EXPECT_FAILS(own.listen("tcp://three.test" + port), errc::address_in_use);
  EXPECT_OK(own.listen("tcp://127.0.0.1" + port));
}

TEST(engine_opening, has_one_deadline_for_the_handshake_and_the_hello) {
  manual_clock time;
  engine own({.threads = 0, .loop = {.clock = &time}});
  for (const std::string query :
       {"", "?timeout=60", "?retry=off&Timeout=1min", "?timeout=60000ms"}) {
    loop other;
    auto silent = listen(other, "tcp://127.0.0.1:0").value();
    const auto dialling =
        own.connect(silent.address() + query, {.timeout = query.empty() ? 60s : 1h});
    own.poll();
    time.advance(40s);
    result<connection> taken = std::unexpected(error(errc::timed_out));
    while (!taken && !dialling.done()) {
      own.poll();
      taken = other.run(silent.accept().timeout(1ms));
    }
    ASSERT_OK(taken);
    while (!other.run(taken->receive().timeout(1ms)) && !dialling.done()) own.poll();
    const auto is_done_after = [&](duration step) {
      time.advance(step);
      for (int i = 0; i < 100; ++i) own.poll();
      return dialling.done();
    };
    EXPECT_FALSE(is_done_after(19s)) << query;
    ASSERT_TRUE(is_done_after(2s)) << query;
    EXPECT_FAILS(dialling.wait(), errc::timed_out, "no engine has answered");
  }
}

TEST(engine_opening, cuts_a_silent_client_off_after_the_handshake_timeout_in_its_url) {
  engine own;
  const auto listener =
      own.listen("tcp://127.0.0.1:0?handshake-timeout=1s", {.handshake_timeout = 1h}).value();
  loop other;
  auto silent = other.run(connect(other, listener.address())).value();
  EXPECT_FAILS(other.run(silent.receive().timeout(20s)), errc::peer_lost);
}

TEST(engine_opening, spreads_peers_over_its_threads_whatever_comes_between) {
  engine owner;
  engine client({.threads = 2});
  const test_pool own(client, 1, 1, 64, 1);
  const auto listener = owner.listen("tcp://127.0.0.1:0").value();
  const auto thread_of_new_peer = [&] {
    const auto peer = client.connect(listener.address()).wait().value();
    std::promise<std::thread::id> promised;
    auto called = promised.get_future();
    const auto receiving = peer.receive();
    receiving.then(
        [on = std::move(promised)]() mutable { on.set_value(std::this_thread::get_id()); });
    EXPECT_OK(listener.accept().wait()->send("x").wait());
    return called.get();
  };
  const auto first = thread_of_new_peer();
  EXPECT_OK(own.pool.lease({0}, rights::read, 1h));
  const auto second = thread_of_new_peer();
  const test_pool another(client, 1, 1, 64, 2);
  EXPECT_NE(first, second);
  EXPECT_NE(second, thread_of_new_peer());
}

}  // namespace
}  // namespace rdmio::test
