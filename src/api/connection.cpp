#include <rdmio/connection.hpp>

#include "base/failure.hpp"
#include "connection/connection_core.hpp"

namespace rdmio {
connection::connection() noexcept = default;
connection::connection(std::unique_ptr<detail::connection_core> core) noexcept
    : core_(std::move(core)), sending_(&core_->output()), receiving_(&core_->input()) {}
connection::connection(connection&& other) noexcept { *this = std::move(other); }

connection& connection::operator=(connection&& other) noexcept {
  if (this == &other) return *this;
  sending_ = std::exchange(other.sending_, &detail::send_lane::none);
  receiving_ = std::exchange(other.receiving_, &detail::receive_lane::none);
  drop_core();
  core_ = std::move(other.core_);
  return *this;
}

connection::~connection() { drop_core(); }

void connection::drop_core() noexcept {
  // Ending it in a forked child would end it for the parent.
  if (core_ && core_->inherited()) static_cast<void>(core_.release());
  core_.reset();
}

result<void> connection::send_copy(std::span<const std::byte> bytes) noexcept {
  if (sending_->make_room_for(bytes.size()) && sending_->send_at_once(bytes)) return {};
  return core_ ? core_->send_copy(bytes) : detail::failure(errc::closed);
}

result<buffer> connection::allocate(std::size_t size) noexcept {
  return core_ ? core_->allocate(size, detail::contents::zeros) : detail::failure(errc::closed);
}

result<buffer> connection::allocate_for_overwrite(std::size_t size) noexcept {
  return core_ ? core_->allocate(size, detail::contents::anything) : detail::failure(errc::closed);
}

void connection::abort() noexcept {
  if (core_ && !core_->inherited()) core_->abort();
}

bool connection::is_open() const noexcept { return core_ && core_->is_open(); }
std::size_t connection::queued_bytes() const noexcept {
  return core_ ? core_->output().queued_bytes() : 0;
}
std::size_t connection::max_message_size() const noexcept {
  return core_ ? core_->output().max_message_size() : 0;
}
std::string_view connection::greeting() const noexcept {
  return core_ ? core_->greeting() : std::string_view();
}
std::string_view connection::peer_identity() const noexcept {
  return core_ ? core_->peer_identity() : std::string_view();
}
std::string connection::local_address() const {
  return core_ ? core_->description().local_address : std::string();
}
std::string connection::peer_address() const {
  return core_ ? core_->description().peer_address : std::string();
}
transport_info connection::transport() const {
  return core_ ? core_->description().transport : transport_info();
}
std::vector<rail_stats> connection::rails() const {
  return core_ ? core_->list_rails() : std::vector<rail_stats>();
}
connection_stats connection::stats() const noexcept {
  return core_ ? core_->stats() : connection_stats();
}

}  // namespace rdmio
