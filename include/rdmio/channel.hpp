#pragma once

#include <rdmio/detail/shared_wait.hpp>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <stdexcept>
#include <utility>

namespace rdmio {
namespace detail {

template <class T>
struct channel_node {
  T value;
  std::uint64_t number = 0;
};

/// Values travel in nodes of a list, so that no user's code runs under the lock, and putting one
/// back cannot fail.
template <class T>
using channel_nodes = std::list<channel_node<T>>;

template <class T>
struct channel_state : wait_lines {
  static constexpr int senders = 0;
  static constexpr int receivers = 1;

  explicit channel_state(std::size_t most) noexcept : capacity(most) {}

  // These run under the lock. Each returns zero, or why it has not moved the value.
  errc put(channel_nodes<T>& one) noexcept {
    if (closed || values.size() >= capacity) return closed ? errc::closed : errc::would_block;
    one.front().number = sent++;
    values.splice(values.end(), one);
    return {};
  }
  errc get(channel_nodes<T>& one) noexcept {
    if (values.empty()) return closed ? errc::end_of_stream : errc::would_block;
    one.splice(one.end(), values, values.begin());
    return {};
  }

  const std::size_t capacity;
  channel_nodes<T> values;
  std::uint64_t sent = 0;
  bool closed = false;
};

template <class T, bool Sends>
class [[nodiscard]] channel_wait final : public awaitable<channel_wait<T, Sends>, shared_wait> {
  using state_type = channel_state<T>;

 public:
  using result_type = result<std::conditional_t<Sends, void, T>>;

  channel_wait(std::shared_ptr<state_type> state, channel_nodes<T> value) noexcept
      : awaitable<channel_wait, shared_wait>(std::move(state),
                                             Sends ? state_type::senders : state_type::receivers),
        value_(std::move(value)) {}
  channel_wait(channel_wait&&) noexcept = default;
  ~channel_wait() override { this->leave(); }

  static bool gives_back() noexcept { return !Sends; }

  result_type finish() {
    if (!this->take()) return std::unexpected(*this->failure_);
    if constexpr (Sends) {
      return {};
    } else {
      return result_type(std::in_place, std::move(value_.front().value));
    }
  }

 private:
  state_type& state() const noexcept { return static_cast<state_type&>(*this->state_); }

  bool attempt() noexcept override {
    const errc refusal = Sends ? state().put(value_) : state().get(value_);
    if (refusal != errc{} && refusal != errc::would_block) this->failure_ = refusal;
    return refusal != errc::would_block;
  }

  void give_back() noexcept override {
    state().values.merge(
        value_, [](const auto& one, const auto& other) { return one.number < other.number; });
  }

  channel_nodes<T> value_;
};

}  // namespace detail

/// A bounded queue between tasks on any loops, and plain threads. Each value goes to one receiver,
/// in order. Any thread may use it, and its copies are the same channel.
template <class T>
class channel {
  using state = detail::channel_state<T>;

 public:
  /// Throws `std::invalid_argument` if `capacity` is 0.
  explicit channel(std::size_t capacity) : state_(std::make_shared<state>(capacity)) {
    if (capacity == 0)
      throw std::invalid_argument("rdmio: a channel's capacity must be at least 1");
  }
  // No moves, which would leave a handle without a channel.
  channel(const channel&) = default;
  channel& operator=(const channel&) = default;

  /// Waits for room. Yields `result<void>`; if that is an error, nobody gets the value.
  detail::channel_wait<T, true> send(T value) const {
    detail::channel_nodes<T> one;
    one.emplace_back(std::move(value));
    return {state_, std::move(one)};
  }

  /// Yields `result<T>`, and `errc::end_of_stream` once the channel is closed and empty. A receive
  /// that is cancelled or destroyed loses no value.
  detail::channel_wait<T, false> receive() const noexcept { return {state_, {}}; }

  /// These two fail with `errc::would_block` rather than wait. A value that is refused stays yours.
  [[nodiscard]] result<void> try_send(T&& value) const {
    detail::channel_nodes<T> one;
    one.emplace_back(std::move(value));
    const auto shared = state_;
    const errc refusal = shared->update([&] { return shared->put(one); });
    if (refusal == errc{}) return {};
    value = std::move(one.front().value);
    return std::unexpected(refusal);
  }
  [[nodiscard]] result<void> try_send(const T& value) const { return try_send(T(value)); }
  [[nodiscard]] result<T> try_receive() const {
    detail::channel_nodes<T> one;
    const auto shared = state_;
    const errc refusal = shared->update([&] { return shared->get(one); });
    if (refusal != errc{}) return std::unexpected(refusal);
    return result<T>(std::in_place, std::move(one.front().value));
  }

  /// Fails waiting and later sends with `errc::closed`. What is queued can still be received.
  void close() const noexcept {
    // A waiter on another thread may destroy this handle as soon as it is woken.
    const auto shared = state_;
    shared->update([&] { shared->closed = true; });
  }

  std::size_t size() const noexcept {
    return state_->update([this] { return state_->values.size(); });
  }

 private:
  std::shared_ptr<state> state_;
};

}  // namespace rdmio
