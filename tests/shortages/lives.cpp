#include "shortages/lives.hpp"

#include <rdmio/rdmio.hpp>
#include <rdmio/rpc.hpp>

#include <algorithm>

#include "support/pattern.hpp"

// A lack of memory in a life's own code leaves its task as `errc::no_resources` too.
#define OR_RETURN(name, ...) \
  auto name = __VA_ARGS__;   \
  if (!(name)) co_return std::unexpected((name).error())

namespace rdmio::test {
namespace {

using namespace std::literals;

/// The sizes of inline, plain, fragmented, fetched and announced messages.
constexpr std::array<std::size_t, 6> sizes{0, 40, 3000, 20'000, 12'000, 40'000};
constexpr auto tuning = "?receive_window=32k&zero_copy_threshold=8k&packet_size=4k&ring_size=16k";

const std::string text = pattern(50'000);

std::string_view content(std::size_t size) {
  return std::string_view(text).substr(size % 97, size);
}

result<> expect(bool right) { return right ? result<>() : std::unexpected(errc::protocol); }

result<> expect_content(memory_view got, std::size_t size) {
  return expect(std::ranges::equal(got.bytes(), std::as_bytes(std::span(content(size)))));
}

result<buffer> with_content(result<buffer> made) {
  if (made) std::ranges::copy(std::as_bytes(std::span(content(made->size()))), made->data());
  return made;
}

struct ends {
  /// After one has failed, so that nothing waits for it.
  void abort() noexcept {
    client.abort();
    server.abort();
  }

  listener door;
  connection client;
  connection server;
};

task<result<>> open(loop& home, const std::string& url, const std::string& query, ends& made) {
  OR_RETURN(door, listen(home, url + tuning + query));
  made.door = std::move(*door);
  OR_RETURN(client, co_await connect(home, made.door.address() + tuning + query));
  made.client = std::move(*client);
  // A server that fails after its welcome has no connection to accept, and the client notices.
  result<connection> server = std::unexpected(errc::timed_out);
  for (int tries = 0; !server && tries < 1000; ++tries) {
    if (!made.client.is_open()) co_return std::unexpected(errc::peer_lost);
    server = co_await made.door.accept().timeout(10ms);
  }
  if (!server) co_return std::unexpected(server.error());
  made.server = std::move(*server);
  co_return {};
}

task<result<>> close(ends& both) {
  OR_RETURN(closed, co_await both.client.close());
  co_return co_await both.server.close();
}

/// Counts operations that are started with a callback.
class callbacks {
 public:
  template <class Operation>
  void start(Operation work) {
    std::move(work).then([this, index = started_](const auto& /*outcome*/) { ++calls_.at(index); });
    ++started_;
  }

  task<result<>> expect_each_called_once(loop& home) {
    const auto all = std::span(calls_).first(started_);
    for (int turn = 0; turn < 1000 && std::ranges::count(all, 0) > 0; ++turn)
      (void)co_await home.sleep(1ms);
    co_return expect(std::ranges::count(all, 1) == std::ssize(all));
  }

 private:
  std::array<int, 32> calls_{};
  std::size_t started_ = 0;
};

task<result<>> pass_messages(loop& home, ends& both, callbacks& counted) {
  counted.start(both.client.closed());
  counted.start(both.client.receive());
  for (const std::size_t size : sizes) {
    OR_RETURN(lendable, with_content(both.client.allocate(size)));
    OR_RETURN(room, co_await home.acquire(size));
    const auto send = [&](auto&&... parts) {
      both.client.send(std::forward<decltype(parts)>(parts)...).then([&both](const result<>& sent) {
        if (!sent) both.abort();
      });
    };
    send(content(size));
    send(std::move(*lendable));
    counted.start(both.client.flush());
    OR_RETURN(first, co_await both.server.receive());
    OR_RETURN(second, co_await both.server.receive_into(*room));
    OR_RETURN(copied, expect_content(*first, size));
    OR_RETURN(fetched, expect_content(*room, size));
  }
  co_return co_await close(both);
}

task<result<>> use_window(loop& home, ends& both, callbacks& counted) {
  constexpr std::size_t size = 20'000;
  OR_RETURN(owned, home.allocate(size + 8));
  OR_RETURN(back, home.allocate(size));
  OR_RETURN(source, home.pin(content(size)));
  OR_RETURN(offered, co_await both.server.expose(*owned, rights::read_write | rights::atomic));
  const auto name = offered->remote().encode();
  OR_RETURN(told, co_await both.server.send(name));
  OR_RETURN(heard, co_await both.client.receive());
  OR_RETURN(there, remote_window::decode(heard->bytes()));

  counted.start(both.client.fetch_add(*there, size, 1));
  counted.start(both.client.write(source->view(0, 100), *there));
  OR_RETURN(written, co_await both.client.write_then_send(*source, *there, 0, content(10)));
  OR_RETURN(note, co_await both.server.receive());
  const std::array<transfer, 2> halves{{{0, 0, size / 2}, {size / 2, size / 2, size / 2}}};
  OR_RETURN(read, co_await both.client.read(*back, *there, halves));
  OR_RETURN(right, expect_content(*back, size));
  OR_RETURN(swapped, co_await both.client.compare_swap(*there, size, 1, 2));
  OR_RETURN(revoked, co_await offered->revoke());
  co_return co_await close(both);
}

task<result<>> live(loop& home, const std::string& url, const std::string& query,
                    task<result<>> (*work)(loop&, ends&, callbacks&)) {
  callbacks counted;
  ends both;
  // Made first, since there may be no memory for it afterwards.
  auto checking = counted.expect_each_called_once(home);
  auto working = work(home, both, counted);
  auto outcome = co_await open(home, url, query, both);
  if (outcome) outcome = co_await working;
  both.abort();
  OR_RETURN(once, co_await checking);
  // For the callbacks that are not counted.
  (void)co_await home.sleep(1ms);
  co_return outcome;
}

}  // namespace

task<result<>> life_with_messages(loop& home, const std::string& url, const std::string& query) {
  return live(home, url, query, pass_messages);
}

task<result<>> life_with_windows(loop& home, const std::string& url, const std::string& query) {
  return live(home, url, query, use_window);
}

task<result<>> life_with_calls(loop& home, const std::string& url, const std::string& query) {
  OR_RETURN(door, listen(home, url + tuning + query));
  rpc::server service(home);
  service.add("echo", [](rpc::request& asked) -> task<result<rpc::reply>> {
    co_return std::move(asked.body);
  });
  task_group serving(home);
  serving.spawn(service.serve(*door));
  rpc::client caller(home, door->address() + tuning + query);
  for (const std::size_t size : sizes) {
    OR_RETURN(argument, with_content(home.allocate(size)));
    auto [copied, lent] =
        co_await when_all(caller.call("echo", content(size)), caller.call("echo", *argument));
    for (const auto* reply : {&copied, &lent}) {
      if (!*reply) co_return std::unexpected(reply->error());
      OR_RETURN(right, expect_content((*reply)->view(), size));
    }
  }
  const auto unknown = co_await caller.call("unknown");
  OR_RETURN(refused, expect(!unknown));
  co_return co_await caller.close();
}

}  // namespace rdmio::test
