#include "cli/bench/bench.hpp"

#include <rdmio/rdmio.hpp>

#include <deque>
#include <vector>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/bench/workloads.hpp"
#include "cli/byte_block.hpp"
#include "cli/client.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr duration longest_warm_up = std::chrono::milliseconds(250);

/// From the first start of counting to the last end, if the workload has noted those.
std::optional<std::chrono::duration<double>> counted_time(std::span<const tally> tallies) {
  if (!tallies.front().span) return std::nullopt;
  auto [first, last] = *tallies.front().span;
  for (const tally& counted : tallies) {
    first = std::min(first, counted.span->first);
    last = std::max(last, counted.span->second);
  }
  return last - first;
}

task<> set_after(loop& owner, duration delay, bool& flag) {
  (void)co_await owner.sleep(delay);
  flag = true;
}

task<result<void>> all_done(std::vector<task<result<void>>> runs) {
  const auto outcomes = co_await when_all(std::move(runs));
  for (const result<void>& outcome : outcomes) {
    if (!outcome) co_return outcome;
  }
  co_return {};
}

/// Runs the test once, on all sessions at the same time. A timer ends it, so that no workload reads
/// the clock for that.
task<result<bench_report>> measure(const bench_settings& settings,
                                   std::span<const bench_session> sessions, duration length) {
  const workload& test = *settings.test;
  const bench_session& session = sessions.front();
  histogram times;
  histogram beside_times;
  std::vector<tally> tallies(sessions.size(), {.times = times, .beside_times = beside_times});
  bool over = false;
  std::vector<task<result<void>>> runs;
  runs.reserve(sessions.size());
  for (const bench_session& each : sessions)
    runs.push_back(test.run(each, over, tallies[runs.size()]));
  task_group alarm(session.owner);
  alarm.spawn(set_after(session.owner, length, over));

  const std::vector<rail_stats> rails_before = session.peer.rails();
  const time_point start = session.owner.now();
  const auto ran = co_await all_done(std::move(runs)).timeout(length + settings.timeout);
  const std::chrono::duration<double> elapsed = session.owner.now() - start;
  if (!ran) {
    // A connection attempt has a deadline of its own, and a better message for it.
    if (elapsed < length + settings.timeout) co_return failure(ran.error());
    co_return failure(explain_silence(ran.error(), settings.timeout));
  }

  bench_report report{.test = test.name,
                      .path = session.peer.transport(),
                      .size = session.block_size.value_or(session.request.size),
                      .seconds = counted_time(tallies).value_or(elapsed).count()};
  report.rails = session.peer.rails();
  for (std::size_t i = 0; i < rails_before.size(); ++i)
    report.rails[i].bytes -= rails_before[i].bytes;
  for (const tally& counted : tallies) report.messages += counted.messages;
  if (!times.empty()) {
    report.times = {.p50_ns = times.quantile(0.5) * test.time_scale,
                    .p99_ns = times.quantile(0.99) * test.time_scale};
  }
  if (session.beside)
    report.beside = {session.beside->size, beside_times.count(), beside_times.quantile(0.5)};
  co_return report;
}

/// A connection to the test's service, and the memory that it sends from and receives into.
struct bench_client {
  explicit bench_client(std::size_t room) : plain_source(room), plain_destination(room) {}

  /// They outlast the connection, and with it every transfer.
  gpu_block gpu_source;
  gpu_block gpu_destination;
  connection peer;
  byte_block plain_source;
  byte_block plain_destination;
  buffer source;
  buffer destination;
};

/// The ends whose memory is a GPU's.
struct gpu_ends {
  std::optional<measured_gpu> client;
  bool server = false;
};

task<result<void>> wait_for_server_gpu(connection& peer, duration timeout) {
  const auto refusal = co_await peer.receive().timeout(timeout);
  if (!refusal) co_return failure(explain_silence(refusal.error(), timeout));
  if (refusal->empty()) co_return {};
  co_return failure(errc::no_resources,
                    "the server says: " + printable(refusal->text().substr(0, 300)));
}

/// It ends the service.
task<result<gpu_usage>> ask_server_for_usage(connection& peer) {
  if (const auto ended = co_await peer.shutdown(); !ended) co_return failure(ended.error());
  const auto answer = co_await peer.receive();
  co_return answer ? gpu_usage::decode(answer->text()) : failure(answer.error());
}

task<result<void>> move_to_gpu(bench_session& session, bench_client& client, gpu& device) {
  std::ranges::fill(session.incoming, std::byte{0});
  auto source = co_await gpu_block::make(session.owner, device, session.outgoing);
  if (!source) co_return failure(source.error());
  auto destination = co_await gpu_block::make(session.owner, device, session.incoming);
  if (!destination) co_return failure(destination.error());
  client.gpu_source = std::move(*source);
  client.gpu_destination = std::move(*destination);
  session.source = client.gpu_source.view();
  session.destination = client.gpu_destination.view();
  session.gpu_destination = &client.gpu_destination;
  co_return {};
}

task<result<bench_session>> open_session(loop& owner, const bench_settings& settings,
                                         service_request request, bench_client& client) {
  const workload& test = *settings.test;
  const std::string greeting = is_qpid(settings.url) ? "" : greeting_for(request);
  auto peer =
      co_await connect_for(owner, settings.url, greeting, request.is_window() ? 0 : request.size);
  if (!peer) co_return failure(peer.error());
  // Any program that echoes will do for an echo.
  if (request.kind != service_kind::echo && peer->greeting() != greeting &&
      peer->greeting() != greeting + std::string(gpu_suffix)) {
    co_return failure(errc::unsupported,
                      fmt::format("bench {} needs `rdmio serve`, but this server replied {}",
                                  test.name, quote(peer->greeting())));
  }
  if (request.on_gpu) {
    const auto ready = co_await wait_for_server_gpu(*peer, settings.timeout);
    if (!ready) co_return failure(ready.error());
  }

  const bool buffers = !settings.plain && (test.service == service_kind::buffer_sink ||
                                           test.service == service_kind::window);
  const std::size_t room = buffers ? request.room() : 0;
  // Only messages are fetched from the connection's own buffers.
  auto source = request.is_window() ? owner.allocate(room) : peer->allocate(room);
  auto destination = owner.allocate(room);
  if (!source || !destination) co_return failure(source ? destination.error() : source.error());
  client.peer = std::move(*peer);
  client.source = std::move(*source);
  client.destination = std::move(*destination);
  const std::span outgoing = buffers ? client.source.bytes() : client.plain_source.span();
  const std::span incoming = buffers ? client.destination.bytes() : client.plain_destination.span();
  fill_varied(outgoing, 1);
  co_return bench_session{.owner = owner,
                          .url = settings.url,
                          .request = request,
                          .peer = client.peer,
                          .outgoing = outgoing,
                          .incoming = incoming,
                          .source = buffers ? client.source.view() : outgoing,
                          .destination = buffers ? client.destination.view() : incoming};
}

void print_for_people(std::string_view end, const gpu_usage& used) {
  const auto bytes = [](std::uint64_t count) { return rounded_bytes(static_cast<double>(count)); };
  say("  GPU {} of the {}: {}; a pinned copy does {}/s to it and {}/s from it", used.number, end,
      used.way(), bytes(used.speeds.to_gpu), bytes(used.speeds.from_gpu));
}

void print_for_people(const workload& test, const bench_report& report) {
  say("{} over {}, {}: {} {} in {}", report.test, describe(report.path), format_size(report.size),
      report.messages, test.unit, rounded_time(report.seconds * 1e9));
  if (!report.path.reason.empty()) say("  {}", report.path.reason);
  if (report.times) {
    say("  {}: median {}, p99 {}", test.timed, rounded_time(report.times->p50_ns),
        rounded_time(report.times->p99_ns));
  }
  say("  {} {}/s, {}/s", rounded_count(report.messages_per_s()), test.unit,
      rounded_bytes(report.bytes_per_s()));
  for (const rail_stats& rail : report.rails) {
    if (report.rails.size() == 1) break;
    say("  {:3.0f}% from {}{} to {}{}", 100 * report.share_of(rail),
        rail.device + (rail.device.empty() ? "" : " at "), rail.local_host, rail.peer_host,
        rail.up ? "" : " (down)");
  }
  if (report.beside) {
    say("  beside {} calls with replies of {}: median {}", report.beside->calls,
        format_size(report.beside->size), rounded_time(report.beside->p50_ns));
  }
  if (report.client_gpu) print_for_people("client", *report.client_gpu);
  if (report.server_gpu) print_for_people("server", *report.server_gpu);
  if (report.host_bytes_per_s > 0) {
    say("  host memory does {}/s; {:.2f} times the lesser of that and the slowest copy",
        rounded_bytes(report.host_bytes_per_s.value_or(0)), report.gpu_ratio());
  }
}

task<result<bench_report>> bench_on(loop& owner, const bench_settings& settings, gpu_ends ends) {
  const workload& test = *settings.test;
  const bool plain_sink = settings.plain && test.service == service_kind::buffer_sink;
  const bool qpid = is_qpid(settings.url);
  if (qpid && test.service != service_kind::echo) {
    co_return failure(errc::unsupported,
                      fmt::format("bench {} needs more than an echo, which is all that qpid:// "
                                  "reaches (use echo, latency or connect)",
                                  test.name));
  }
  const bool shares = !settings.plain && test.service == service_kind::window;
  const std::size_t size = settings.size.value_or(test.default_size);
  const service_request request{
      plain_sink ? service_kind::sink
      : shares   ? service_kind::shared_window
                 : test.service,
      settings.working_set.value_or(size) / std::max<std::size_t>(size, 1) * size, qpid,
      ends.server};
  std::deque<bench_client> clients;
  std::vector<bench_session> sessions;
  while (sessions.size() < settings.connections) {
    bench_client& client = clients.emplace_back(request.room());
    const auto session = co_await open_session(owner, settings, request, client);
    if (!session) co_return failure(session.error());
    sessions.push_back(*session);
    if (ends.client) {
      const auto moved = co_await move_to_gpu(sessions.back(), client, *ends.client->device);
      if (!moved) co_return failure(moved.error());
    }
    sessions.back().in_flight = settings.in_flight;
    if (settings.working_set) sessions.back().block_size = size;
    if (settings.beside) {
      sessions.back().beside = {
          settings.plain ? service_kind::replies : service_kind::buffer_replies, *settings.beside};
    }
  }

  std::vector<connection> idle;
  while (idle.size() < settings.idle) {
    auto opened = co_await connect_for(owner, settings.url, {}, request.size);
    if (!opened) co_return failure(opened.error());
    idle.push_back(std::move(*opened));
  }

  const duration warm_up = std::min(settings.length / 10, longest_warm_up);
  auto report = co_await measure(settings, sessions, warm_up);
  if (report) report = co_await measure(settings, sessions, settings.length);
  if (!report) co_return report;
  connection& first = clients.front().peer;
  report->server_offers_gpu = first.greeting() == greeting_for(request).append(gpu_suffix);
  if (ends.client) report->client_gpu = gpu_usage::of(owner, first, *ends.client);
  if (ends.server) {
    const auto usage = co_await ask_server_for_usage(first).timeout(settings.timeout);
    if (!usage) co_return failure(explain_silence(usage.error(), settings.timeout));
    report->server_gpu = *usage;
  }
  for (bench_client& client : clients) (void)co_await client.peer.close();
  co_return report;
}

}  // namespace

task<result<bench_report>> bench(loop& owner, const bench_settings& settings) {
  return bench_on(owner, settings, {});
}

task<result<bench_report>> bench_with_gpus(loop& owner, const bench_settings& settings) {
  gpu_ends ends;
  if (settings.gpu) {
    const auto opened = open_and_measure(*settings.gpu);
    if (!opened) co_return failure(opened.error());
    ends.client = *opened;
  }
  const auto on_host = co_await bench(owner, settings);
  ends.server =
      on_host && on_host->server_offers_gpu && settings.test->takes_gpu && !settings.plain;
  if (!on_host || (!ends.client && !ends.server)) co_return on_host;
  auto report = co_await bench_on(owner, settings, ends);
  if (report) report->host_bytes_per_s = on_host->bytes_per_s();
  co_return report;
}

result<void> run(const bench_settings& settings) {
  auto options = settle(settings.place);
  if (!options) return failure(options.error());
  options->buffer_limit = 2 * largest_message;
  loop owner(*options);
  const auto report = owner.run(bench_with_gpus(owner, settings));
  if (!report) return failure(report.error());
  if (settings.json) {
    say("{}", as_json(*report));
  } else {
    print_for_people(*settings.test, *report);
  }
  return {};
}

}  // namespace rdmio::cli
