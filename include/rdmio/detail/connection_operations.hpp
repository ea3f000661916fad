#pragma once

#include <rdmio/detail/lanes.hpp>
#include <rdmio/detail/payload.hpp>
#include <rdmio/gpu.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>
#include <rdmio/operation.hpp>
#include <rdmio/transfer.hpp>

#include <array>
#include <cstdint>
#include <tuple>
#include <variant>
#include <vector>

// A small message's operation lives for a few dozen instructions, so what only a wait needs is left
// unset until then. That is what the unions are for.

namespace rdmio::detail {

scheduler* home_of(const connection_core* connection) noexcept;

/// A request to a connection that yields nothing but success or failure.
struct request : waiting_node<void> {
  enum class kind : std::uint8_t {
    message,
    independent_message,
    /// That of a `write_then_send`, before and after it has left.
    notice,
    sent_notice,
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
      : what(job), connection(target), parts(), homes(), number(0), starter() {}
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

  /// These three return whether the request has finished.
  bool submit(errc stop) noexcept;
  bool submit_bytes(send_lane& lane, std::span<const byte_view> views,
                    std::span<region* const> regions, const start_context& context) noexcept;
  /// Starts nothing, but fails a send that its connection would refuse. `starter` must be set.
  bool refuse_early(send_lane& lane, std::span<const byte_view> views,
                    std::span<region* const> regions) noexcept;
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  kind what;
  /// Whether any of its parts is.
  bool on_gpu = false;
  /// With it, one store sets these and `waiting`.
  std::uint8_t filler = 0;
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
  /// Set only for a send that has to wait.
  request_id starter;
};

/// Whether a part is sure to be copied, and so may take the fast path. One on a device has no
/// bytes.
template <class Part>
bool is_plainly_copied(byte_view bytes) noexcept {
  return !registered<Part> || bytes.size() - 1 < least_zero_copy - 1;
}

class [[nodiscard]] control_operation : public awaitable<control_operation, request> {
 public:
  using awaitable::awaitable;

  bool start(const start_context& context) { return submit(context.stop); }
};

/// So that the shortcut of a plain send need not ask what kind it is.
template <class Send>
struct [[nodiscard]] without_shortcut : Send {
  explicit without_shortcut(Send&& plain) : Send(std::move(plain)) {}
  static bool await_ready() noexcept { return false; }
};

/// What users can do with every send.
template <class Derived>
class sendable : public awaitable<Derived, request>, public gpu_ordered<Derived> {
 public:
  using awaitable<Derived, request>::awaitable;
  sendable(sendable&&) noexcept = default;
  RDMIO_INLINE ~sendable() = default;

  /// The message need not wait for what was started before it. It passes writes, and if it is small
  /// also larger messages.
  [[nodiscard]] auto independent() && {
    if (this->what == request::kind::message) this->what = request::kind::independent_message;
    return without_shortcut<Derived>(std::move(static_cast<Derived&>(*this)));
  }
};

template <class... Parts>
class [[nodiscard]] send_operation : public sendable<send_operation<Parts...>> {
 public:
  send_operation(send_lane& lane, request::kind job, Parts... held)
      : sendable<send_operation>(job), lane_(&lane), held_(std::move(held)...) {}
  send_operation(send_operation&& other) noexcept(
      std::is_nothrow_move_constructible_v<std::tuple<Parts...>>)
      : sendable<send_operation>(other.what), lane_(other.lane_), held_(std::move(other.held_)) {}
  RDMIO_INLINE ~send_operation() {
    // While the parts still exist.
    if constexpr (!std::is_trivially_destructible_v<std::tuple<Parts...>>) {
      if (this->waiting) [[unlikely]]
        this->abandon();
    }
  }

  scheduler* home() const noexcept { return home_of(lane_->owner()); }

  RDMIO_INLINE bool await_ready() noexcept {
    if (!send_at_once<budget::spent>(std::index_sequence_for<Parts...>())) return false;
    // So that `await_resume` need not look at the outcome.
    this->mark_spent();
    return true;
  }

  [[nodiscard]] RDMIO_INLINE result<void> await_resume() noexcept {
    result<void> sent = finish();
    this->mark_spent();
    return sent;
  }

  [[gnu::noinline]] bool start(const start_context& context) {
    if (!context.stopped() && this->what != request::kind::independent_message &&
        send_at_once<budget::free>(std::index_sequence_for<Parts...>()))
      return true;
    list_parts();
    return this->submit_bytes(*lane_, views_, homes_, context);
  }

  /// Whether it has failed, as `start` would have.
  bool is_refused(const start_context& context) {
    this->starter = context.from.request;
    list_parts();
    return this->refuse_early(*lane_, views_, homes_);
  }

  RDMIO_INLINE result<void> finish() noexcept {
    std::apply([](Parts&... part) { (let_go(part), ...); }, held_);
    if (this->outcome) [[likely]]
      return {};
    return std::move(this->outcome);
  }

 private:
  static constexpr bool any_registered = (registered<Parts> || ...);
  using views = std::array<byte_view, sizeof...(Parts)>;
  using regions = std::array<region*, any_registered ? sizeof...(Parts) : 0>;

  template <budget Budget, std::size_t... Index>
  RDMIO_INLINE bool send_at_once(std::index_sequence<Index...> /*all*/) noexcept {
    return (is_plainly_copied<Parts>(view_of(std::get<Index>(held_))) && ...) &&
           lane_->send_at_once<Budget>(view_of(std::get<Index>(held_))...);
  }

  /// Only at the start, because moving a short string moves its bytes.
  void list_parts() noexcept {
    std::construct_at(
        &views_, std::apply([](const Parts&... part) { return views{extent_of(part)...}; }, held_));
    if constexpr (any_registered) {
      homes_ =
          std::apply([](const Parts&... part) { return regions{region_behind(part)...}; }, held_);
    }
  }

  send_lane* lane_;
  union {
    views views_;
  };
  // Apart from the lane, or the compiler spends more on pairing their stores than that saves.
  std::tuple<Parts...> held_;
  [[no_unique_address]] regions homes_;
};

/// A send of as many borrowed parts as a list holds. `List` is a span, or a container that was
/// moved in.
template <class List>
class [[nodiscard]] gather_operation : public sendable<gather_operation<List>> {
 public:
  gather_operation(send_lane& lane, request::kind job, List views) noexcept
      : sendable<gather_operation>(lane.owner(), job), lane_(&lane), list_(std::move(views)) {}
  gather_operation(gather_operation&&) noexcept = default;
  ~gather_operation() {
    if (this->waiting) [[unlikely]]
      this->abandon();
  }

  bool start(const start_context& context) noexcept {
    return this->submit_bytes(*lane_, list_, {}, context);
  }

 private:
  send_lane* lane_;
  List list_;
};

using part_list = std::span<const byte_view>;

/// A list of parts that would be gone by the end of the statement.
template <class T>
concept temporary_list = !std::ranges::borrowed_range<T> && std::convertible_to<T&, part_list>;

/// The same for views, which know where they are registered.
class [[nodiscard]] view_list_operation : public sendable<view_list_operation> {
 public:
  view_list_operation(send_lane& lane, std::span<const memory_view> list) noexcept;
  view_list_operation(view_list_operation&&) noexcept = default;
  ~view_list_operation() {
    if (waiting) [[unlikely]]
      abandon();
  }

  bool start(const start_context& context) noexcept {
    return !outcome || submit_bytes(*lane_, views_, homes_, context);
  }

  result<void> finish() noexcept {
    shares_.clear();
    return std::move(outcome);
  }

 private:
  send_lane* lane_;
  std::vector<byte_view> views_;
  std::vector<region*> homes_;
  std::vector<block_share> shares_;
};

/// A receive. It yields a `message`, or says how many bytes it put into `into`.
///
/// It stays in its connection's line until its result has been taken, so that it can give its
/// message back if it is destroyed before then. `waiting` says whether it is in that line.
struct receive_request : list_hook<receive_lane>, waiting_node<message> {
  using line_hook = list_hook<receive_lane>;
  /// `impossible` is into memory that is read-only.
  enum class kind : std::uint8_t {
    message,
    message_into,
    some_bytes,
    all_bytes,
    into_device,
    impossible,
    nothing
  };

  explicit receive_request(receive_lane& source) noexcept
      : line_hook(line_hook::untracked()),
        waiting_node(unfilled()),
        what(kind::message),
        lane(&source) {}
  receive_request(receive_lane& source, kind job, std::span<std::byte> destination) noexcept
      : line_hook(line_hook::untracked()),
        waiting_node(unfilled()),
        what(job),
        lane(&source),
        into(destination),
        home_region(nullptr) {
    if (job != kind::message_into) filled = 0;
  }
  receive_request(receive_lane& source, const memory_part& destination) noexcept
      : line_hook(line_hook::untracked()),
        waiting_node(unfilled()),
        what(!destination.writable && destination.size > 0 ? kind::impossible
             : destination.on_device                       ? kind::into_device
                                                           : kind::message_into),
        lane(&source),
        into(destination.data, destination.size),
        home_region(destination.home),
        runs(nullptr) {}
  receive_request(receive_request&& other) noexcept
      : line_hook(line_hook::untracked()),
        waiting_node(unfilled()),
        what(other.what),
        lane(other.lane) {
    if (what == kind::message) return;
    std::construct_at(&into, other.into);
    home_region = other.home_region;
    runs = nullptr;
    filled = 0;
  }
  RDMIO_INLINE ~receive_request() {
    if (waiting) [[unlikely]]
      abandon();
    line_hook::mark_unlinked();
  }

  scheduler* home() const noexcept { return home_of(lane->owner()); }
  void cancel(errc why) noexcept {
    if (waiting && !served()) [[unlikely]]
      withdraw(why);
  }

  bool submit(errc stop) noexcept;
  void withdraw(errc why) noexcept;
  void abandon() noexcept;

  RDMIO_INLINE void join(receive_line& line) noexcept {
    waiting = true;
    line.push_back(*this);
  }
  void leave_line() noexcept {
    if (std::exchange(waiting, false)) line_hook::cut_out();
    line_hook::loop_back();
  }
  /// The same for one that has been served, and whose result is being taken.
  RDMIO_INLINE void leave_for_good() noexcept {
    line_hook::cut_out();
    waiting = false;
  }

  /// Whether it has its result. False in an await that finds its message at hand.
  bool served() const noexcept { return wants == kind::nothing; }
  void mark_served() noexcept { wants = kind::nothing; }

  kind what;
  /// `what`, until it is served.
  kind wants = what;
  /// With it, one store sets these three and `waiting`.
  std::uint8_t filler = 0;
  receive_lane* lane;
  /// For `kind::message_into`, not set until it is served. It keeps `lane` and `into` apart, or the
  /// compiler spends more on pairing their stores than that saves.
  std::size_t filled;
  // Not set for `kind::message`.
  union {
    std::span<std::byte> into;
  };
  region* home_region;
  /// Only for `kind::into_device`: null if the memory lies together. Otherwise its places, which
  /// count from the start of `into` and add up to its size.
  const std::vector<transfer>* runs;
};

receive_line& receive_lane::pending() noexcept {
  if (!pending_.empty() && pending_.front().served()) served_.steal(pending_.front());
  return pending_;
}

void receive_lane::note_served(receive_request& done) noexcept {
  pending();
  done.leave_line();
  done.mark_served();
  done.join(served_);
}

class [[nodiscard]] receive_operation : public awaitable<receive_operation, receive_request> {
 public:
  explicit receive_operation(receive_lane& source) noexcept : awaitable(source) {}

  static bool gives_back() noexcept { return true; }

  RDMIO_INLINE bool await_ready() noexcept { return lane->has_message_for_task(); }

  [[nodiscard]] RDMIO_INLINE result<message> await_resume() noexcept {
    result<message> taken = served() ? finish() : result<message>(std::in_place, lane->take());
    mark_spent();
    return taken;
  }

  RDMIO_INLINE bool start(const start_context& context) {
    if (!context.stopped()) [[likely]] {
      if (lane->has_message()) {
        lane->hand_over(*outcome);
        lane->note_served(*this);
        return true;
      }
      if (lane->is_plain()) [[likely]] {
        join(lane->waiting_line(false));
        return false;
      }
    }
    return submit(context.stop);
  }

  RDMIO_INLINE result<message> finish() noexcept {
    leave_for_good();
    if (outcome) [[likely]]
      return result<message>(std::in_place, taken_from{*outcome});
    return std::move(outcome);
  }
};

/// `Share` keeps the destination alive, where the library can.
template <class Share>
class [[nodiscard]] basic_read_operation
    : public awaitable<basic_read_operation<Share>, receive_request>,
      public gpu_ordered<basic_read_operation<Share>> {
  using base = awaitable<basic_read_operation, receive_request>;

 public:
  using result_type = result<std::size_t>;

  basic_read_operation(receive_lane& source, receive_request::kind job,
                       std::span<std::byte> destination) noexcept
      : base(source, job, destination) {}
  basic_read_operation(receive_lane& source, const memory_part& destination) noexcept
      : base(source, destination), share_(destination.holder) {}
  basic_read_operation(basic_read_operation&&) noexcept = default;
  RDMIO_INLINE ~basic_read_operation() {
    // While the destination still exists.
    if constexpr (!std::is_empty_v<Share>) {
      if (this->waiting) [[unlikely]]
        this->abandon();
    }
  }

  static bool gives_back() noexcept { return true; }

  RDMIO_INLINE bool await_ready() noexcept {
    if (!takes_message() || !this->lane->has_message_for_task()) return false;
    this->lane->note_receive_into();
    std::size_t size = 0;
    if (!this->lane->copy_at_once(this->into, size)) return false;
    // Last, and `wants` once more, so that `await_resume` need not load them.
    this->filled = size;
    this->wants = receive_request::kind::message_into;
    return true;
  }

  [[nodiscard]] RDMIO_INLINE result_type await_resume() noexcept {
    result_type size = __builtin_expect(this->served(), 0) ? finish() : this->filled;
    share_ = {};
    this->mark_spent();
    return size;
  }

  RDMIO_INLINE bool start(const start_context& context) noexcept {
    receive_lane& source = *this->lane;
    if (context.stopped() || !takes_message() || source.has_message() || !source.is_plain())
      return this->submit(context.stop);
    this->join(source.waiting_line(true));
    return false;
  }

  RDMIO_INLINE result_type finish() noexcept {
    share_ = {};
    this->leave_for_good();
    if (!this->outcome) [[unlikely]]
      return std::unexpected(std::move(this->outcome.error()));
    return this->filled;
  }

 private:
  bool takes_message() const noexcept { return this->what == receive_request::kind::message_into; }

  [[no_unique_address]] Share share_;
};

using read_operation = basic_read_operation<std::monostate>;
using held_read_operation = basic_read_operation<block_share>;

}  // namespace rdmio::detail
