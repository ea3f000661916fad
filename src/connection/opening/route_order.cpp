#include "connection/opening/route_order.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

/// Beside the dialled one. The server says what they are, and they may be anybody's.
constexpr int most_rdma_routes = 256;

/// Finding them takes several system calls for each address, so a loop keeps them for a second.
class own_cards final : public service {
 public:
  explicit own_cards(loop_core& loop) noexcept : loop_(loop) {}

  /// Empty if they cannot be found. Dialling then says why.
  const std::vector<card_address>& addresses(const std::string& device_name) {
    if (addresses_.empty() || device_name != device_name_ || loop_.now() > good_until_) {
      addresses_.clear();
      device_name_ = device_name;
      addresses_ = card_addresses(device_name).value_or(std::vector<card_address>());
      good_until_ = loop_.now() + std::chrono::seconds(1);
    }
    return addresses_;
  }

 private:
  loop_core& loop_;
  std::string device_name_;
  std::vector<card_address> addresses_;
  time_point good_until_;
};

struct source {
  const card_address* own;
  /// Neither routing nor a subnet speaks for it.
  bool is_guess = false;
};

/// One address for each card that may reach `server`, with routing's first.
std::vector<source> sources_for(const ip_address& server, const std::vector<card_address>& own) {
  std::vector<source> sources;
  if (own.empty()) return sources;
  const auto add = [&](const card_address& each, bool is_guess) {
    if (std::ranges::none_of(sources, [&](source taken) { return taken.own->card == each.card; }))
      sources.push_back({&each, is_guess});
  };
  const auto routed = std::ranges::find(own, server.routed_source(), &card_address::address);
  if (routed != own.end()) add(*routed, false);
  // If one card reaches it through a router, the others may. Else a guess only delays TCP.
  const bool behind_router = routed != own.end() && !routed->is_on_subnet_of(server);
  for (const card_address& each : own) {
    if (each.is_on_subnet_of(server)) add(each, false);
  }
  for (const card_address& each : own) {
    if (behind_router && each.address.family() == server.family()) add(each, true);
  }
  return sources;
}

}  // namespace

std::optional<ip_address> address_of(const route& offer) {
  const auto parsed = parse_url(offer.text);
  return parsed ? ip_address::from_literal(parsed->host, parsed->port) : std::nullopt;
}

std::vector<candidate> order_routes(loop_core& owner, const routes& known, transport_kind kind,
                                    const link_settings& settings) {
  const auto dialled = std::ranges::find_if(
      known.entries, [kind](const route& offer) { return offer.kind == kind && offer.dialled; });
  // Equals stay in the order of their coming.
  std::multimap<std::tuple<bool, bool, bool, int, int, int>, candidate> ranked;
  std::map<std::uint8_t, int> addresses_seen;
  const std::vector<card_address> none;
  const auto& own =
      kind == transport_kind::rdma ? owner.use<own_cards>().addresses(settings.device_name) : none;
  int room = kind == transport_kind::rdma ? most_rdma_routes : 1;
  for (const route& offer : known.entries) {
    if (offer.kind != kind || (&offer != std::to_address(dialled) && room-- <= 0)) continue;
    const bool on_dialled_card = dialled != known.entries.end() && offer.card == dialled->card;
    // Among equally fast cards, each gets a try before any gets a second.
    const int turn = addresses_seen[offer.card]++;
    const auto add = [&](std::optional<ip_address> from, std::uint16_t gigabits, bool is_guess) {
      ranked.insert({{is_guess, !offer.dialled, !on_dialled_card,
                      -std::min(offer.gigabits, gigabits), -gigabits, turn},
                     {&offer, from}});
    };
    const auto server = address_of(offer);
    const auto sources = server ? sources_for(*server, own) : std::vector<source>();
    for (const auto [from, is_guess] : sources) add(from->address, from->gigabits, is_guess);
    if (sources.empty()) add(std::nullopt, offer.gigabits, false);
  }
  std::vector<candidate> ordered;
  ordered.reserve(ranked.size());
  for (const auto& [rank, each] : ranked) ordered.push_back(each);
  return ordered;
}

}  // namespace rdmio::detail
