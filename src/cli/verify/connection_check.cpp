#include <fmt/format.h>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/json.hpp"
#include "cli/verify/checks.hpp"
#include "connection/opening/settings.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr std::size_t longest_description = std::size_t{1} << 20;

bool may_mean_cards(const std::string& url) {
  const connect_settings asked = detail::settle(url, connect_options()).value();
  return asked.server.scheme == url_scheme::automatic && asked.link.transports.rdma;
}

}  // namespace

task<conclusion> check_connection(verification& run) {
  verify_report& report = run.report;
  probe link = co_await probe::open(run, sizeof(order::encoded) * 4, false);
  run.step = "asking the server to describe itself";
  std::string description;
  for (bool more = true; more;) {
    co_await link.ask({verb::describe, description.size()});
    description += link.said;
    more = !link.said.empty();
    require(description.size() <= longest_description, "the description has no end");
  }
  report.server = read_host(description).value();

  run.step.clear();
  const transport_info& path = *report.path;
  if (path.kind == transport_kind::rdma) {
    co_return co_await link.pass(fmt::format("over rdma, from {} to the server's {}", path.device,
                                             printable(report.server.device)));
  }
  require(
      !may_mean_cards(report.settings.url),
      fmt::format("auto:// chose {0}, which tests no card ({1}). Use rdma:// for the cards, or "
                  "?transports={0} if you mean {0}",
                  path.name(), path.reason.empty() ? "the server is on this host" : path.reason));
  co_return co_await link.pass(fmt::format("over {}, which tests no card", path.name()));
}

}  // namespace rdmio::cli
