#include <rdmio/rpc.hpp>

#include <optional>

#include "rpc/rpc_wire.hpp"
#include "wire/decoder_checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {
namespace {

using namespace detail;
using namespace std::chrono_literals;

/// A loop, and a peer that does what a script says.
class rpc_script {
 public:
  explicit rpc_script(std::string_view input) : steps_(view_of(input)) {}

  bool ended() const noexcept { return !steps_.good(); }
  std::uint8_t next() noexcept { return steps_.get<std::uint8_t>(); }
  void say(std::string_view bytes) { peer.say(frame(frame_type::message, bytes)); }

  /// Mostly the right greeting, since nothing else gets further.
  void greet(const std::vector<std::byte>& right) {
    std::string bytes(as_text(right));
    if (const std::size_t at = next(); at < bytes.size()) bytes[at] = static_cast<char>(next());
    say(bytes);
  }

  /// One of the steps that both roles have.
  void step(std::uint8_t kind) {
    switch (kind % 8) {
      case 0: return say(steps_.get_text(next() % 40));
      case 1: return peer.set_blocked(next() % 2 == 0);
      case 2: return clock.advance(next() * 100us);
      default: return say_plausible_frame();
    }
  }

  void settle() {
    for (int turn = 0; turn < 16; ++turn) owner.poll();
  }

  manual_clock clock;
  loop owner{{.clock = &clock}};
  scripted_peer peer{owner};

 private:
  void say_plausible_frame() {
    const std::uint32_t id = next() % 4;
    const auto type = static_cast<rpc_type>(1 + next() % std::to_underlying(rpc_type::drained));
    const std::uint8_t choice = next();
    std::string bytes(as_text(rpc_header{id, type, choice}.encode()));
    if (type <= rpc_type::timed_call) {
      rpc_call_head head{choice % 4 == 0 ? "none" : "work", {}};
      if (type == rpc_type::timed_call) head.time_left = choice * 50us;
      bytes.resize(head.size());
      head.encode(id, reinterpret_cast<std::byte*>(bytes.data()));
    }
    say(bytes + std::string(next() % 64, static_cast<char>(choice)));
  }

  byte_reader steps_;
};

task<result<rpc::reply>> scripted_work(loop& owner, std::size_t size, int& running, int& most) {
  most = std::max(most, ++running);
  if (size % 2 == 0) static_cast<void>(co_await owner.sleep(size * 100us));
  --running;
  co_return std::string(size * 70, 'r');
}

void check_rpc_server(rpc_script& script) {
  int running = 0;
  int most_running = 0;
  rpc::server server(script.owner,
                     {.max_handlers = 2, .max_calls_per_client = 4, .max_bytes_per_client = 256});
  server.add("work", [&](rpc::request& asked) {
    return scripted_work(script.owner, asked.body.size(), running, most_running);
  });
  task_group serving(script.owner);
  serving.spawn(server.serve(std::move(script.peer.subject())));
  script.greet(encode_rpc_hello());
  // The peer's link goes with the server's last client.
  while (!script.ended() && server.clients() > 0) {
    const std::uint8_t kind = script.next();
    script.step(kind);
    if (kind == 255) serving.spawn(server.drain(5ms));
    if (kind >= 64) script.owner.poll();
  }
  serving.request_stop();
  script.settle();
  require(most_running <= 2, "more handlers ran than the limit");
  require(running == 0 && server.clients() == 0, "a cancelled server did not end");
}

void check_rpc_client(rpc_script& script) {
  int unfinished = 0;
  std::optional<rpc::client> client(std::in_place, script.owner, std::move(script.peer.subject()));
  std::optional<task_group> dropped(std::in_place, script.owner);
  script.greet(encode_rpc_welcome({4, 2000}));
  while (!script.ended()) {
    const std::uint8_t kind = script.next();
    if (kind % 4 == 3) {
      script.step(script.next());
    } else if (kind % 16 == 0) {
      dropped.emplace(script.owner);
    } else if (auto call = client->call("work", std::string(script.next() * std::size_t{6}, 'c'));
               kind % 4 == 0) {
      dropped->spawn(std::move(call));
    } else {
      ++unfinished;
      std::move(call).timeout(kind * 100us).then([&](const result<rpc::payload>&) {
        --unfinished;
      });
    }
    if (kind >= 64) script.owner.poll();
  }
  client.reset();
  script.settle();
  require(unfinished == 0 && dropped->size() == 0, "a call did not complete exactly once");
}

}  // namespace

void check_rpc(std::string_view input) {
  rpc_script script(input);
  script.next() % 2 == 0 ? check_rpc_server(script) : check_rpc_client(script);
}

}  // namespace rdmio::test
