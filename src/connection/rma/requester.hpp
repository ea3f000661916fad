#pragma once

#include <deque>
#include <optional>

#include "connection/rma/peer_windows.hpp"

namespace rdmio::detail {

class requester;

/// A one-sided operation from its start to its end, by the direct path or by frames.
struct transfer_job : direct_job, list_hook<transfer_job> {
  transfer_job() = default;
  transfer_job(const transfer_job&) = delete;
  virtual ~transfer_job() = default;

  /// The connection has ended. The job is on no list.
  virtual void on_failed(const error& /*cause*/) noexcept {}

  /// A write before it has been cancelled, and nothing of this has left.
  virtual void on_write_cancelled(request_id /*starter*/, const error& /*cause*/) noexcept {}

  void set_range(const transfer& only) noexcept {
    single = only;
    ranges = {&single, 1};
  }

  transfer single;
  /// What frames call the target, and where the ranges' offsets count from in it.
  std::uint64_t id = 0;
  std::uint64_t base = 0;
  bool of_offer = false;
  /// Whether the rest of it takes the direct path, and whether any of it has.
  bool direct = false;
  bool card_has_touched = false;
  /// Whether frames cannot take over when the direct path refuses it.
  bool card_only = false;
  /// Whether any of a write has left as frames, and what ends it if it is cut short.
  bool framed = false;
  std::byte last_byte{};
  /// Keeps later messages from passing a write that has to wait.
  request barrier{nullptr, request::kind::barrier};
  /// Names its request, and is listed for as long as the barrier is.
  request_tie tie;
};

/// Issues one-sided operations in order, and matches the answers to those that travel as frames.
/// It owns no job.
class requester {
 public:
  explicit requester(connection_core& owner) : core_(owner) {}

  /// Completes nothing before it returns.
  void add(transfer_job& job) noexcept;
  /// Has the card's atomics tried on the peer's test window, before it issues any later job.
  /// It does so once, and fails if they are known to be of no use.
  result<void> test_atomics(const peer_window* target);
  /// Issues no more of a job that is waiting or half issued, but for one byte that ends a write's
  /// frames.
  void truncate(transfer_job& job) noexcept;
  /// Fails what the request of a write that waits has started behind it.
  void drop_behind(transfer_job& write, errc why) noexcept;
  /// Has frames bring all of a read that the direct path has given up.
  void repeat_with_frames(transfer_job& job) noexcept;
  /// What an atomic job has found, in the host's byte order.
  std::uint64_t found_by(const transfer_job& job) const noexcept;

  /// False if nothing was asked that this could answer.
  bool on_answer(byte_view bytes) noexcept;
  void pump() noexcept;
  bool idle() const noexcept { return queue_.empty() && issued_.empty(); }
  void stop(const error& cause) noexcept;

 private:
  enum class atomics_state { untested, testing, sound, swapped, broken };

  struct expected_answer {
    transfer_job* job;
    std::size_t local_offset;
    std::size_t left;
  };

  struct atomics_test final : transfer_job {
    void on_done() noexcept override;

    requester* tester = nullptr;
  };

  bool issue(transfer_job& job) noexcept;
  void give_up_on_card(transfer_job& job, const error& cause) noexcept;
  void pump_soon() noexcept;
  bool frame_write(transfer_job& job) noexcept;
  bool frame_requests(transfer_job& job) noexcept;
  bool expect(transfer_job& job, std::size_t local_offset, std::size_t size) noexcept;
  void mark_issued(transfer_job& job) noexcept;
  void judge_atomics() noexcept;

  connection_core& core_;
  list<transfer_job> queue_;
  list<transfer_job> issued_;
  std::deque<expected_answer> expected_;
  std::size_t framed_writes_ = 0;
  atomics_state atomics_ = atomics_state::untested;
  std::unique_ptr<std::array<atomics_test, 2>> tests_;
  operation_node pump_later_;
  std::optional<error> fatal_;
};

}  // namespace rdmio::detail
