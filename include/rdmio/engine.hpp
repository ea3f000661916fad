#pragma once

#include <rdmio/engine/operation.hpp>
#include <rdmio/engine/peer.hpp>
#include <rdmio/engine/pool.hpp>
#include <rdmio/engine/queue.hpp>
#include <rdmio/loop_options.hpp>
#include <rdmio/options.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio {

namespace detail {
class engine_core;
}  // namespace detail

struct engine_options {
  /// Up to 256. Each has a loop, and peers are spread over them. With 0 there is one loop that runs
  /// only in `poll`, and the engine belongs to one thread: that is for repeatable tests.
  unsigned threads = 2;
  /// For each loop. Its `log` is called on all of their threads.
  loop_options loop = {};
};

/// Moves blocks of memory between processes, under leases, on threads of its own.
///
/// Any thread may use it. But these members wait for a turn of its threads, and so throw
/// `std::logic_error` in a callback, as does a listener's `close`. A forked child may destroy what
/// it has inherited, and every use of that fails with `errc::closed`.
class engine {
 public:
  /// Throws `std::system_error` if the process has no threads or descriptors left, and
  /// `std::invalid_argument` for too many `threads`.
  engine();
  explicit engine(const engine_options& options);
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  /// Closes it, and so must not run in a callback.
  ~engine();

  /// These take the URLs and options of `rdmio::listen` and `rdmio::connect`. The other end must be
  /// an engine too.
  [[nodiscard]] result<engine_listener> listen(std::string_view url,
                                               const listen_options& options = {}) const;
  engine_operation<engine_peer> connect(std::string_view url,
                                        const connect_options& options = {}) const;

  /// The regions must have the same size, a multiple of `block_bytes`, and must not overlap. They
  /// all lie in the host's memory, or all on one GPU.
  engine_operation<engine_pool> register_pool(const std::vector<pool_region>& regions,
                                              std::size_t block_bytes,
                                              pool_options options = {}) const;

  /// Its own counters, and the sums of its loops' `loop_stats`, by name.
  [[nodiscard]] result<std::map<std::string, std::uint64_t>> counters() const;

  /// Closes its listeners, pools and peers, which get 2 s to take their last messages. When it
  /// returns, every operation has completed and no thread is left.
  void close() const;

  /// Without threads: does one turn of the loop, and returns whether there was any work.
  bool poll() const;

 private:
  // Shared with the handles, which may outlive this.
  std::shared_ptr<detail::engine_core> core_;
};

}  // namespace rdmio
