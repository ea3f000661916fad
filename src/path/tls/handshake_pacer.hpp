#pragma once

#include "loop/loop_core.hpp"

namespace rdmio::detail {

/// Gives the TLS handshakes of a loop's listeners at most half of its time, one step at a time.
/// A step takes a signature, so a flood of clients would otherwise starve open connections.
class handshake_pacer final : public service {
 public:
  class client : public list_hook<client> {
   public:
    virtual void take_step() noexcept = 0;

   protected:
    ~client() = default;
  };

  explicit handshake_pacer(loop_core& loop) noexcept : loop_(loop) {}

  /// The step may be taken inside this call.
  void request(client& asking) noexcept;

 private:
  void run_due() noexcept;

  loop_core& loop_;
  list<client> waiting_;
  time_point rests_until_;
  timer timer_;
};

}  // namespace rdmio::detail
