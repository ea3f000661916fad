#include <rdmio/rdmio.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/byte_block.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/histogram.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

task<result<message>> round_trip(connection& peer, std::span<const std::byte> request) {
  const auto sent = co_await peer.send(request);
  if (!sent) co_return failure(sent.error());
  co_return co_await peer.receive();
}

task<result<void>> ping(loop& owner, const ping_settings& settings) {
  auto peer = co_await connect_for(owner, settings.url, {}, settings.size);
  if (!peer) co_return failure(peer.error());
  const transport_info path = peer->transport();
  say("connected to {} over {}", printable(peer->peer_address()), describe(path));
  if (!path.reason.empty()) say("  {}", path.reason);

  const byte_block request(settings.size);
  histogram times;
  for (std::uint64_t number = 1; number <= settings.count; ++number) {
    fill_varied(request.span(), number);
    const time_point start = owner.now();
    const auto reply = co_await round_trip(*peer, request.span()).timeout(settings.timeout);
    times.record(owner.now() - start);
    const result<void> verified = reply ? verify_echo(request.span(), reply->bytes())
                                        : failure(explain_silence(reply.error(), settings.timeout));
    if (!verified) {
      co_return failure(
          in_context(fmt::format("message {} of {}", number, settings.count), verified.error()));
    }
  }

  say("{} {} of {} verified", settings.count, settings.count == 1 ? "reply" : "replies",
      format_size(settings.size));
  say("round trip: min {}, median {}, p99 {}, max {}", rounded_time(times.least()),
      rounded_time(times.quantile(0.5)), rounded_time(times.quantile(0.99)),
      rounded_time(times.most()));
  // The replies have proved delivery, so how the connection ends changes nothing.
  (void)co_await peer->close();
  co_return {};
}

}  // namespace

result<void> run(const ping_settings& settings) {
  loop owner;
  return owner.run(ping(owner, settings));
}

}  // namespace rdmio::cli
