#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/event.hpp>
#include <rdmio/semaphore.hpp>
#include <rdmio/task_group.hpp>

#include "engine/engine_frame.hpp"
#include "engine/engine_job.hpp"

namespace rdmio::detail {

/// One end of a transfer. Its task holds a share, and so does the connection's reader while it
/// fills the blocks. So once this is destroyed, nothing touches them for it.
struct block_transfer {
  explicit block_transfer(engine_promise outcome = {}) noexcept : done(std::move(outcome)) {}

  /// First, so that it completes last.
  engine_promise done;
  block_cursor cursor;
  /// The turn to write to a lease.
  permit writing;
  std::stop_source stop;

  /// Where this end sends: the other end is ready, and these are its code and its `join_bits`.
  event ready;
  std::uint32_t ready_code = 0;
  std::vector<std::byte> other_joins;
  /// Where this end receives: it is ready, and no piece has been missing.
  bool takes_slices = false;
  /// All the blocks have come, or else this end has failed to receive one.
  event landed;
  result<void> received;
  /// The other end has said its last word: `client_done`, or the verdict.
  event answered;
  result<void> verdict;
};

/// Frames and blocks on one connection. It belongs to its loop's thread.
///
/// Blocks travel in slices: a frame that lists the sizes of some pieces, and then each piece as a
/// message of its own. The receiver posts its receives straight over the blocks, so either end can
/// let go of them without the other's help. Only a zero-copy piece on a card gets a window: one to
/// read just that piece.
///
/// It waits for no work on a GPU, since everything behind would wait too. Its callers have done
/// that.
class block_stream {
 public:
  /// The frames of a transfer must fit.
  static constexpr std::size_t least_message_size = 2048;
  /// That of a long slice, which is sent only where it fits.
  static constexpr std::size_t longest_slice_frame = sizeof(engine_frame_header) + 4096;

  block_stream(connection link, task_group& tasks) noexcept
      : link_(std::move(link)), tasks_(tasks) {}

  connection& link() noexcept { return link_; }

  /// If it fails, nothing of the frame is delivered.
  task<result<void>> send(engine_frame_header header, memory_view body = {});
  /// For a frame without which the peer would wait for ever.
  task<> send_or_abort(engine_frame_header header, std::span<const std::byte> body = {});
  /// The same in a task of its own, which only the connection's end cancels.
  void post(engine_frame_header header) { tasks_.spawn(send_or_abort(header)); }
  /// Behind the frames that wait.
  task<result<void>> close();
  task<result<engine_frame>> receive();

  // An exception from the next two must end the connection, since a slice may be left half done.

  /// Waits until the other end is ready, and sends all the blocks. Yields what stopped it.
  task<std::optional<error>> send_blocks(block_transfer& from, engine_frame_header slice);
  /// Takes the pieces behind a slice's frame, and drops them if `into` is null or does not want
  /// them. Yields what is wrong with the connection.
  task<std::optional<error>> receive_slice(std::shared_ptr<block_transfer> into,
                                           std::span<const std::byte> listed);

  /// Says that this end is ready for slices, and waits for all of them.
  task<result<void>> receive_blocks(block_transfer& into, engine_frame_header ready);
  static result<void> on_ready(block_transfer* sender, const engine_frame& said);

 private:
  // `next_piece` takes one from the cursor, given its size or the most that it may have.
  template <class Next>
  task<std::optional<error>> send_slices(block_transfer& from, engine_frame_header slice,
                                         Next next_piece);
  /// Yields how many messages it has taken.
  template <class Next>
  task<result<std::size_t>> receive_pieces(block_transfer& into, std::span<const std::byte> listed,
                                           Next next_piece);
  task<> pad(permit turn, std::size_t missing);

  connection link_;
  task_group& tasks_;
  /// Held for a frame or a whole slice. Its queue makes transfers and messages take turns.
  const semaphore turn_{1};
  alignas(8) std::array<std::byte, longest_slice_frame> frame_;
};

}  // namespace rdmio::detail
