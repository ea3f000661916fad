#pragma once

#include <rdmio/detail/rpc_call.hpp>

#include <optional>
#include <vector>

#include "rpc/rpc_wire.hpp"

namespace rdmio::detail {

using call_list = list<rpc_call, operation_node>;

inline error as_not_run(const error& cause) noexcept {
  return without_effect(cause.with_context("the call has not run"));
}

/// For a caller, the end of the server's messages is not an orderly end.
inline error as_loss(const error& cause) noexcept {
  if (cause != errc::end_of_stream) return cause;
  return {errc::peer_closed, "the server closed the connection"};
}

/// A client's calls on one connection: sends them as the server's limits allow, and matches answers
/// to them. Once the server drains, it hands back those that were not started and finishes the
/// rest. The client's list owns it, and it deletes itself once its connection has ended.
class rpc_connection : public list_hook<rpc_connection> {
 public:
  /// It starts to read. `peer` must stay until `take_connection`.
  rpc_connection(rpc_client& client, connection& peer, const rpc_limits& limits) noexcept;
  rpc_connection(const rpc_connection&) = delete;

  /// False if the server's limits hold the call back.
  bool transmit(rpc_call& call, duration time_left) noexcept;
  void withdraw(rpc_call& call, const error& cause) noexcept;
  void on_send_failed(rpc_call& call, const error& cause) noexcept;
  /// Fails its calls, and stops reading.
  void fail(const error& cause) noexcept;
  /// Moves the connection here, so that the client can put its next one in that place.
  void take_connection() noexcept;
  /// Whether calls may yet come back from a draining server, which later ones must not pass.
  bool may_hand_back() const noexcept { return stage_ == stage::told_to_leave; }

 private:
  enum class stage : std::uint8_t { open, told_to_leave, finishing };
  enum class slot_state : std::uint8_t { free, called, cancelled };

  /// A call's id is the index of its slot. The server's last word on a call frees it.
  struct slot {
    rpc_call* call = nullptr;
    std::size_t size = 0;
    slot_state state = slot_state::free;
  };

  bool add_slot() noexcept;
  void free_slot(std::uint32_t id) noexcept;
  void send_in_parts(rpc_call& call, const rpc_call_head& head) noexcept;
  void send_notice(const rpc_header& header) noexcept;

  /// True if a frame, or the end, was there already.
  bool read_next() noexcept;
  void read_next_turn() noexcept;
  void resume_reading() noexcept;
  bool awaits_failing_sends() const noexcept;
  void on_received();
  /// Gives the call that the frame has finished, which is on no queue, or null.
  rpc_call* take_frame(result<message>& frame) noexcept;
  void take_other_frame(const rpc_header& header) noexcept;

  void leave() noexcept;
  void mark_unstarted(rpc_call& call) noexcept;
  void hand_back() noexcept;
  void stop_waiting_for_refusals() noexcept;
  void lose(const error& cause) noexcept;
  void close() noexcept;
  void closed() noexcept;

  rpc_client& client_;
  scheduler& scheduler_;
  connection* peer_;
  stage stage_ = stage::open;
  rpc_limits limits_;
  std::size_t largest_message_;
  std::uint64_t bytes_in_flight_ = 0;
  std::vector<slot> slots_;
  std::vector<std::uint32_t> free_ids_;
  /// In the order of their sending, with those that have no id any more and will be handed back.
  call_list calls_;
  std::uint64_t number_;
  timer refusals_due_;
  connection taken_;
  std::optional<receive_operation> reading_;
  std::optional<control_operation> closing_;
};

}  // namespace rdmio::detail
