// What <rdmio/window.hpp> and the one-sided operations declare.

#include <rdmio/window.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/connection_core.hpp"
#include "connection/rma/one_sided.hpp"
#include "connection/rma/user_transfer.hpp"

namespace rdmio {
namespace detail {
namespace {

constexpr std::string_view window_magic = "RW";
constexpr std::uint8_t window_version = 1;

/// Has `submit` start the request, unless the connection cannot. Returns whether it has finished.
template <class Request, class Submit>
bool start_one_sided(Request& added, const start_context& context, Submit submit) noexcept {
  if (context.stopped()) return added.refuse(context.stop);
  if (added.connection == nullptr) return added.refuse(errc::closed);
  if (auto cause = added.connection->one_sided_refusal()) return added.refuse(std::move(*cause));
  const auto begun = or_out_of_memory([&] { return submit(*added.connection); });
  if (!begun) added.refuse(begun.error());
  if (added.waiting) return false;
  if (!added.outcome) ++added.connection->counters().errors;
  added.unlink();
  return true;
}

}  // namespace

void transfer_request::copy_ranges() noexcept {
  if (!had_memory([this] { ranges.assign(order.batch.begin(), order.batch.end()); }))
    refuse(out_of_memory());
}

bool transfer_request::submit(const start_context& context) noexcept {
  return start_one_sided(*this, context, [&](connection_core& core) {
    return user_transfer::submit(core.transfers(), *this, context.from.request);
  });
}

void transfer_request::cancel(errc why) noexcept {
  if (waiting && job != nullptr) job->withdraw(why);
}

void transfer_request::abandon() noexcept {
  cancel(errc::cancelled);
  if (waiting && job != nullptr) connection->stop_transfers();
  if (waiting) finish_copies(*connection->loop());
}

void transfer_request::send_notice() const noexcept {
  connection->started_transfers().requests.send_notice(*job);
}

bool expose_request::start(const start_context& context) noexcept {
  return start_one_sided(*this, context, [this](connection_core& core) {
    return core.transfers().ours.submit(*this);
  });
}

void expose_request::cancel(errc why) noexcept {
  if (waiting) connection->started_transfers().ours.withdraw(*this, why);
}

void expose_request::abandon() noexcept {
  cancel(errc::cancelled);
  if (waiting) connection->stop_transfers();
}

scheduler* revoke_request::home() const noexcept {
  return window != nullptr ? window->home : nullptr;
}

bool revoke_request::start(const start_context& context) noexcept {
  if (window == nullptr || window->table == nullptr) return true;
  if (context.stopped()) {
    window->table->cut(*window);
    return true;
  }
  window->table->revoke(*window);
  return wait_on(window->revokers, *this);
}

void revoke_request::cancel(errc /*why*/) noexcept {
  if (waiting) window->table->cut(*window);
}

remote_window window_access::name(std::uint64_t id, std::uint64_t offset, std::uint64_t size,
                                  rights allowed, bool at_owner) noexcept {
  remote_window named;
  named.id_ = id;
  named.offset_ = offset;
  named.size_ = size;
  named.rights_ = allowed;
  named.at_owner_ = at_owner;
  return named;
}

}  // namespace detail

std::array<std::byte, remote_window::encoded_size> remote_window::encode() const noexcept {
  using namespace detail;
  std::array<std::byte, encoded_size> bytes{};
  copy_bytes(bytes.data(), view_of(window_magic));
  store(&bytes[2], window_version);
  store(&bytes[3], static_cast<std::uint8_t>(rights_));
  store(&bytes[8], id_);
  store(&bytes[16], offset_);
  store(&bytes[24], size_);
  return bytes;
}

result<remote_window> remote_window::decode(std::span<const std::byte> bytes) noexcept try {
  using namespace detail;
  const auto refuse = [](const std::string& why) {
    return failure(errc::invalid_argument, "cannot decode a remote_window: " + why);
  };
  if (bytes.size() < encoded_size)
    return refuse("it takes " + format_size(encoded_size) + ", not " + format_size(bytes.size()));
  if (as_text(bytes.first(2)) != window_magic) return refuse("these bytes are something else");
  if (const auto format = load<std::uint8_t>(&bytes[2]); format != window_version)
    return refuse("its format is version " + std::to_string(format) + " (update rdmio)");
  const remote_window named =
      window_access::name(load<std::uint64_t>(&bytes[8]), load<std::uint64_t>(&bytes[16]),
                          load<std::uint64_t>(&bytes[24]), static_cast<rdmio::rights>(bytes[3]));
  if (!grants(all_rights, named.rights_) || !fits_within(named.offset_, named.size_, UINT64_MAX))
    return refuse("its rights or its range are impossible");
  return named;
} catch (const std::bad_alloc&) {
  return detail::failure(errc::invalid_argument);
}

result<remote_window> remote_window::subwindow(std::uint64_t offset,
                                               std::uint64_t size) const noexcept {
  using namespace detail;
  if (at_owner_) {
    return failure(errc::invalid_argument,
                   "a subwindow would not limit the peer, which reaches all of the window (expose "
                   "a view of just those bytes)");
  }
  if (fits_within(offset, size, size_))
    return window_access::name(id_, offset_ + offset, size, rights_);
  return failure(worded(errc::invalid_argument, [&] {
    return "a subwindow of " + format_size(size) + " at offset " + std::to_string(offset) +
           " is outside the window of " + format_size(size_);
  }));
}

window::window() noexcept = default;
window::window(window&& other) noexcept = default;

window& window::operator=(window&& other) noexcept {
  window taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

window::~window() {
  // Cutting it in a forked child would write to the parent's connection.
  if (is_open() && detail::core_of(*state_->home).inherited()) static_cast<void>(state_.release());
}

remote_window window::remote() const noexcept {
  if (!state_) return {};
  return detail::window_access::name(state_->id, 0, state_->bytes.size, state_->allowed, true);
}

std::span<std::byte> window::bytes() const noexcept {
  if (!state_ || state_->own_pages.bytes().empty()) return {};
  return {state_->bytes.data, state_->bytes.size};
}

bool window::is_open() const noexcept { return state_ && state_->table != nullptr; }

}  // namespace rdmio
