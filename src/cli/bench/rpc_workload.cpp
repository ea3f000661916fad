#include "cli/bench/rpc_workload.hpp"

#include <rdmio/when_all.hpp>

#include "base/failure.hpp"
#include "cli/client.hpp"
#include "cli/console.hpp"

namespace rdmio::cli {
namespace {

constexpr std::string_view echo_method = "echo";
constexpr std::string_view large_method = "large";
/// What a call of either method adds to its payload.
constexpr std::size_t call_header_size = 16;

/// Starts a call, and takes a sample while that is under way, as the latency test does.
template <operation Call>
class timed_call : public detail::awaitable<timed_call<Call>> {
 public:
  using result_type = typename Call::result_type;

  template <class Make>
  timed_call(Make make, tally& counted, time_point& previous)
      : call_(make()), counted_(counted), previous_(previous) {}

  bool start(const detail::start_context& context) {
    call_.next = {[](void* self) { static_cast<timed_call*>(self)->next(); }, this};
    const bool finished = call_.start(context);
    const time_point moment = std::chrono::steady_clock::now();
    if (counted_.messages > 0) counted_.times.record(moment - previous_);
    previous_ = moment;
    return finished;
  }
  void cancel(errc why) noexcept { call_.cancel(why); }
  result_type finish() { return call_.finish(); }

 private:
  Call call_;
  tally& counted_;
  time_point& previous_;
};

task<result<void>> call_echo(rpc::client& client, std::span<const std::byte> payload,
                             const bool& over, tally& counted) {
  const auto make_call = [&] { return client.call(echo_method, payload); };
  for (time_point previous;;) {
    timed_call<decltype(make_call())> call(make_call, counted, previous);
    const auto reply = co_await call;
    if (!reply) co_return detail::failure(reply.error());
    ++counted.messages;
    if (reply->size() != payload.size() || (over && !counted.times.empty())) [[unlikely]]
      co_return verify_echo(payload, reply->bytes());
  }
}

task<result<void>> call_large(rpc::client& client, std::size_t size, const bool& over,
                              histogram& times) {
  for (;;) {
    const time_point start = std::chrono::steady_clock::now();
    const auto reply = co_await client.call(large_method);
    if (!reply) co_return detail::failure(reply.error());
    times.record(std::chrono::steady_clock::now() - start);
    if (const std::size_t got = reply_header_size + reply->size(); got != size) {
      co_return detail::failure(errc::protocol,
                                fmt::format("a large reply has {} bytes instead of {}", got, size));
    }
    if (over) co_return {};
  }
}

task<result<rpc::reply>> echo_call(rpc::request& asked) { co_return std::move(asked.body); }

}  // namespace

task<result<void>> call_in_a_row(const bench_session& session, const bool& over, tally& counted) {
  const auto payload = session.payload();
  const service_request service = session.beside.value_or(session.request);
  const std::string greeting = greeting_for(service);
  auto peer = co_await connect_for(session.owner, session.url, greeting,
                                   std::max(service.size, payload.size() + call_header_size));
  if (!peer) co_return detail::failure(peer.error());
  rpc::client client(session.owner, std::move(*peer));
  const auto connected = co_await client.connect();
  if (!connected) co_return connected;
  if (!session.beside) {
    std::vector<task<result<void>>> lanes;
    while (lanes.size() < session.in_flight)
      lanes.push_back(call_echo(client, payload, over, counted));
    const auto outcomes = co_await when_all(std::move(lanes));
    for (const result<void>& outcome : outcomes) {
      if (!outcome) co_return outcome;
    }
    co_return {};
  }

  // Not before now, since the server has had to fill its reply.
  const time_point start = session.owner.now();
  const auto [large, small] =
      co_await when_all(call_large(client, service.size, over, counted.beside_times),
                        call_echo(client, payload, over, counted));
  counted.span = {start, session.owner.now()};
  co_return large ? small : large;
}

task<> answer_calls(loop& owner, connection peer) {
  // Little more than the one call that `serve` has counted.
  rpc::server server(owner, {.max_bytes_per_client = std::size_t{1} << 20});
  server.add(echo_method, echo_call);
  static_cast<void>(co_await server.serve(std::move(peer)));
}

task<> answer_large_calls(loop& owner, connection peer, service_request request,
                          std::span<std::byte> room) {
  if (request.size < reply_header_size) co_return;
  const bool plain = request.kind == service_kind::replies;
  auto allocated = peer.allocate_for_overwrite(plain ? 0 : request.size);
  // A reply would copy ordinary memory that is not pinned.
  const auto pinned = owner.pin(room);
  if (!allocated || !pinned) co_return;
  // Pages that were never written are all one page, which is too quick to read.
  fill_varied(plain ? room : allocated->bytes(), 1);
  const memory_view body =
      (plain ? pinned->view() : allocated->view()).view(0, request.size - reply_header_size);

  rpc::server server(owner, {.max_calls_per_client = 2});
  server.add(echo_method, echo_call);
  server.add(large_method,
             [&body](rpc::request& /*asked*/) -> task<result<rpc::reply>> { co_return body; });
  static_cast<void>(co_await server.serve(std::move(peer)));
}

}  // namespace rdmio::cli
