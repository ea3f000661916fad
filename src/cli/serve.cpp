#include "cli/serve.hpp"

#include <sys/signalfd.h>
#include <rdmio/rdmio.hpp>

#include <csignal>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/bench/rpc_workload.hpp"
#include "cli/byte_block.hpp"
#include "cli/console.hpp"
#include "cli/memory_services.hpp"
#include "cli/placement.hpp"
#include "cli/service.hpp"
#include "cli/verify/verify_service.hpp"

// It prints nothing about clients, so that none can stall it by filling a log pipe.

namespace rdmio::cli {
namespace {

using namespace detail;

/// The memory that all clients' large messages may take together. Small ones are free, so that
/// a greedy client cannot lock the others out; the limit on clients bounds those.
class memory_budget {
 public:
  class share {
   public:
    share(memory_budget& budget, std::size_t size) noexcept
        : budget_(budget), granted_(budget.allows(size)), taken_(granted_ ? charge(size) : 0) {
      budget_.left_ -= taken_;
    }
    share(const share&) = delete;
    ~share() { budget_.left_ += taken_; }

    explicit operator bool() const noexcept { return granted_; }

   private:
    memory_budget& budget_;
    bool granted_;
    std::size_t taken_;
  };

  explicit memory_budget(std::size_t limit) noexcept : left_(limit) {}

  bool allows(std::size_t size) const noexcept { return charge(size) <= left_; }

 private:
  static constexpr std::size_t largest_free = std::size_t{64} << 10;
  static std::size_t charge(std::size_t size) noexcept { return size > largest_free ? size : 0; }

  std::size_t left_;
};

task<> echo_any(connection& peer, memory_budget& budget) {
  while (auto request = co_await peer.receive()) {
    const memory_budget::share held(budget, request->size());
    if (!held) peer.abort();
    if (!co_await peer.send(*request)) break;
  }
}

task<> echo_through(connection& peer, std::span<std::byte> room) {
  while (const auto size = co_await peer.receive_into(room)) {
    if (!co_await peer.send(room.first(*size))) break;
  }
}

task<> sink_into(connection& peer, std::span<std::byte> room, std::size_t expected_size) {
  std::uint64_t count = 0;
  while (const auto size = co_await peer.receive_into(room)) {
    if (*size == expected_size) [[likely]] {
      ++count;
      continue;
    }
    const std::string answer = std::to_string(std::exchange(count, 0));
    if (!co_await peer.send(answer)) break;
  }
}

task<> provide(loop& owner, connection& peer, service_request request, memory_budget& budget,
               std::string_view url, const std::optional<measured_gpu>& used) {
  const memory_budget::share held(budget, request.room());
  if (!held || (!request.is_window() && request.size > peer.max_message_size())) co_return;
  if (request.on_gpu && used) co_return co_await serve_on_gpu(owner, peer, request, *used);
  const byte_block room(request.room());
  switch (request.kind) {
    case service_kind::echo: co_await echo_through(peer, room.span()); break;
    case service_kind::sink: co_await sink_into(peer, room.span(), request.size); break;
    case service_kind::rpc: co_await answer_calls(owner, std::move(peer)); break;
    case service_kind::buffer_sink: co_await sink_into_buffer(owner, peer, request); break;
    case service_kind::window:
    case service_kind::shared_window: co_await offer_window(owner, peer, request); break;
    case service_kind::verify:
    case service_kind::buffer_verify: co_await follow_orders(owner, peer, request, url); break;
    case service_kind::replies:
    case service_kind::buffer_replies:
      co_await answer_large_calls(owner, std::move(peer), request, room.span());
  }
}

class server {
 public:
  server(loop& owner, const serve_settings& settings)
      : loop_(owner), settings_(settings), budget_(settings.max_memory), clients_(owner) {}

  task<result<void>> serve() {
    if (settings_.gpu) {
      const auto opened = open_and_measure(*settings_.gpu);
      if (!opened) co_return failure(opened.error());
      gpu_ = *opened;
    }
    listen_options options;
    options.filter = [this](const connect_request& request) { return admit(request.greeting); };
    auto entrance = listen(loop_, settings_.url, options);
    if (!entrance) co_return failure(entrance.error());
    say("listening on {}", entrance->address());
    for (;;) {
      auto peer = co_await entrance->accept();
      if (!peer) co_return failure(peer.error());
      // Several clients can pass the filter before the first of them is counted.
      if (has_room()) clients_.spawn(attend(std::move(*peer)));
    }
  }

 private:
  bool has_room() const noexcept { return clients_.size() < settings_.max_clients; }

  verdict admit(std::string_view greeting) const {
    if (!has_room()) return verdict::reject("too many clients (raise --max-clients of the server)");
    const auto request = parse_greeting(greeting);
    if (!request) return verdict::accept();
    if (!budget_.allows(request->room())) {
      return verdict::reject(fmt::format("no memory for {} (raise --max-memory of the server)",
                                         format_size(request->size)));
    }
    const bool has_gpu = gpu_ && request->suits_gpu();
    if (request->on_gpu && !has_gpu) return verdict::reject("this service has no GPU memory here");
    return verdict::accept(
        std::string(greeting).append(has_gpu && !request->on_gpu ? gpu_suffix : ""));
  }

  task<> attend(connection peer) {
    const auto request = parse_greeting(peer.greeting());
    task<> service = request ? provide(loop_, peer, *request, budget_, settings_.url, gpu_)
                             : echo_any(peer, budget_);
    try {
      co_await service;
    } catch (const std::bad_alloc&) {
      peer.abort();
    }
    (void)co_await peer.close();
  }

  loop& loop_;
  const serve_settings& settings_;
  memory_budget budget_;
  std::optional<measured_gpu> gpu_;
  task_group clients_;
};

/// Becomes readable on SIGINT or SIGTERM. Threads inherit the mask, so call it before any starts.
result<descriptor> catch_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  descriptor caught(::signalfd(-1, &signals, SFD_CLOEXEC));
  if (!caught) return system_failure("cannot watch for signals");
  return caught;
}

}  // namespace

task<result<void>> serve_clients(loop& owner, const serve_settings& settings) {
  server instance(owner, settings);
  co_return co_await instance.serve();
}

result<void> run(const serve_settings& settings) {
  const auto signals = catch_stop_signals();
  if (!signals) return failure(signals.error());
  auto options = settle(settings.place);
  if (!options) return failure(options.error());
  // Our own budget is the limit. Blocks are rounded up, and small ones are not charged to it.
  options->buffer_limit = SIZE_MAX;

  loop owner(*options);
  std::stop_source stop;
  result<void> signalled;
  owner.readable(signals->get()).then([&](result<void> waited) {
    signalled = std::move(waited);
    stop.request_stop();
  });
  const auto served = owner.run(serve_clients(owner, settings).stop_on(stop.get_token()));
  return stop.stop_requested() ? signalled : served;
}

}  // namespace rdmio::cli
