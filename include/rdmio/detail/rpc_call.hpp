#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/rpc/payload.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

namespace rdmio::detail {

class rpc_connection;
class rpc_client;

/// Whether a part is on a GPU or in a dma-buf, and so cannot be a payload.
template <class Part>
bool on_device(const Part& part) noexcept {
  if constexpr (registered<Part>) return part_of(part).on_device;
  return false;
}

error unreadable_payload() noexcept;

/// A copy of a method's name, made without the heap.
class method_name {
 public:
  /// It stays empty if the name is too long.
  explicit method_name(std::string_view name) noexcept
      : size_(name.size() <= UINT8_MAX ? static_cast<std::uint8_t>(name.size()) : 0) {
    name.copy(text_.data(), size_);
  }
  method_name(const method_name& other) noexcept : method_name(other.text()) {}

  std::string_view text() const noexcept { return {text_.data(), size_}; }

 private:
  std::array<char, UINT8_MAX> text_;
  std::uint8_t size_;
};

/// One call, as the client sees it.
struct rpc_call : waiting_node<rpc::payload> {
  static constexpr std::uint32_t not_sent = ~std::uint32_t{0};
  /// Sends `header` and the parts, whose types only the derived class knows.
  using sender = task<result<>> (*)(rpc_call&, connection&, byte_view header);

  rpc_call(rpc_client* owner, std::string_view name, sender how) noexcept
      : client(owner), method(name), send(how) {}
  rpc_call(rpc_call&&) noexcept = default;

  scheduler* home() const noexcept;
  void cancel(errc why) noexcept {
    if (waiting && client != nullptr) [[unlikely]]
      withdraw(why);
  }

  /// Returns whether the call has finished.
  bool submit(const start_context& context) noexcept;
  /// The same as `refuse`, for a call that is sure not to have run.
  bool refuse_unsent(const error& cause) noexcept;
  void withdraw(error cause) noexcept;
  void expire() noexcept { cancel(errc::timed_out); }
  void drop_with_write() noexcept;
  void sent() noexcept;
  /// Gives it its failure. It completes once `sending` has ended.
  void settle(error cause) noexcept;

  /// Null once the outcome is known. The call may then still wait for `sending` to end.
  rpc_client* client;
  /// The connection that it has been sent on, until that has answered or handed it back.
  rpc_connection* sent_on = nullptr;
  method_name method;
  /// Null if this only waits for a connection.
  sender send;
  std::span<const byte_view> parts;
  std::size_t size = 0;
  std::uint32_t id = not_sent;
  bool is_independent = false;
  /// Whether its send has failed without any of it arriving.
  bool undelivered = false;
  /// How often it has been handed back.
  std::uint8_t moves = 0;
  /// The number of the only connection that it may use, or 0.
  std::uint64_t pinned_to = 0;
  scheduler* started_on = nullptr;
  duration limit = duration::max();
  time_point deadline = time_point::max();
  timer alarm;
  /// Names its request. It is listed while the call waits for its turn behind a write.
  request_tie tie;
  /// Only for a call that is large, or had to queue on the connection.
  std::optional<task<result<>>> sending;
};

/// What users can do with every call. The destructor of `Derived` must call `abandon`, while its
/// parts still exist.
template <class Derived>
class callable : public awaitable<Derived, rpc_call> {
 public:
  using awaitable<Derived, rpc_call>::awaitable;

  /// As for any operation, but the handler learns the deadline too.
  [[nodiscard]] Derived timeout(any_duration allowed) && {
    this->limit = std::min(this->limit, allowed.value);
    return std::move(static_cast<Derived&>(*this));
  }

  /// It need not wait for earlier calls or writes, so its handler may start before theirs.
  [[nodiscard]] Derived independent() && {
    this->is_independent = true;
    return std::move(static_cast<Derived&>(*this));
  }

  /// It runs only on the connection with this `client::connection_number()`, and else fails without
  /// having run. It is for a call that relies on a window, a write or the server's state.
  [[nodiscard]] Derived only_on(std::uint64_t connection_number) && {
    this->pinned_to = connection_number != 0 ? connection_number : ~std::uint64_t{0};
    return std::move(static_cast<Derived&>(*this));
  }

 protected:
  void abandon() noexcept {
    this->cancel(errc::cancelled);
    this->sending.reset();
  }

  template <class Send>
  task<result<>> in_its_order(Send work) const {
    return this->is_independent ? as_task(std::move(work).independent()) : as_task(std::move(work));
  }
};

template <class... Parts>
class [[nodiscard]] call_operation : public callable<call_operation<Parts...>> {
 public:
  call_operation(rpc_client* owner, std::string_view name, Parts... held)
      : callable<call_operation>(owner, name, &send_parts), held_(std::move(held)...) {}
  call_operation(call_operation&&) noexcept = default;
  ~call_operation() { this->abandon(); }

  bool start(const start_context& context) {
    if (std::apply([](const Parts&... part) { return (on_device(part) || ...); }, held_))
      return this->refuse_unsent(unreadable_payload());
    // Only now, because moving a short string moves its bytes.
    views_ = std::apply([](const Parts&... part) { return views{view_of(part)...}; }, held_);
    this->parts = views_;
    for (const byte_view part : views_) this->size += part.size();
    return this->submit(context);
  }

  result<rpc::payload> finish() noexcept {
    std::apply([](Parts&... part) { (let_go(part), ...); }, held_);
    return std::move(this->outcome);
  }

 private:
  using views = std::array<byte_view, sizeof...(Parts)>;

  static task<result<>> send_parts(rpc_call& call, connection& to, byte_view header) {
    const auto& self = static_cast<call_operation&>(call);
    return self.in_its_order(
        std::apply([&](const Parts&... part) { return to.send(header, part...); }, self.held_));
  }

  std::tuple<Parts...> held_;
  views views_;
};

/// A call of as many borrowed parts as a list holds.
class [[nodiscard]] list_call_operation : public callable<list_call_operation> {
 public:
  template <view_list List>
  list_call_operation(rpc_client* owner, std::string_view name, List&& list) noexcept
      : callable(owner, name, &send_parts) {
    try {
      for (auto&& part : list) views_.push_back(held_.emplace_back(memory_view(part)).bytes());
    } catch (const std::bad_alloc&) {
      refuse_unsent(out_of_memory());
    }
  }
  list_call_operation(list_call_operation&&) noexcept = default;
  ~list_call_operation() { abandon(); }

  bool start(const start_context& context) noexcept;
  result<rpc::payload> finish() noexcept {
    held_.clear();
    return std::move(outcome);
  }

 private:
  static task<result<>> send_parts(rpc_call& call, connection& to, byte_view header);

  std::vector<held_view> held_;
  std::vector<byte_view> views_;
};

}  // namespace rdmio::detail
