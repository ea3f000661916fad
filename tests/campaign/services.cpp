#include "campaign/services.hpp"

#include <rdmio/rpc.hpp>

#include <cstring>
#include <deque>
#include <map>
#include <ranges>

#include "campaign/chance.hpp"
#include "campaign/credentials.hpp"
#include "campaign/delivery.hpp"
#include "campaign/locked_limit.hpp"
#include "campaign/stage.hpp"

namespace rdmio::campaign {
namespace {

constexpr std::size_t server_count = 3;
constexpr std::size_t permits = 2;

struct call_record {
  std::size_t client;
  bool independent;
  std::size_t size;
  int runs = 0;
  std::optional<result<>> outcome = std::nullopt;
};

/// What one server knows of one connection.
struct visit {
  int running = 0;
  std::optional<std::size_t> latest;
};

struct replica {
  listener door;
  std::optional<rpc::server> server;
  std::optional<task_group> tasks;
  int visits = 0;
  bool leaving = false;
};

class services {
 public:
  services(std::uint64_t seed, bool tracing)
      : seed_(seed),
        random_(~seed),
        scene_({.seed = seed, .devices = sim::two_devices(card_for(seed))}, {},
               1 + random_.below(2), tracing),
        gentle_(random_.one_in(2)) {
    set_locked_limit(usual_locked_limit);
    scene_.excuses_trespass = [] { return true; };
    for (std::size_t number = 0; number < server_count; ++number) start_server(number);
    for (std::size_t number = 0; number < 3; ++number) {
      std::vector<std::string> urls;
      for (std::size_t left = 1 + random_.below(server_count); left > 0; --left)
        urls.push_back(url_of((number + left) % server_count));
      const bool waits = gentle_ || random_.one_in(2);
      clients_.emplace_back(client_loop(), urls,
                            rpc::client_options{.connect = {.connection = some_options()},
                                                .wait_for_server = waits,
                                                .first_pause = 100us,
                                                .longest_pause = 2ms,
                                                .seed = 1});
    }
  }

  ~services() {
    for (replica& each : replicas_) each.tasks.reset();
    scene_.end_loops();
  }

  std::optional<std::string> run() {
    for (loop* const home : {&client_loop(), &server_loop()}) home->spawn(take_tickets(*home));
    for (std::size_t steps = 10 + random_.below(50); steps > 0 && !scene_.problem(); --steps) {
      random_.one_in(5) ? disturb() : client_loop().spawn(some_calls());
      if (random_.one_in(2))
        scene_.run_for(random_.up_to(random_.among<duration>({5us, 300us, 3ms})));
    }
    scene_.run_for(1us);
    if (!scene_.run_until([this] { return callers_ == 0; }, 10min)) scene_.fail("a call hangs");
    ending_ = true;
    for (std::size_t number = 0; number < server_count; ++number) drain(number, 1min);
    const auto all_gone = [this] { return std::ranges::none_of(replicas_, &replica::leaving); };
    if (!scene_.run_until(all_gone, 10min)) scene_.fail("a drain hangs");
    tickets_.close();
    scene_.run_for(10ms);
    check();
    return scene_.problem();
  }

 private:
  static std::string url_of(std::size_t number) {
    return "rdma://192.0.2.1:" + std::to_string(7471 + number);
  }
  loop& client_loop() { return scene_.loop_at(0); }
  loop& server_loop() { return scene_.loop_at(scene_.loop_count() - 1); }

  connection_options some_options() {
    return with_credentials_for(seed_,
                                {.receive_window = random_.among<std::size_t>({4096, 1 << 20}),
                                 .zero_copy_threshold = 4096,
                                 .queue_depth = random_.among({4U, 16U}),
                                 .packet_size = 4096});
  }

  // Servers

  void start_server(std::size_t number) {
    scene_.trace("server %zu starts", number);
    replica& self = replicas_[number];
    self.visits = 0;
    self.door = listen(server_loop(), url_of(number), {.connection = some_options()}).value();
    rpc::server& server = self.server.emplace(
        server_loop(),
        rpc::server_options{.max_handlers = random_.among<std::size_t>({1, 3, 100}),
                            .max_calls_per_client = random_.among<std::size_t>({2, 100})});
    server.on_connect([&self](rpc::session& /*client*/) { ++self.visits; });
    server.on_disconnect([this, &self](rpc::session& client) {
      --self.visits;
      if (client.state<visit>().running > 0) scene_.fail("a client has gone before its handlers");
    });
    server.add("work", [this](rpc::request& asked) { return answer(asked); });
    self.tasks.emplace(server_loop()).spawn(server.serve(self.door));
  }

  task<result<rpc::reply>> answer(rpc::request& asked) {
    std::size_t number = 0;
    std::memcpy(&number, asked.body.bytes().data(), sizeof number);
    scene_.trace("call #%zu runs", number);
    call_record& call = calls_.at(number);
    auto& from = asked.session.state<visit>();
    ++call.runs;
    if (!call.independent && std::exchange(from.latest, number) > number)
      fail(number, "has started after a later one");
    ++from.running;
    const auto worked = co_await work(asked, payload(call.size, number), number);
    --from.running;
    if (!worked) co_return std::unexpected(worked.error());

    const std::string_view content = payload(call.size, ~number);
    const auto block = std::make_shared<buffer>(server_loop().allocate(content.size()).value());
    std::ranges::copy(std::as_bytes(std::span(content)), block->data());
    rpc::reply parts;
    parts.append(*block, std::shared_ptr<void>(nullptr, [block](void* /*nothing*/) {
      std::ranges::fill(block->bytes(), std::byte{});
    }));
    co_return parts;
  }

  task<result<>> work(rpc::request& asked, std::string_view expected, std::size_t number) {
    if (random_.one_in(2)) {
      const auto held = co_await disk_.acquire();
      if (!held) co_return std::unexpected(held.error());
      (void)co_await shield(server_loop().sleep(random_.up_to(500us)));
    }
    const auto right = co_await server_loop().offload(
        [&] { return asked.body.text().substr(sizeof number) == expected; });
    if (right == false) fail(number, "has arrived damaged");
    // As if it passed on the failure of a call of its own.
    if (!gentle_ && random_.one_in(8)) {
      const auto own = co_await clients_.front().call("").timeout(0s);
      if (!own) co_return std::unexpected(own.error());
    }
    co_return {};
  }

  void drain(std::size_t number, duration limit) {
    replica& self = replicas_[number];
    if (std::exchange(self.leaving, true)) return;
    scene_.trace("server %zu drains", number);
    self.server.value().drain(limit).then([this, number, limit, &self](const result<>& ended) {
      if (!ended && limit >= 1min) scene_.fail("a drain has failed: " + ended.error().message());
      if (self.visits != 0) scene_.fail("a drain has ended before on_disconnect");
      come_back(number);
    });
  }

  void come_back(std::size_t number) {
    scene_.trace("server %zu has gone", number);
    server_loop().sleep(random_.up_to(2ms)).then([this, number](const result<>& /*slept*/) {
      replicas_[number].tasks.reset();
      replicas_[number].door.close();
      replicas_[number].leaving = false;
      // Those that end the run stay down.
      if (!ending_) start_server(number);
    });
  }

  void disturb() {
    const std::size_t number = random_.below(server_count);
    switch (random_.below(gentle_ ? 4 : 6)) {
      case 0:
        scene_.trace("a queue pair fails");
        return static_cast<void>(scene_.fabric().fail_queue_pair(random_.among({"sim0", "sim1"})));
      case 1: return scene_.pause_second_loop(random_.up_to(5ms));
      case 4: return drain(number, random_.up_to(300us));
      case 5:
        if (std::exchange(replicas_[number].leaving, true)) return;
        replicas_[number].tasks.reset();
        replicas_[number].door.close();
        return come_back(number);
      default: return drain(number, 1min);
    }
  }

  // Clients

  task<result<>> call(std::size_t client, duration limit) {
    const std::size_t number = calls_.size();
    const bool independent = random_.one_in(4);
    call_record& record = calls_.emplace_back(client, independent,
                                              random_.among<std::size_t>({8, 900, 3000, 20'000}));
    scene_.trace("client %zu starts call #%zu (%zu)", client, number, record.size);
    const std::string_view content = payload(record.size, number);
    buffer body = client_loop().allocate(content.size()).value();
    std::ranges::copy(std::as_bytes(std::span(content)), body.data());
    const std::vector<memory_view> parts{std::as_bytes(std::span(&number, 1)), body};
    auto plain = clients_[client].call("work", parts).timeout(limit);
    auto made = independent ? std::move(plain).independent() : std::move(plain);
    const auto got = co_await made;
    std::ranges::fill(body.bytes(), std::byte{});
    scene_.trace("call #%zu ends: %s", number, got ? "ok" : got.error().message().c_str());
    record.outcome = got ? result<>() : std::unexpected(got.error());
    if (got && got->text() != payload(record.size, ~number)) fail(number, "has a wrong reply");
    if ((co_await tickets_.send(number).timeout(20us))) ++tickets_out_[number];
    co_return *record.outcome;
  }

  task<> some_calls() {
    ++callers_;
    const std::size_t client = random_.below(clients_.size());
    const duration limit = random_.up_to(random_.among<duration>({50us, 2ms}));
    const auto to_each = std::views::iota(std::size_t{0}, clients_.size()) |
                         std::views::transform([this](std::size_t each) { return call(each, 1h); });
    switch (random_.below(7)) {
      case 0: (void)co_await call(client, limit); break;
      case 1: (void)co_await when_any(call(client, 1h), client_loop().sleep(limit)); break;
      case 2: (void)co_await when_any(to_each); break;
      case 3: (void)co_await when_quorum(2, to_each); break;
      case 4: (void)co_await when_all(to_each); break;
      case 5: (void)co_await shield(call(client, 1h)).timeout(limit); break;
      default: (void)co_await call(client, 1h);
    }
    --callers_;
  }

  /// Each call sends one through a channel, for which two loops race with their timers.
  task<> take_tickets(loop& home) {
    for (duration pause = 1us;; pause = std::min<duration>(2 * pause, 1min)) {
      const auto [first, slept, ticket] =
          co_await when_any(home.sleep(random_.up_to(pause)), tickets_.receive());
      if (!ticket) continue;
      if (!*ticket) co_return;
      --tickets_out_[**ticket];
      pause = 1us;
    }
  }

  // The verdict

  void fail(std::size_t number, const std::string& what) {
    scene_.fail("call #" + std::to_string(number) + ' ' + what);
  }

  void check() {
    for (std::size_t number = 0; number < calls_.size(); ++number) {
      const call_record& each = calls_[number];
      if (each.runs > 1) fail(number, "has run twice");
      if (tickets_out_[number] != 0) fail(number, "has a ticket that was lost or doubled");
      if (!each.outcome || each.outcome->has_value()) continue;
      const error& cause = each.outcome->error();
      if (each.runs > 0 && !rpc::may_have_run(cause)) fail(number, "has run: " + cause.message());
      if (gentle_ && cause != errc::cancelled && cause != errc::timed_out)
        fail(number, "has failed for no reason: " + cause.message());
    }
    if (disk_.available() != permits) scene_.fail("a permit has been lost");
  }

  std::uint64_t seed_;
  chance random_;
  stage scene_;
  /// Whether servers only drain, and in good time, so that no call may fail.
  bool gentle_;
  bool ending_ = false;
  std::deque<call_record> calls_;
  std::size_t callers_ = 0;
  semaphore disk_{permits};
  channel<std::size_t> tickets_{1};
  std::map<std::size_t, int> tickets_out_;
  std::array<replica, server_count> replicas_;
  std::vector<rpc::client> clients_;
};

}  // namespace

std::optional<std::string> run_services(std::uint64_t seed, bool tracing) {
  try {
    return services(seed, tracing).run();
  } catch (const std::exception& thrown) {
    return std::string("threw: ") + thrown.what();
  }
}

}  // namespace rdmio::campaign
