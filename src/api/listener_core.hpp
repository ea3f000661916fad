#pragma once

#include <rdmio/listener.hpp>
#include <rdmio/task_group.hpp>

#include <list>
#include <optional>

#include "api/listener_group.hpp"
#include "connection/opening/handshake.hpp"

namespace rdmio::detail {

/// One loop's share of a listener: runs handshakes, asks the filter, and queues what passes.
/// The first of a group also owns the acceptors, and deals out their clients.
class listener_core final : private acceptor_events, private dependent {
 public:
  static result<listener> start(loop& owner, listen_settings settings);
  static result<listener> join(loop& owner, std::shared_ptr<listener_group> group);

  listener_core(loop& owner, std::shared_ptr<listener_group> group);
  virtual ~listener_core() { close(); }

  /// Points to it until it is closed. Null for a `listener` that has none.
  static listener_ref watch(const listener& handle) noexcept {
    return handle.core_ ? handle.core_->self_ : nullptr;
  }

  /// Returns whether the operation has finished.
  bool submit(accept_operation& added) noexcept;
  /// For an accept that is destroyed with its result untaken. Each that was served after it gets
  /// the connection of the one before.
  void take_back(accept_operation& gone) noexcept;
  void close() noexcept;
  /// No more clients will come. Those that are queued can still be accepted.
  void run_dry(const error& cause) noexcept;

  /// Null once the loop is gone.
  loop_core* home() const noexcept { return loop_ != nullptr ? &core_of(*loop_) : nullptr; }
  /// Whether this is a forked child, and the listener its parent's.
  bool inherited() const noexcept { return made_.inherited(); }
  const std::shared_ptr<listener_group>& group() const noexcept { return group_; }

 private:
  /// A client in its handshake. Destroying it drops the client.
  struct attempt {
    explicit attempt(loop& owner) : since(owner.now()), work(owner) {}

    time_point since;
    task_group work;
  };

  void on_arrival(std::unique_ptr<arrival> client) noexcept override;
  void on_exhausted() noexcept override;
  void on_broken(error cause) noexcept override;
  void loop_ending() noexcept override;

  void admit(std::unique_ptr<arrival> client) noexcept;
  void drop_slow_handshakes() noexcept;
  void follow_group() noexcept;
  task<> run_attempt(std::unique_ptr<arrival> client, std::list<attempt>::iterator entry);
  task<result<void>> shake_hands(arrival& client);
  task<result<void>> decide(handshake& talk, hello client);
  void serve() noexcept;

  loop* loop_;
  std::shared_ptr<listener_group> group_;
  listener_ref self_;
  std::vector<std::unique_ptr<acceptor>> acceptors_;
  std::list<attempt> attempts_;
  std::list<connection> ready_;
  std::uint64_t accepted_ = 0;
  list<accept_operation, operation_node> waiting_;
  /// Accepts whose results have not been taken yet, in the order of their connections.
  list<accept_operation, listener_core> served_;
  std::size_t broken_acceptors_ = 0;
  remote_call group_ended_;
  fork_mark made_;
  std::optional<error> ending_;
};

}  // namespace rdmio::detail
