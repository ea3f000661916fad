#pragma once

#include <rdmio/engine.hpp>

#include <atomic>
#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "engine/engine_thread.hpp"

namespace rdmio::detail {

struct engine_counters {
  using counter = std::atomic<std::uint64_t>;

  counter leases_granted, leases_revoked, leases_expired;
  counter reads, writes, bytes_read, bytes_written, transfers_failed;
  counter transfers_served, bytes_served, transfers_denied;
};

/// What an engine's handles and threads share. Any thread may use it.
class engine_core {
 public:
  explicit engine_core(const engine_options& options);

  /// Why no work can start, if so. Ask before taking any lock.
  result<void> usable() const noexcept;
  bool inherited() const noexcept { return made_.inherited(); }
  /// Requested when the engine begins to close.
  std::stop_token closing() const noexcept { return closing_.get_token(); }
  void close();

  std::span<const std::unique_ptr<engine_thread>> threads() const noexcept { return threads_; }
  /// Each in turn.
  engine_thread& next_thread() noexcept { return *threads_[turns_++ % threads_.size()]; }
  /// The same with turns of their own, so that no other work can bunch the peers.
  engine_thread& next_peer_thread() noexcept { return *threads_[peer_turns_++ % threads_.size()]; }
  bool is_polled() const noexcept { return is_polled_; }
  time_point now() const;

  /// The leases that hold, by the number in their tokens.
  std::uint64_t new_lease_number() noexcept { return ++counters.leases_granted; }
  void add_lease(std::uint64_t number, std::shared_ptr<lease_core> added);
  void remove_lease(std::uint64_t number) noexcept;
  /// Null unless all of the token is right.
  std::shared_ptr<lease_core> find_lease(const lease_token& token);

  result<std::map<std::string, std::uint64_t>> count();

  engine_counters counters;

 private:
  const process_mark made_;
  clock* const clock_;
  const bool is_polled_;
  std::vector<std::unique_ptr<engine_thread>> threads_;
  std::atomic<std::size_t> turns_ = 0;
  std::atomic<std::size_t> peer_turns_ = 0;
  std::stop_source closing_;
  std::mutex closing_mutex_;

  std::mutex leases_mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<lease_core>> leases_;
};

}  // namespace rdmio::detail
