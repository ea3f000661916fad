#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <map>
#include <memory>
#include <vector>

#include "connection/rails/mirrored_bytes.hpp"
#include "connection/rma/atomic_claim.hpp"
#include "loop/sources.hpp"
#include "memory/gpu/gpu_gate.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

class connection_context;

class exposed_windows;

/// Behind a `window`.
struct window_state final : list_hook<window_state>, dependent {
  enum class stage { queued, opening, open, revoking, closing };

  window_state() = default;
  window_state(const window_state&) = delete;
  virtual ~window_state();

  void loop_ending() noexcept override { home = nullptr; }
  bool has_remote_key() const noexcept { return on_card && !on_card->local_key; }
  bool card_is_busy() const noexcept { return on_card && on_card->busy(); }

  /// Kept after its connection has ended, for the callback of a late `revoke`.
  scheduler* home = nullptr;
  /// Null once access is cut.
  exposed_windows* table = nullptr;
  stage reached = stage::queued;
  std::uint64_t id = 0;
  memory_part bytes;
  /// Before `on_card`, which must go first.
  block_share share;
  /// Likewise. Those of `connection::share`.
  pages own_pages;
  bool is_mapped = false;
  rights allowed = rights::none;
  std::unique_ptr<exposure> on_card;
  registration_tries tries;
  gpu_gate gate;
  atomic_claim atomics;
  bool card_serves_atomics = false;
  /// Until it is open.
  expose_request* creator = nullptr;
  list<revoke_request, operation_node> revokers;
  timer deadline;

  // For a mirror on a rail.
  /// Called when access is cut.
  std::optional<continuation> on_ended;
  bool of_message = false;
  bool revoke_once_open = false;
  std::int8_t nearer = 0;
};

struct window_access {
  static std::unique_ptr<window_state>& state(window& handle) noexcept { return handle.state_; }
  static std::uint64_t id(const remote_window& named) noexcept { return named.id_; }
  static std::uint64_t offset(const remote_window& named) noexcept { return named.offset_; }
  static remote_window name(std::uint64_t id, std::uint64_t offset, std::uint64_t size,
                            rights allowed, bool at_owner = false) noexcept;
};

/// The windows that this end offers, from `expose` until the peer has released them.
class exposed_windows {
 public:
  explicit exposed_windows(connection_context& owner) noexcept : context_(owner) {}

  /// It may complete the request before returning.
  result<void> submit(expose_request& added);
  void withdraw(expose_request& pending, errc why) noexcept;
  /// Makes `added` a window on the same bytes. False if it cannot.
  bool mirror(window_state& added, const mirrored_bytes& original) noexcept;
  /// Visits those that a new rail should mirror.
  void for_each_open(const mirror_visitor& visit) const noexcept;
  void on_mirror_ended(std::uint64_t id) noexcept;
  void revoke(window_state& offered) noexcept;
  /// Also those that have yet to open.
  void revoke_all() noexcept;
  /// Cuts access now. Never call it inside a link's event.
  void cut(window_state& offered) noexcept;

  /// The bytes behind a request that the loop serves.
  exposed_bytes reach(std::uint64_t id, std::uint64_t offset, std::uint64_t size,
                      rights wanted) const noexcept;
  /// Whether it may be one that has been cut, which the peer can still take for open.
  bool may_have_cut(std::uint64_t id) const noexcept {
    return !windows_.contains(id) && unreleased_ > windows_.size() - closing_;
  }
  /// False if the peer had nothing to release.
  bool on_released(std::uint64_t id) noexcept;

  /// The keys are gone. Open windows get new ones on the next path.
  void on_path_lost() noexcept;
  void pump() noexcept;
  /// Gives their keys to those that have had to wait for one.
  result<void> give_keys() noexcept;
  /// Whether no window of the user's is left at either end, and the card is working on none.
  bool settled() const noexcept {
    return windows_.size() == windows_.count(test_window_id) && unreleased_ == windows_.size() &&
           !(test_window_ && test_window_->card_is_busy());
  }
  void stop(const error& cause) noexcept;
  scheduler& loop() const noexcept;

 private:
  result<void> vet(const expose_request& added) const;
  result<void> give_pages(window_state& added);
  result<void> enqueue(window_state& added);
  result<void> give_key(window_state& added);
  result<void> prepare_key(window_state& added);
  result<void> claim_atomics(window_state& added, bool by_card);
  result<void> add_test_window();

  bool announce(window_state& queued) noexcept;
  void settle(window_state& offered) noexcept;
  void on_settled(window_state& offered) noexcept;
  void forget(window_state& offered) noexcept;

  connection_context& context_;
  std::map<std::uint64_t, window_state*> windows_;
  list<window_state> queued_;
  /// Those that wait for a path or a registration, to get a key.
  list<window_state> unkeyed_;
  /// Ids whose `revoke` frame waits for room. It has the capacity for every window.
  std::vector<std::uint64_t> revocations_;
  std::uint64_t next_id_ = 0;
  /// How many the peer's table may hold, those in `queued_` included.
  std::size_t unreleased_ = 0;
  /// Those of `windows_` that the peer has released.
  std::size_t closing_ = 0;
  /// Of the windows whose pages the peer can map.
  std::size_t mapped_ = 0;
  std::size_t mapped_bytes_ = 0;
  bool all_revoked_ = false;
  std::uint64_t test_word_ = test_word;
  std::unique_ptr<window_state> test_window_;
};

}  // namespace rdmio::detail
