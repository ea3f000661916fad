#pragma once

#include <set>
#include <unordered_map>

#include "engine/block_stream.hpp"
#include "engine/pool_core.hpp"

namespace rdmio::detail {

/// The transfers that one end may have at the other at once. More wait their turn.
inline constexpr std::size_t most_open_transfers = 1024;

/// A read or write that has passed the checks of its own end.
struct transfer_start {
  /// First, so that it completes last.
  engine_promise done;
  rights what;
  lease_token token;
  std::shared_ptr<pool_core> pool;
  std::shared_ptr<const block_set> blocks;
};

/// The transfers that this end of a connection starts. It belongs to its loop's thread.
class transfer_client {
 public:
  transfer_client(loop& home, block_stream& stream, task_group& tasks) noexcept
      : loop_(home), stream_(stream), tasks_(tasks) {}

  void start(transfer_start order);
  void stop_all(const error& cause) noexcept;

  /// Stands for the transfers that have started so far.
  std::uint64_t mark() const noexcept { return next_number_; }
  /// Waits until the writes among those have completed. It serves one caller at a time.
  task<result<void>> wait_for_writes(std::uint64_t mark);

  /// Null if it has ended here.
  std::shared_ptr<block_transfer> find(std::uint64_t number) const noexcept;
  result<void> on_verdict(const engine_frame& said);

 private:
  /// It lasts until the verdict, which answers every request.
  struct open_request {
    std::weak_ptr<block_transfer> transfer;
    permit place;
  };

  task<> run(transfer_start order, std::uint64_t number);
  task<std::optional<error>> exchange(const transfer_start& order, std::uint64_t number,
                                      std::shared_ptr<block_transfer> own);

  loop& loop_;
  block_stream& stream_;
  task_group& tasks_;
  const semaphore places_{most_open_transfers};
  std::uint64_t next_number_ = 0;
  std::unordered_map<std::uint64_t, open_request> requests_;
  std::set<std::uint64_t> writes_;
  const event write_completed_;
  std::stop_source stopped_;
  std::optional<error> cause_;
};

}  // namespace rdmio::detail
