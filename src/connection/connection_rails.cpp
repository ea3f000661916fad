// The part of `connection_core` for having rails, and for being one.

#include "connection/connection_core.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

/// Null without the memory, too.
rail_set* connection_core::make_rails() noexcept {
  if (!rails_ && failover_ && !is_rail_ && is_open())
    had_memory([this] { rails_ = std::make_unique<rail_set>(*this, transfers(), *failover_); });
  return rails_.get();
}

rail_set* connection_core::want_rails() noexcept {
  rail_set* const made =
      failover_ && failover_->has_other_cards() && is_open() ? make_rails() : nullptr;
  return made != nullptr && made->want() ? made : nullptr;
}

bool connection_core::has_rail_on(const join_route& route) const noexcept {
  return rails_ && rails_->has_rail_on(route);
}

result<void> connection_core::on_rail(handshake& talk, const join_route& route, rail_id id,
                                      const hello& client) {
  if (make_rails() == nullptr || !is_open()) return failure(errc::rejected);
  return rails_->on_rail(talk, route, id, client);
}

void connection_core::on_rail_frame(frame_header header, std::uint64_t number) noexcept {
  if (header.type == frame_type::rails_wanted) want_rails();
  if (header.type == frame_type::moved && rail_owner_ != nullptr)
    rail_owner_->on_peer_moved(number);
  if (header.type == frame_type::moved && make_rails() != nullptr) rails_->on_peer_moved(0, number);
  if (header.type != frame_type::fence) return;
  check_claim(failover_ && !is_rail_, "stopped a rail that it never had");
  if (make_rails() == nullptr) return fail(out_of_memory());
  rails_->on_fence(number, (header.flags & fence_on_purpose) != 0);
}

void connection_core::serve_as_rail(rail_events& owner) noexcept {
  rail_owner_ = &owner;
  watch_path();
}

std::vector<rail_stats> connection_core::list_rails() const {
  if (rails_) return rails_->list();
  const auto host_of = [](const std::string& address) {
    const auto parsed = parse_url(address);
    return parsed ? parsed->host : std::string();
  };
  const link_description& ends = loop_ != nullptr ? carrier().description() : description_;
  return {{ends.transport.device, host_of(ends.local_address), host_of(ends.peer_address),
           is_open() && path_is_up_}};
}

}  // namespace rdmio::detail
