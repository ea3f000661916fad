#include "cli/bench/rpc_workload.hpp"

#include "base/failure.hpp"
#include "cli/client.hpp"

namespace rdmio::cli {
namespace {

constexpr std::string_view echo_method = "echo";
/// What a call of that method adds to its payload.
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

}  // namespace

task<result<void>> call_in_a_row(const bench_session& session, const bool& over, tally& counted) {
  const auto payload = session.payload();
  auto peer = co_await connect_for(session.owner, session.url, session.peer.greeting(),
                                   payload.size() + call_header_size);
  if (!peer) co_return detail::failure(peer.error());
  rpc::client client(session.owner, std::move(*peer));
  const auto connected = co_await client.connect();
  if (!connected) co_return connected;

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

task<> answer_calls(loop& owner, connection peer) {
  rpc::server server(owner, {.max_calls_per_client = 1, .max_bytes_per_client = 1});
  server.add(echo_method, [](rpc::request& asked) -> task<result<rpc::reply>> {
    co_return std::move(asked.body);
  });
  static_cast<void>(co_await server.serve(std::move(peer)));
}

}  // namespace rdmio::cli
