#pragma once

#include <rdmio/task_group.hpp>

#include "loop/sources.hpp"
#include "rpc/rpc_connection.hpp"
#include "rpc/rpc_dialler.hpp"

namespace rdmio::detail {

/// Queues calls for its current connection, and connects whenever calls wait without one.
class rpc_client final : public dependent {
 public:
  rpc_client(loop& owner, std::vector<std::string> urls, const rpc::client_options& options);
  rpc_client(loop& owner, connection peer);
  rpc_client(const rpc_client&) = delete;
  virtual ~rpc_client();

  /// Returns whether the call has finished.
  bool submit(rpc_call& call) noexcept;
  /// For one that waits here.
  void withdraw(rpc_call& call, error cause) noexcept;
  /// Fails all calls for good, and gives up the connection.
  connection end() noexcept;

  /// Null once the loop has ended.
  scheduler* home() const noexcept { return connector_ ? &scheduler_ : nullptr; }
  connection& peer() noexcept { return peer_; }
  std::uint64_t connection_number() const noexcept { return connection_number_; }

  // For its connections and calls.
  bool has_waiting() const noexcept { return !waiting_.empty(); }
  void transmit_waiting() noexcept;
  void transmit_soon() noexcept;
  void on_answer() noexcept {
    if (dialler_) dialler_->on_answer();
  }
  /// The current connection takes no more calls.
  void retire(const error& cause) noexcept;
  /// For calls that have not run, and that come before all which wait.
  void requeue(call_list& unstarted) noexcept;

 private:
  explicit rpc_client(loop& owner);

  void loop_ending() noexcept override;

  void tie_to_writes(rpc_call& call) noexcept;
  void fail_waiting(const error& cause) noexcept;
  void stop_waiting_for_attempt() noexcept;
  bool awaits_refusals() const noexcept;
  void start_connecting() noexcept;
  task<> keep_connecting();
  task<result<>> connect_once();

  scheduler& scheduler_;
  connection peer_;
  /// The newest of `connections_`, while that takes calls.
  rpc_connection* current_ = nullptr;
  list<rpc_connection> connections_;
  call_list waiting_;
  operation_node transmit_later_;
  std::uint64_t connection_number_ = 0;
  /// Runs during an attempt that is likely to take long and fail. After it, calls fail at once.
  timer attempt_due_;
  bool attempt_is_late_ = false;
  /// Why no further call can succeed.
  std::optional<error> ended_;
  /// Nothing if it was given its connection.
  std::optional<rpc_dialler> dialler_;
  /// Last, so that its task goes first. Nothing once the loop has ended.
  std::optional<task_group> connector_;
};

}  // namespace rdmio::detail
