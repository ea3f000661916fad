#pragma once

#include <rdmio/engine/peer.hpp>

#include "engine/engine_mailbox.hpp"
#include "engine/transfer_client.hpp"

namespace rdmio::detail {

/// Its bytes are copied, or borrowed if they may have to wait for a GPU.
struct outgoing_message {
  /// First, so that it completes last.
  engine_promise done;
  std::vector<std::byte> copy = {};
  std::shared_ptr<void> owner = {};
  std::span<const std::byte> borrowed = {};
  gpu_fence written = {};
};

/// The program's messages on one connection. It belongs to its loop's thread.
///
/// The connection is always read, so that transfers go on while nobody receives. Messages therefore
/// have a window of their own.
class message_channel {
 public:
  message_channel(loop& home, block_stream& stream, transfer_client& transfers, task_group& tasks,
                  engine_mailbox<engine_message>& inbox) noexcept
      : loop_(home), stream_(stream), transfers_(transfers), tasks_(tasks), inbox_(inbox) {}

  void send(outgoing_message next);
  /// Waits for the sends that have started, and ends the connection in good order. It fails if one
  /// of them has.
  task<result<void>> close();
  /// Why sends fail once their tasks have been stopped.
  void explain_stop(const error& cause) noexcept { cause_ = cause; }

  result<void> on_message(const engine_frame& said);
  result<void> on_credit(std::uint64_t amount) noexcept;
  /// The program has received messages of this weight.
  void on_taken(std::size_t weight);

 private:
  task<> run(outgoing_message next, std::uint64_t mark);
  task<result<void>> send_in_turn(const outgoing_message& next, std::uint64_t mark);

  loop& loop_;
  block_stream& stream_;
  transfer_client& transfers_;
  task_group& tasks_;
  engine_mailbox<engine_message>& inbox_;
  std::optional<error> cause_;

  /// Keeps the sends in order.
  const semaphore turn_{1};
  /// The weight that has been sent, and not been credited.
  std::uint64_t sent_ = 0;
  const event credited_;
  /// Why the first message that was not cancelled has failed.
  std::optional<error> loss_;

  /// The same of the peer's, and how much of that the program has taken.
  std::uint64_t received_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace rdmio::detail
