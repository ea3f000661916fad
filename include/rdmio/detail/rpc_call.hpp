#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/rpc/payload.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace rdmio::detail {

class rpc_client;

/// Whether a part is in a dma-buf, and so cannot be a payload.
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
  /// The same as `refuse`, in words that `may_have_run` knows.
  bool refuse_unsent(const error& cause) noexcept;
  void withdraw(error cause) noexcept;
  void expire() noexcept { cancel(errc::timed_out); }
  void drop_with_write() noexcept;
  void sent() noexcept;

  /// Null once the outcome is known. The call may then still wait for `sending` to end.
  rpc_client* client;
  method_name method;
  /// Null if this only waits for a connection.
  sender send;
  std::span<const byte_view> parts;
  std::size_t size = 0;
  std::uint32_t id = not_sent;
  bool is_independent = false;
  scheduler* started_on = nullptr;
  duration limit = duration::max();
  time_point deadline = time_point::max();
  timer alarm;
  /// Names its request. It is listed while the call waits for its turn behind a write.
  request_tie tie;
  /// Only for a call that is large, or had to queue on the connection.
  std::optional<task<result<>>> sending;
};

template <class... Parts>
class [[nodiscard]] call_operation : public awaitable<call_operation<Parts...>, rpc_call> {
 public:
  call_operation(rpc_client* owner, std::string_view name, Parts... held)
      : awaitable<call_operation, rpc_call>(owner, name, &send_parts), held_(std::move(held)...) {}
  call_operation(call_operation&&) noexcept = default;
  ~call_operation() {
    this->cancel(errc::cancelled);
    this->sending.reset();
  }

  /// As for any operation, but the handler learns the deadline too.
  [[nodiscard]] call_operation timeout(any_duration allowed) && {
    this->limit = std::min(this->limit, allowed.value);
    return std::move(*this);
  }

  /// It need not wait for earlier calls or writes, so its handler may start before theirs.
  [[nodiscard]] call_operation independent() && {
    this->is_independent = true;
    return std::move(*this);
  }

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
    auto work = std::apply([&](const Parts&... part) { return to.send(header, part...); },
                           static_cast<call_operation&>(call).held_);
    return call.is_independent ? as_task(std::move(work).independent()) : as_task(std::move(work));
  }

  std::tuple<Parts...> held_;
  views views_;
};

}  // namespace rdmio::detail
