#pragma once

#include <rdmio/detail/connection_operations.hpp>

#include <optional>

#include "connection/control_outbox.hpp"
#include "connection/eager/message_queue.hpp"
#include "connection/eager/reassembly_budget.hpp"
#include "connection/eager/receive_account.hpp"
#include "connection/fragment_target.hpp"
#include "connection/rendezvous/rendezvous_events.hpp"

namespace rdmio::detail {

class connection_context;
class gpu_receives;
class rendezvous_receiver;

/// The receiving half of a connection: checks and queues what arrives, puts large messages
/// together, serves receives in order, and opens the window as they take messages.
///
/// The functions that take frames return false if the connection must fail, and `problem()` says
/// why. receiver.cpp serves receives, receiver_gpu.cpp those into a GPU, and receiver_large.cpp
/// takes in the messages that come in parts.
class receiver final : public receive_lane, private rendezvous_events {
 public:
  receiver(connection_core* owner, connection_context& context, control_outbox& control,
           window_claim window, std::size_t max_message_size);
  receiver(const receiver&) = delete;
  virtual ~receiver();

  /// The fast path for input that is one small message, which a receive waits for. False if it is
  /// anything else. A frame's header can be read at its start.
  RDMIO_INLINE bool serve_lone_message(byte_view input) noexcept {
    const std::uint64_t size = load_frame_header(input.data());
    if (size - 32 >= short_sizes_ || !window_.passes_quietly(least_charge)) [[unlikely]]
      return serve_any_lone(input);
    return serve_lone<true>(input, size);
  }

  /// If `input` starts with several small messages, copies it to one block that they can share, and
  /// points it there.
  block_ptr copy_if_packed(byte_view& input) noexcept;
  /// The fast path for many: queues the plain messages at the start of `input`, which lies in
  /// `holder`, and takes them off it. False if it has found none to take.
  bool queue_run(byte_view& input, block& holder) noexcept;

  /// Returns whether the request has finished.
  bool submit(receive_request& added) noexcept;
  bool withdraw(receive_request& asking, const error& why) noexcept;
  /// For a receive that is destroyed with its result untaken. Those that were served after it are
  /// served again, as if it had never been.
  bool take_back(receive_request& gone) noexcept;

  bool on_message(byte_view bytes, block* holder) noexcept {
    const auto size = static_cast<std::uint32_t>(bytes.size());
    const std::uint32_t charge = std::max<std::uint32_t>(size, least_charge);
    // One comparison also covers "between messages" and "not discarding".
    if (size >= fast_path_limit_ || !window_.admit(charge)) [[unlikely]]
      return on_unusual_message(bytes);
    if (holder == nullptr) {
      if (!queue_.push_copy(bytes, charge)) [[unlikely]]
        return lack_memory(size);
    } else {
      queued_message* const entry = queue_.push();
      if (entry == nullptr) [[unlikely]]
        return lack_memory(size);
      *entry = {holder, bytes.data(), size, charge};
      holder->share();
    }
    account_.count(1, size);
    return true;
  }

  /// For a message that need not wait for those that are still arriving.
  bool on_passing(byte_view bytes) noexcept;
  /// For one that would announce a write which has not landed. It is only counted.
  bool on_void(std::size_t size) noexcept;
  bool on_offer(byte_view payload, bool keys_work) noexcept;
  bool on_path_lost() noexcept;
  bool on_gpu_progress() noexcept;
  /// For the loop's end.
  void forget_gpu() noexcept;
  bool on_announce(std::uint64_t size) noexcept;
  bool on_begin(std::uint64_t size) noexcept;
  bool on_fragment(std::size_t length) noexcept;
  void on_fragment_for(fragment_target& other, std::size_t length) noexcept;
  bool on_withdraw() noexcept;
  bool on_end(std::uint64_t messages) noexcept;

  receive_account& account() noexcept { return account_; }
  const receive_account& account() const noexcept { return account_; }

  /// Whether the next bytes of input belong to a fragment or its padding.
  bool inside_fragment() const noexcept { return (fragment_left_ | padding_left_) != 0; }
  /// Takes those from the front of `bytes`.
  bool take_fragment_bytes(byte_view& bytes) noexcept;
  std::span<std::byte> sink() const noexcept;
  bool on_sink_filled(std::size_t size) noexcept;

  /// Completes the receives that can be. Call it after a batch of frames.
  void serve() noexcept {
    if (!pending_.empty()) serve_pending();
  }

  /// Fails receives with `errc::closed`, and from now on drops messages as if they had been
  /// received.
  void discard() noexcept;
  /// No more will arrive. Queued messages can still be received.
  void stop(const error& cause) noexcept;
  /// After `stop`: drops those too.
  void drop_queue() noexcept;

  /// Whether an offered message has yet to arrive.
  bool fetching() const noexcept;
  bool peer_ended() const noexcept { return peer_ended_; }
  const error& problem() const noexcept { return problem_; }

 private:
  friend receive_lane;

  enum class stage { none, announced, granted, assembling };

  /// The one large message that is on its way.
  struct incoming {
    stage reached = stage::none;
    bool announced = false;
    /// Whether its sender waits for a `confirm`.
    bool provisional = false;
    /// Whether it has been granted before its turn, while the message before it was being fetched.
    bool early = false;
    /// Its sender has been asked to start again. All of it is dropped, until its `withdraw`.
    bool recalled = false;
    std::size_t size = 0;
    std::size_t filled = 0;
    /// Null while it is being dropped.
    std::byte* data = nullptr;
    /// Where `data` is: our own block, or the memory of the first pending receive.
    block_ptr storage;
    receive_request* borrower = nullptr;
  };

  const receive_line& waiting_receives() noexcept override { return pending(); }
  bool has_queued() const noexcept override { return !queue_.empty(); }
  bool is_discarding() const noexcept override { return discarding_; }
  bool expects_destination() const noexcept override { return receives_into_; }
  bool may_fill(const receive_request& asking) const noexcept override;
  void fill_on_gpu(const receive_request& asking, std::size_t offset,
                   byte_view bytes) noexcept override;
  void on_no_destination() noexcept override { receives_into_ = false; }
  void on_fetched(std::uint64_t total) noexcept override;
  void on_offers_taken() noexcept override;
  void on_no_memory(std::size_t size) noexcept override;

  /// `size` is below `fast_path_limit_`, and the window is open. A short one makes no report due.
  template <bool Short>
  RDMIO_INLINE bool serve_lone(byte_view input, std::size_t size) noexcept {
    if (frame_size(size) != input.size() || pending_.empty()) [[unlikely]]
      return false;
    receive_request& asking = pending_.front();
    std::byte* to = nullptr;
    if (asking.wants == receive_request::kind::message) [[likely]] {
      block* const copy = Short || size <= capacity_of(0) ? pool_.take_smallest() : nullptr;
      if (copy == nullptr) [[unlikely]]
        return false;
      to = copy->data;
      asking.outcome->hold(copy, to, static_cast<std::uint32_t>(size));
    } else if (asking.wants == receive_request::kind::message_into && size <= asking.into.size()) {
      to = asking.into.data();
      asking.filled = size;
    } else {
      return false;
    }
    account_.count(1, size);
    asking.mark_served();
    loop_.make_ready(asking);
    const std::byte* const from = input.data() + frame_header_size;
    Short ? copy_halves(to, from, size) : copy_bytes(to, {from, size});
    if (window_.pass(Short ? least_charge : message_charge(size)) && !Short) [[unlikely]]
      account_.report();
    return true;
  }
  [[gnu::noinline]] bool serve_any_lone(byte_view input) noexcept;
  bool on_unusual_message(byte_view bytes) noexcept;
  bool enqueue(const queued_message& whole) noexcept override;
  bool take_whole(block_ptr storage, std::size_t size, bool announced,
                  receive_request* borrower) noexcept override;
  bool hold_back(block_ptr storage, std::size_t size, bool announced) noexcept;
  bool may_start(std::uint64_t size, bool is_offer = false) noexcept;
  bool admit(std::uint64_t size, bool announced, bool is_offer = false) noexcept;
  void serve_pending() noexcept;
  void complete(receive_request& asking) noexcept;
  bool satisfy(receive_request& asking) noexcept;
  bool copy_message(receive_request& asking) noexcept;
  bool copy_stream_bytes(receive_request& asking) noexcept;
  bool put_back(receive_request& asking) noexcept;
  bool put_copy(const receive_request& asking, byte_view bytes) noexcept;
  std::size_t next_size() const noexcept;

  bool submit_to_gpu(receive_request& added) noexcept;
  bool waits_for_gpu(receive_request& first) noexcept;
  void show_queue() noexcept { queue_.move_ends_to(ends_); }
  bool give_to_gpu(receive_request& asking) noexcept;
  void follow_incoming() noexcept;
  block_ptr take_storage(std::size_t size) noexcept;
  void fail(receive_request& waiting, const error& why) noexcept;

  bool set_aside(receive_request& waiting) noexcept;
  void serve_again(receive_request& earlier) noexcept;
  void drop_front() noexcept;
  void forget_served() noexcept;
  void prepare_for(receive_request& asking) noexcept;
  void grant_early() noexcept;
  void grant() noexcept;
  void recall() noexcept;
  bool assemble_in_own_memory() noexcept;
  bool finish_incoming() noexcept;
  void forget_incoming() noexcept;
  void update_fast_path() noexcept;
  bool violation(const char* what) noexcept;
  bool lack_memory(std::size_t size) noexcept;

  heap_pool& pool_;
  message_queue queue_;
  receive_account account_;

  std::size_t fragment_left_ = 0;
  /// Null if those are a message's.
  fragment_target* diverted_to_ = nullptr;
  std::size_t padding_left_ = 0;

  connection_context& context_;
  loop_core& loop_;
  control_outbox& control_;
  std::size_t max_message_size_;
  incoming incoming_;
  /// How many sizes, from 32, are short and below `fast_path_limit_`.
  std::size_t short_sizes_ = 0;
  std::uint64_t announcements_ = 0;
  reassembly_claim claim_;
  std::unique_ptr<rendezvous_receiver> offers_;
  std::unique_ptr<gpu_receives> gpu_;

  /// A message has been recalled, so its next try needs a claim even with a `receive_into`.
  bool must_claim_ = false;
  bool discarding_ = false;
  bool peer_ended_ = false;
  /// What a receive gets once the queue is empty.
  std::optional<error> ending_;
  error problem_ = errc::protocol;
};

error too_small(const receive_request& asking, std::size_t size) noexcept;

}  // namespace rdmio::detail
