#pragma once

#include <rdmio/listener.hpp>
#include <rdmio/task_group.hpp>

#include <deque>
#include <list>
#include <optional>

#include "connection/opening/handshake.hpp"
#include "connection/opening/listener_group.hpp"

namespace rdmio::detail {

/// One loop's share of a listener: runs handshakes, asks the filter, and queues what passes.
/// The first of a group also owns the acceptors, and deals out their clients.
class listener_core final : private acceptor_events, private dependent {
 public:
  static result<listener> start(loop& owner, listen_settings settings);
  static result<listener> join(loop& owner, std::shared_ptr<listener_group> group);

  listener_core(loop& owner, std::shared_ptr<listener_group> group);
  virtual ~listener_core() { close(); }

  /// Returns whether the operation has finished.
  bool submit(accept_operation& added);
  void close() noexcept;
  /// No more clients will come. Those that are queued can still be accepted.
  void run_dry(const error& cause) noexcept;

  /// Null once the loop is gone.
  loop_core* home() const noexcept { return loop_ != nullptr ? &core_of(*loop_) : nullptr; }
  const std::shared_ptr<listener_group>& group() const noexcept { return group_; }

 private:
  /// A client in its handshake. Destroying it drops the client.
  struct attempt {
    explicit attempt(loop& owner) : since(owner.now()), work(owner) {}

    time_point since;
    task_group work;
  };

  void on_arrival(std::unique_ptr<arrival> client) override;
  void on_exhausted() override;
  void on_broken(error cause) override;
  void loop_ending() noexcept override;

  void admit(std::unique_ptr<arrival> client);
  void drop_slow_handshakes();
  task<> run_attempt(std::unique_ptr<arrival> client, std::list<attempt>::iterator entry);
  task<result<void>> shake_hands(arrival& client);
  result<void> decide(handshake& talk, const hello& client);
  void serve() noexcept;

  loop* loop_;
  std::shared_ptr<listener_group> group_;
  listener_ref self_;
  std::vector<std::unique_ptr<acceptor>> acceptors_;
  std::list<attempt> attempts_;
  std::deque<connection> ready_;
  list<accept_operation, operation_node> waiting_;
  std::optional<error> ending_;
};

}  // namespace rdmio::detail
