#pragma once

#include <rdmio/detail/payload.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>
#include <rdmio/operation.hpp>

#include <array>
#include <cstdint>
#include <tuple>

namespace rdmio::detail {

class connection_core;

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

  request(connection_core* target, kind job) noexcept : what(job), connection(target) {}
  request(request&&) noexcept = default;
  ~request() {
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
  bool submit_bytes(std::span<const byte_view> views, errc stop);
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  kind what;
  connection_core* connection;
  std::span<const byte_view> parts;
  /// One for each part, or none if no part is registered.
  std::span<region* const> homes;
  /// For a send its size; for a flush that has left, the number of the answer that it waits for.
  std::uint64_t number = 0;
};

/// Whether a part is sure to be copied, and so may take the fast path. A dma-buf has no bytes.
template <class Part>
bool is_plainly_copied(byte_view bytes) noexcept {
  return !registered<Part> || bytes.size() - 1 < least_zero_copy - 1;
}

/// The fast path: sends `bytes` as one message if that takes no waiting.
bool send_at_once(connection_core* connection, byte_view bytes) noexcept;

class [[nodiscard]] control_operation : public awaitable<control_operation, request> {
 public:
  using awaitable::awaitable;

  bool start(const start_context& context) { return submit(context.stop); }
};

template <class... Parts>
class [[nodiscard]] send_operation : public awaitable<send_operation<Parts...>, request> {
 public:
  send_operation(connection_core* target, request::kind job, Parts... held)
      : awaitable<send_operation, request>(target, job), held_(std::move(held)...) {}

  bool start(const start_context& context) {
    if constexpr (sizeof...(Parts) == 1) {
      const byte_view bytes = view_of(std::get<0>(held_));
      if (!context.stopped() && is_plainly_copied<Parts...>(bytes) &&
          send_at_once(this->connection, bytes)) [[likely]]
        return true;
    }
    // Only now, because moving a short string moves its bytes.
    views_ = std::apply([](const Parts&... part) { return views{view_of(part)...}; }, held_);
    if constexpr (any_registered) {
      homes_ =
          std::apply([](const Parts&... part) { return regions{region_behind(part)...}; }, held_);
      this->homes = homes_;
    }
    return this->submit_bytes(views_, context.stop);
  }

 private:
  static constexpr bool any_registered = (registered<Parts> || ...);
  using views = std::array<byte_view, sizeof...(Parts)>;
  using regions = std::array<region*, any_registered ? sizeof...(Parts) : 0>;

  std::tuple<Parts...> held_;
  views views_;
  [[no_unique_address]] regions homes_;
};

/// A send of as many borrowed parts as a span holds.
class [[nodiscard]] gather_operation : public awaitable<gather_operation, request> {
 public:
  gather_operation(connection_core* target, kind job, std::span<const byte_view> views) noexcept
      : awaitable(target, job) {
    parts = views;
  }

  bool start(const start_context& context) { return submit_bytes(parts, context.stop); }
};

/// A pending receive. It yields a `message`, or says how many bytes it put into `into`.
struct receive_request : waiting_node<message> {
  enum class kind : std::uint8_t { message, message_into, some_bytes, all_bytes };

  receive_request(connection_core* target, kind job, std::span<std::byte> destination = {}) noexcept
      : what(job), connection(target), into(destination) {}
  receive_request(connection_core* target, const memory_part& destination) noexcept
      : what(kind::message_into),
        unusable(destination.on_device || (!destination.writable && destination.size > 0)),
        connection(target),
        into(destination.data, destination.size),
        home_region(destination.home) {}
  receive_request(receive_request&&) noexcept = default;
  ~receive_request() {
    if (waiting) [[unlikely]]
      abandon();
  }

  scheduler* home() const noexcept { return home_of(connection); }
  bool start(const start_context& context) {
    return context.stopped() ? refuse(context.stop) : submit();
  }
  void cancel(errc why) noexcept {
    if (waiting) [[unlikely]]
      withdraw(why);
  }

  bool submit();
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  kind what;
  /// Whether `into` is memory that the processor may not write.
  bool unusable = false;
  /// Whether it has been cancelled, and could not stop.
  bool hurried = false;
  connection_core* connection;
  std::span<std::byte> into;
  region* home_region = nullptr;
  std::size_t filled = 0;
};

class [[nodiscard]] receive_operation : public awaitable<receive_operation, receive_request> {
 public:
  using awaitable::awaitable;
};

class [[nodiscard]] read_operation : public awaitable<read_operation, receive_request> {
 public:
  using awaitable::awaitable;
  using result_type = result<std::size_t>;

  result_type finish() noexcept {
    if (!outcome) return std::unexpected(std::move(outcome.error()));
    return filled;
  }
};

}  // namespace rdmio::detail
