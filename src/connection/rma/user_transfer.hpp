#pragma once

#include "connection/rma/requester.hpp"
#include "memory/gpu/gpu_gate.hpp"

namespace rdmio::detail {

/// A user's read, write or atomic. It owns itself, since it may outlive a cancelled request to take
/// the answers that are still due.
class user_transfer final : public transfer_job, public recycled {
 public:
  /// Checks the whole request, and starts it unless it is refused or has nothing to do.
  static result<void> submit(one_sided& parts, transfer_request& added, request_id starter);

  user_transfer(one_sided& parts, transfer_request& asking, peer_window& window) noexcept;

  /// Completes the request now if its buffer is safe, and else has it end as soon as it can.
  void withdraw(errc why) noexcept;

 private:
  void on_done() noexcept override;
  void on_failed(const error& cause) noexcept override;
  result<bool> aim() noexcept override;
  void on_cut_short() noexcept override;
  void on_released() noexcept override;
  std::optional<error> on_interrupted() noexcept override;
  bool card_has_memory() const noexcept;
  void count() const noexcept;
  void on_gate_changed() noexcept;
  void fail_request() noexcept;

  connection_context& context_;
  one_sided& parts_;
  /// Null once it has been completed.
  transfer_request* request_;
  std::size_t bytes_ = 0;
  /// Why it has been cancelled, while the card has its memory.
  errc cancelled_{};
  timer grace_;
  gpu_gate gate_;
};

}  // namespace rdmio::detail
