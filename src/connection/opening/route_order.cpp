#include "connection/opening/route_order.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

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

/// One address for each card that may reach `server`, with routing's first.
std::vector<const card_address*> sources_for(const ip_address& server,
                                             const std::vector<card_address>& own) {
  std::vector<const card_address*> sources;
  if (own.empty()) return sources;
  const auto routed = std::ranges::find(own, server.routed_source(), &card_address::address);
  if (routed != own.end()) sources.push_back(&*routed);
  for (const card_address& each : own) {
    if (each.is_on_subnet_of(server) &&
        std::ranges::count(sources, each.card, &card_address::card) == 0)
      sources.push_back(&each);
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
  std::multimap<std::tuple<bool, bool, int, int, int>, candidate> ranked;
  std::map<std::uint8_t, int> addresses_seen;
  const std::vector<card_address> none;
  const auto& own =
      kind == transport_kind::rdma ? owner.use<own_cards>().addresses(settings.device_name) : none;
  for (const route& offer : known.entries) {
    if (offer.kind != kind) continue;
    const bool on_dialled_card = dialled != known.entries.end() && offer.card == dialled->card;
    // Among equally fast cards, each gets a try before any gets a second.
    const int turn = addresses_seen[offer.card]++;
    const auto add = [&](std::optional<ip_address> source, std::uint16_t gigabits) {
      ranked.insert(
          {{!offer.dialled, !on_dialled_card, -std::min(offer.gigabits, gigabits), -gigabits, turn},
           {&offer, source}});
    };
    const auto server = address_of(offer);
    const auto sources = server ? sources_for(*server, own) : std::vector<const card_address*>();
    for (const card_address* source : sources) add(source->address, source->gigabits);
    if (sources.empty()) add(std::nullopt, offer.gigabits);
  }
  std::vector<candidate> ordered;
  ordered.reserve(ranked.size());
  for (const auto& [rank, each] : ranked) ordered.push_back(each);
  return ordered;
}

}  // namespace rdmio::detail
