#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/rpc/client.hpp>
#include <rdmio/task_group.hpp>

#include <optional>
#include <string>
#include <vector>

#include "base/back_off.hpp"
#include "loop/sources.hpp"
#include "rpc/rpc_wire.hpp"

namespace rdmio::detail {

/// Begins the message of calls that never left. A server's text never comes first in one.
inline constexpr const char* never_sent_prefix = "no call was sent";

/// Queues calls, sends them as the server's limits allow, matches answers to them, and connects
/// whenever calls wait.
class rpc_client final : public dependent {
 public:
  rpc_client(loop& owner, std::string_view url, const rpc::client_options& options);
  rpc_client(loop& owner, connection peer);
  rpc_client(const rpc_client&) = delete;
  virtual ~rpc_client();

  /// Returns whether the call has finished.
  bool submit(rpc_call& call) noexcept;
  void withdraw(rpc_call& call, error cause) noexcept;
  /// Fails all calls for good, and gives up the connection.
  connection end() noexcept;

  /// Null once the loop has ended.
  scheduler* home() const noexcept { return connector_ ? &scheduler_ : nullptr; }
  connection& peer() noexcept { return peer_; }

 private:
  enum class slot_state : std::uint8_t { free, called, cancelled };

  /// A call's id is the index of its slot. The server's last word on a call frees it.
  struct slot {
    rpc_call* call = nullptr;
    std::size_t size = 0;
    slot_state state = slot_state::free;
  };

  void loop_ending() noexcept override;

  /// False if the server's limits hold the call back.
  bool transmit(rpc_call& call, duration time_left) noexcept;
  void tie_to_writes(rpc_call& call) noexcept;
  bool add_slot() noexcept;
  void send_in_parts(rpc_call& call, const rpc_call_head& head) noexcept;
  void transmit_waiting() noexcept;
  void send_cancel(std::uint32_t id, errc why) noexcept;
  void free_slot(std::uint32_t id) noexcept;

  /// True if a frame, or the end, was there already.
  bool read_next() noexcept;
  void read_next_turn() noexcept;
  void resume_reading() noexcept;
  void on_received();
  /// Gives the call that the frame has finished, which is on no queue, or null.
  rpc_call* take_frame(result<message>& frame) noexcept;
  void settle(rpc_call& call, error cause) noexcept;
  void fail_waiting(const error& cause) noexcept;
  void fail_sent(const error& cause) noexcept;
  void lose(const error& cause) noexcept;

  void start_connecting() noexcept;
  task<> keep_connecting();
  task<result<>> connect_once();

  scheduler& scheduler_;
  connection peer_;
  bool open_ = false;
  rpc_limits limits_;
  std::size_t largest_message_ = 0;
  std::uint64_t bytes_in_flight_ = 0;
  std::vector<slot> slots_;
  std::vector<std::uint32_t> free_ids_;
  list<rpc_call, operation_node> waiting_;
  std::optional<receive_operation> reading_;
  operation_node transmit_later_;
  /// Why no call can succeed any more.
  std::optional<error> ended_;

  loop& loop_;
  /// Nothing if it was given its connection.
  std::optional<std::string> url_;
  std::string greeting_;
  std::string device_;
  rpc::client_options options_;
  back_off pauses_;
  /// Why the last attempt to connect failed, if it did.
  std::optional<error> last_refusal_;
  time_point next_attempt_ = time_point::min();
  /// Last, so that its task goes first. Nothing once the loop has ended.
  std::optional<task_group> connector_;
};

}  // namespace rdmio::detail
