#pragma once

#include <rdmio/detail/connection_operations.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/window.hpp>

#include <cstdint>
#include <vector>

namespace rdmio::detail {

class user_transfer;

struct transfer_order {
  transfer_kind what = transfer_kind::read;
  remote_window remote;
  memory_part local = {};
  /// The one range, unless there is a batch.
  transfer single = {};
  bool batched = false;
  std::span<const transfer> batch = {};
  /// The addend, or the expected and the desired value.
  std::uint64_t operand = 0;
  std::uint64_t desired = 0;
  bool independent = false;
};

/// A one-sided operation. It yields what an atomic found.
struct transfer_request : waiting_node<std::uint64_t> {
  /// It copies a batch's list. The order is made in place, since copying what has just been stored
  /// stalls for longer than a small write on shm takes.
  template <std::invocable MakeOrder>
  RDMIO_INLINE transfer_request(connection_core* target, MakeOrder make) noexcept
      : connection(target), order(make()), local_share(order.local.holder) {
    if (order.batched) copy_ranges();
  }
  transfer_request(transfer_request&&) noexcept = default;
  RDMIO_INLINE ~transfer_request() {
    if (waiting) [[unlikely]]
      abandon();
  }

  scheduler* home() const noexcept { return home_of(connection); }
  RDMIO_INLINE bool start(const start_context& context) noexcept {
    return !outcome || (!context.stopped() && finish_in_place()) || submit(context);
  }
  /// Carries it out with loads and stores, if this end has mapped its window. False if it has done
  /// nothing: `submit` then starts it, or says why it is refused.
  bool finish_in_place() noexcept;
  bool submit(const start_context& context) noexcept;
  void copy_ranges() noexcept;
  void cancel(errc why) noexcept;
  void abandon() noexcept;
  /// The notice behind this write has been started.
  void send_notice() const noexcept;

  connection_core* connection;
  transfer_order order;
  block_share local_share;
  std::vector<transfer> ranges;
  /// Null too while it only waits for copies to or from a GPU to end.
  user_transfer* job = nullptr;
  /// For a write that has been cut short: it is listed until its result has been taken.
  request_tie unreported;
};

/// What users can do with every one-sided operation.
template <class Derived>
class transferable : public awaitable<Derived, transfer_request> {
 public:
  using awaitable<Derived, transfer_request>::awaitable;
  transferable(transferable&&) noexcept = default;
  RDMIO_INLINE ~transferable() = default;

  /// It keeps its order only with other one-sided operations that are independent. So it waits for
  /// no other write, and no message waits for it.
  [[nodiscard]] Derived independent() && noexcept {
    this->order.independent = true;
    return std::move(static_cast<Derived&>(*this));
  }
};

class [[nodiscard]] atomic_operation : public transferable<atomic_operation> {
 public:
  using transferable::transferable;
};

class [[nodiscard]] transfer_operation : public transferable<transfer_operation>,
                                         public gpu_ordered<transfer_operation> {
 public:
  using transferable::transferable;
  using result_type = result<void>;

  RDMIO_INLINE result_type finish() noexcept {
    local_share = {};
    unreported.unlink();
    if (!outcome) [[unlikely]]
      return std::unexpected(std::move(outcome.error()));
    return {};
  }
};

template <class Send>
class [[nodiscard]] write_then_send_operation
    : public awaitable<write_then_send_operation<Send>>,
      public gpu_ordered<write_then_send_operation<Send>> {
 public:
  using result_type = result<void>;

  write_then_send_operation(transfer_operation write, Send send)
      : write_(std::move(write)), send_(std::move(send)) {}

  scheduler* home() const noexcept { return write_.home(); }

  bool start(const start_context& context) {
    if (!context.stopped() && send_.is_refused(context)) return true;
    begin(write_, context);
    if (write_.waiting) send_.what = request::kind::notice;
    if (write_.outcome) begin(send_, context);
    if (write_.waiting) write_.send_notice();
    return unfinished_ == 0;
  }

  void cancel(errc why) noexcept {
    // One that has left shares the fate of its write.
    if (send_.what != request::kind::sent_notice) send_.cancel(why);
    write_.cancel(why);
  }

  result_type finish() noexcept {
    const result_type written = write_.finish();
    const result_type sent = send_.finish();
    return written ? sent : written;
  }

 private:
  template <class Part>
  void begin(Part& part, const start_context& context) {
    if (part.start(context)) return;
    part.next = continuation::to<&write_then_send_operation::one_finished>(this);
    ++unfinished_;
  }

  void one_finished() {
    if (--unfinished_ == 0) this->next();
  }

  transfer_operation write_;
  Send send_;
  int unfinished_ = 0;
};

struct expose_request : waiting_node<window> {
  expose_request(connection_core* target, const memory_part& offered, rights granted) noexcept
      : connection(target), bytes(offered), share(offered.holder), allowed(granted) {}
  expose_request(connection_core* target, std::size_t size) noexcept
      : connection(target),
        bytes{.size = size, .writable = true},
        allowed(rights::read_write | rights::atomic),
        wants_pages(true) {}
  expose_request(expose_request&&) noexcept = default;
  ~expose_request() {
    if (waiting) [[unlikely]]
      abandon();
  }

  scheduler* home() const noexcept { return home_of(connection); }
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;
  void abandon() noexcept;

  connection_core* connection;
  memory_part bytes;
  /// Passes to the window.
  block_share share;
  rights allowed;
  bool wants_pages = false;
};

class [[nodiscard]] expose_operation : public awaitable<expose_operation, expose_request>,
                                       public gpu_ordered<expose_operation> {
 public:
  using awaitable::awaitable;
};

}  // namespace rdmio::detail
