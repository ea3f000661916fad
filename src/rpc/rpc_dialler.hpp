#pragma once

#include <rdmio/event.hpp>
#include <rdmio/loop.hpp>
#include <rdmio/rpc/client.hpp>

#include <optional>
#include <string>
#include <vector>

#include "base/back_off.hpp"
#include "rpc/rpc_wire.hpp"

namespace rdmio::detail {

struct greeted_server {
  connection peer;
  rpc_limits limits;
};

task<result<rpc_limits>> greet_server(connection& peer, duration limit);

/// Finds a client a server among its addresses, and knows when that is worth trying.
class rpc_dialler {
 public:
  rpc_dialler(loop& owner, std::vector<std::string> urls, const rpc::client_options& options);
  rpc_dialler(const rpc_dialler&) = delete;

  /// How long until the next attempt is due.
  duration pause_left() const noexcept;
  /// Tries each address once, and takes the first that answers.
  task<result<greeted_server>> attempt();
  /// The connection has ended or drains, so the next attempt starts with the next address.
  void move_on() noexcept;
  void on_answer() noexcept {
    pauses_.reset();
    unanswered_ = false;
  }

  /// Why the last attempt failed, if it did.
  const std::optional<error>& last_failure() const noexcept { return last_failure_; }
  /// Whether calls should wait for another attempt after that.
  bool is_worth_waiting() const noexcept;
  /// Whether that took long and is recent, so that calls should not wait long for the next.
  bool is_doubtful() const noexcept;

 private:
  task<result<greeted_server>> dial(std::size_t place, std::span<const event> turns);
  void pause() noexcept;

  loop& loop_;
  std::vector<std::string> urls_;
  kept_connect_options kept_;
  rpc::client_options options_;
  back_off pauses_;
  /// The address in use, or the first to try.
  std::size_t current_ = 0;
  /// Whether no call has been answered since a connection last ended.
  bool unanswered_ = false;
  std::optional<error> last_failure_;
  time_point next_attempt_ = time_point::min();
  time_point doubtful_until_ = time_point::min();
};

}  // namespace rdmio::detail
