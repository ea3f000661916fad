#pragma once

#include <rdmio/detail/lanes.hpp>
#include <rdmio/detail/payload.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>
#include <rdmio/operation.hpp>

#include <array>
#include <cstdint>
#include <tuple>

// A small message's operation lives for a few dozen instructions, so what only a wait needs is left
// unset until then. That is what the unions are for.

namespace rdmio::detail {

scheduler* home_of(const connection_core* connection) noexcept;

/// A request to a connection that yields nothing but success or failure.
struct request : waiting_node<void> {
  enum class kind : std::uint8_t {
    message,
    copied_message,
    stream_bytes,
    flush,
    shutdown,
    writable,
    close,
    closed,
    barrier
  };

  /// For a send, which `submit_bytes` fills in.
  explicit request(kind job) noexcept : what(job) {}
  request(connection_core* target, kind job) noexcept
      : what(job), connection(target), parts(), homes(), number(0) {}
  request(request&&) noexcept = default;
  RDMIO_INLINE ~request() {
    if (waiting) [[unlikely]]
      abandon();
  }

  scheduler* home() const noexcept { return home_of(connection); }
  void cancel(errc why) noexcept {
    if (waiting) [[unlikely]]
      withdraw(why);
  }

  /// The two that return bool return whether the request has finished.
  bool submit(errc stop);
  bool submit_bytes(send_lane& lane, std::span<const byte_view> views,
                    std::span<region* const> regions, errc stop);
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  kind what;
  connection_core* connection;
  union {
    std::span<const byte_view> parts;
  };
  union {
    /// One for each part, or none if no part is registered.
    std::span<region* const> homes;
  };
  /// For a send its size; for a flush that has left, the number of the answer that it waits for.
  std::uint64_t number;
};

/// Whether a part is sure to be copied, and so may take the fast path. A dma-buf has no bytes.
template <class Part>
bool is_plainly_copied(byte_view bytes) noexcept {
  return !registered<Part> || bytes.size() - 1 < least_zero_copy - 1;
}

class [[nodiscard]] control_operation : public awaitable<control_operation, request> {
 public:
  using awaitable::awaitable;

  bool start(const start_context& context) { return submit(context.stop); }
};

template <class... Parts>
class [[nodiscard]] send_operation : public awaitable<send_operation<Parts...>, request> {
 public:
  send_operation(send_lane& lane, request::kind job, Parts... held)
      : awaitable<send_operation, request>(job), lane_(&lane), held_(std::move(held)...) {}
  send_operation(send_operation&& other) noexcept(
      std::is_nothrow_move_constructible_v<std::tuple<Parts...>>)
      : awaitable<send_operation, request>(other.what),
        lane_(other.lane_),
        held_(std::move(other.held_)) {}

  scheduler* home() const noexcept { return home_of(lane_->owner()); }

  RDMIO_INLINE bool start(const start_context& context) {
    if (!context.stopped() && send_at_once(std::index_sequence_for<Parts...>())) [[likely]]
      return true;
    return start_slowly(context.stop);
  }

  RDMIO_INLINE result<void> finish() noexcept {
    if (this->outcome) [[likely]]
      return {};
    return std::move(this->outcome);
  }

 private:
  static constexpr bool any_registered = (registered<Parts> || ...);
  using views = std::array<byte_view, sizeof...(Parts)>;
  using regions = std::array<region*, any_registered ? sizeof...(Parts) : 0>;

  template <std::size_t... Index>
  RDMIO_INLINE bool send_at_once(std::index_sequence<Index...> /*all*/) noexcept {
    return (is_plainly_copied<Parts>(view_of(std::get<Index>(held_))) && ...) &&
           lane_->send_at_once(view_of(std::get<Index>(held_))...);
  }

  [[gnu::noinline]] bool start_slowly(errc stop) {
    // Only now, because moving a short string moves its bytes.
    std::construct_at(
        &views_, std::apply([](const Parts&... part) { return views{view_of(part)...}; }, held_));
    if constexpr (any_registered) {
      homes_ =
          std::apply([](const Parts&... part) { return regions{region_behind(part)...}; }, held_);
    }
    return this->submit_bytes(*lane_, views_, homes_, stop);
  }

  send_lane* lane_;
  std::tuple<Parts...> held_;
  union {
    views views_;
  };
  [[no_unique_address]] regions homes_;
};

/// A send of as many borrowed parts as a span holds.
class [[nodiscard]] gather_operation : public awaitable<gather_operation, request> {
 public:
  gather_operation(send_lane& lane, kind job, std::span<const byte_view> views) noexcept
      : awaitable(lane.owner(), job), lane_(&lane) {
    parts = views;
  }

  bool start(const start_context& context) { return submit_bytes(*lane_, parts, {}, context.stop); }

 private:
  send_lane* lane_;
};

/// A pending receive. It yields a `message`, or says how many bytes it put into `into`.
struct receive_request : waiting_node<message> {
  enum class kind : std::uint8_t { message, message_into, some_bytes, all_bytes };

  explicit receive_request(receive_lane& source) noexcept : what(kind::message), lane(&source) {}
  receive_request(receive_lane& source, kind job, std::span<std::byte> destination) noexcept
      : what(job), lane(&source), into(destination), home_region(nullptr), filled(0) {}
  receive_request(receive_lane& source, const memory_part& destination) noexcept
      : what(kind::message_into),
        unusable(destination.on_device || (!destination.writable && destination.size > 0)),
        lane(&source),
        into(destination.data, destination.size),
        home_region(destination.home),
        filled(0) {}
  receive_request(receive_request&&) noexcept = default;
  RDMIO_INLINE ~receive_request() {
    if (waiting) [[unlikely]]
      abandon();
  }

  scheduler* home() const noexcept { return home_of(lane->owner()); }
  void cancel(errc why) noexcept {
    if (waiting) [[unlikely]]
      withdraw(why);
  }

  bool submit(errc stop);
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  kind what;
  /// Whether `into` is memory that the processor may not write.
  bool unusable = false;
  /// Whether it has been cancelled, and could not stop.
  bool hurried = false;
  receive_lane* lane;
  // Not set for `kind::message`.
  union {
    std::span<std::byte> into;
  };
  region* home_region;
  std::size_t filled;
};

class [[nodiscard]] receive_operation : public awaitable<receive_operation, receive_request> {
 public:
  explicit receive_operation(receive_lane& source) noexcept : awaitable(source) {}
  receive_operation(receive_operation&& other) noexcept : awaitable(*other.lane) {}

  RDMIO_INLINE bool start(const start_context& context) {
    if (!context.stopped()) [[likely]] {
      if (lane->has_message()) {
        lane->hand_over(*outcome);
        return true;
      }
      if (lane->is_plain()) [[likely]]
        return wait_on(lane->waiting_line(false), *this);
    }
    return submit(context.stop);
  }

  RDMIO_INLINE result<message> finish() noexcept {
    if (outcome) [[likely]]
      return result<message>(std::in_place, taken_from{*outcome});
    return std::move(outcome);
  }
};

class [[nodiscard]] read_operation : public awaitable<read_operation, receive_request> {
 public:
  using awaitable::awaitable;
  using result_type = result<std::size_t>;

  RDMIO_INLINE bool start(const start_context& context) {
    if (!context.stopped() && what == kind::message_into && !unusable) [[likely]] {
      if (lane->has_message()) {
        if (lane->copy_at_once(*this)) [[likely]]
          return true;
      } else if (lane->is_plain()) [[likely]] {
        return wait_on(lane->waiting_line(true), *this);
      }
    }
    return submit(context.stop);
  }

  result_type finish() noexcept {
    if (!outcome) [[unlikely]]
      return std::unexpected(std::move(outcome.error()));
    return filled;
  }
};

}  // namespace rdmio::detail
