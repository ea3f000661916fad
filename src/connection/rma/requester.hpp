#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <list>
#include <optional>

#include "connection/rma/atomics_test.hpp"
#include "connection/rma/peer_windows.hpp"
#include "connection/rma/range_cursor.hpp"

namespace rdmio::detail {

struct arrived_bytes;

/// Issues one-sided operations in order, and matches the answers to those that travel as frames.
/// Independent ones have an order of their own. So have slices and the pieces of offers, which must
/// not wait for the program's operations. It owns no job.
///
/// requester_frames.cpp writes requests, requester_answers.cpp reads answers, and
/// requester_failures.cpp ends or repeats jobs that are cancelled, refused or interrupted.
class requester {
 public:
  requester(connection_context& owner, one_sided& parts) : context_(owner), parts_(parts) {}

  /// These two complete nothing before they return.
  void add(transfer_job& job) noexcept;
  void add_first(transfer_job& job) noexcept;
  /// Lets the notice of a write leave behind it, if all of the write has left.
  void send_notice(transfer_job& write) noexcept;
  /// Lets the messages behind a write go.
  void release_barrier(transfer_job& write) noexcept;
  /// A job that has ended calls this before it goes.
  void settle(transfer_job& job) noexcept;

  /// Gives the job its `failure`, and issues no more of it. A write takes along what its request
  /// has started behind it. The caller ends the job if it `has_ended` then.
  void cut_short(transfer_job& job, const error& cause) noexcept;
  /// Has frames bring all of a read that the direct path has given up.
  void repeat_with_frames(transfer_job& job) noexcept;
  /// Gives the card no more atomics on this path. If it still has some, returns false, and calls
  /// `connection_context::on_atomics_done` after the last.
  bool finish_atomics() noexcept;
  /// Takes back what the card had been given. Nothing is issued until there is a new path.
  void on_path_lost() noexcept;
  /// The peer has stopped its end of that path, after so many bytes of frames.
  void on_peer_received(std::uint64_t bytes) noexcept;

  /// Has the card's atomics tested, once. Fails if they are known to be of no use.
  result<void> test_atomics(peer_window& wanted) noexcept;
  /// What an atomic job has found, in the host's byte order.
  std::uint64_t found_by(const transfer_job& job) const noexcept;

  /// False if nothing was asked that this could answer.
  bool on_answer(std::uint8_t flags, byte_view payload) noexcept;
  /// Ends the answers whose bytes have landed on their GPUs.
  void on_gpu_progress() noexcept;
  /// The connection ends, from the loop.
  void fail_for_memory() noexcept;
  void pump() noexcept;
  void pump_soon() noexcept;
  bool idle() const noexcept {
    const auto& [in_order, independent, slices] = lanes_;
    return issued_.empty() && in_order.queue.empty() && independent.queue.empty() &&
           slices.queue.empty();
  }
  void stop(const error& cause) noexcept;

 private:
  /// What has been asked for comes even if its read is cancelled, and others' answers wait behind
  /// it.
  static constexpr std::size_t most_bytes_asked = std::size_t{8} << 20;

  struct expected_answer {
    transfer_job* job;
    std::size_t local_offset;
    std::size_t size;
    std::size_t left;
    /// For a list. It is void once the job has failed.
    local_cursor listed;
    bool takes_slots = false;
  };

  /// An answer that has come whole, and is being copied to a GPU.
  struct landing_answer {
    transfer_job* job;
    std::size_t size;
    std::uint64_t last_copy;
  };

  struct lane {
    list<transfer_job> queue;
    std::deque<expected_answer> expected;
    std::size_t expected_bytes = 0;
    /// Its unfinished writes.
    std::size_t card_writes = 0;
    std::size_t bulk_writes = 0;
    std::size_t framed_writes = 0;
    std::size_t striped_writes = 0;
    /// These are all to one window.
    std::size_t gpu_writes = 0;
    std::uint64_t gpu_window = 0;
  };

  static std::size_t lane_number(const transfer_job& job) noexcept {
    return job.is_slice || job.of_offer ? 2 : job.independent ? 1 : 0;
  }
  static std::uint8_t flags_of(const transfer_job& job, std::uint8_t own) noexcept;
  const lane& ordered() const noexcept { return lanes_.front(); }
  lane& lane_of(const transfer_job& job) noexcept { return lanes_[lane_number(job)]; }
  std::size_t& open_writes(const transfer_job& job) noexcept;

  void put_first(transfer_job& job) noexcept;
  void pump(lane& from) noexcept;
  void next_turn() noexcept;
  result<bool> issue(transfer_job& job) noexcept;
  result<bool> issue_directly(transfer_job& job) noexcept;
  bool issue_in_slices(transfer_job& job) noexcept;
  bool must_wait_for_writes(transfer_job& job) noexcept;
  void count_write(transfer_job& job, transfer_job::open_write way) noexcept;
  void mark_issued(transfer_job& job) noexcept;

  bool frame_write(transfer_job& job) noexcept;
  bool frame_requests(transfer_job& job) noexcept;
  bool frame_listed_read(transfer_job& job, std::span<const transfer> ranges,
                         std::size_t bytes) noexcept;
  bool expect(transfer_job& job, std::size_t local_offset, std::size_t size,
              std::span<const transfer> listed = {}) noexcept;
  bool takes_slots(const transfer_job& read) const noexcept;
  std::uint8_t request_flags(const transfer_job& job) const noexcept;
  std::optional<arrived_bytes> bytes_of(const expected_answer& next, std::uint8_t flags,
                                        byte_view payload) const noexcept;
  void place(expected_answer& next, const arrived_bytes& answered) noexcept;
  void end_answer(transfer_job& job, std::size_t size) noexcept;

  bool card_has_atomics() const noexcept;
  void take_back(transfer_job& job) noexcept;
  void truncate(transfer_job& job) noexcept;
  void drop_behind(transfer_job& write) noexcept;
  void void_notice(transfer_job& write) noexcept;
  void fail_alone(transfer_job& job, const error& cause) noexcept;

  connection_context& context_;
  one_sided& parts_;
  std::array<lane, served_request::lanes.size()> lanes_;
  list<transfer_job> issued_;
  std::list<landing_answer> landing_;
  /// Of all lanes, since no later write at all may land before one of these.
  std::size_t abandoned_writes_ = 0;
  std::size_t abandoned_unordered_ = 0;
  /// The last write that keeps its order to have left as frames.
  const transfer_job* last_write_ = nullptr;
  /// What has been written as frames since others last had a turn.
  std::size_t written_in_turn_ = 0;
  std::size_t first_lane_ = 0;
  bool finishing_atomics_ = false;
  std::unique_ptr<atomics_test> atomics_;
  operation_node pump_later_;
  bool out_of_memory_ = false;
};

}  // namespace rdmio::detail
