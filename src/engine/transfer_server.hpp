#pragma once

#include <unordered_map>

#include "engine/block_stream.hpp"
#include "engine/lease_core.hpp"

namespace rdmio::detail {

/// The transfers that the peer of a connection starts on this engine's leases. It belongs to its
/// loop's thread.
class transfer_server {
 public:
  transfer_server(engine_core& engine, loop& home, block_stream& stream, task_group& tasks) noexcept
      : engine_(engine), loop_(home), stream_(stream), tasks_(tasks) {}

  result<void> on_request(const engine_frame& said);
  /// Null if it has ended here.
  std::shared_ptr<block_transfer> find(std::uint64_t number) const noexcept;
  void stop_all() const noexcept { stopped_.request_stop(); }

 private:
  task<> serve(std::shared_ptr<block_transfer> own, engine_frame_header header, request_body asked);
  task<result<void>> check_memory(lease_core& lease);
  task<std::optional<error>> exchange(block_transfer& own, lease_core& lease,
                                      engine_frame_header header);
  task<> send_verdict(std::uint64_t number, result<void> verdict, event sent);

  engine_core& engine_;
  loop& loop_;
  block_stream& stream_;
  task_group& tasks_;
  /// Until their verdicts have left.
  std::unordered_map<std::uint64_t, std::weak_ptr<block_transfer>> open_;
  std::stop_source stopped_;
};

}  // namespace rdmio::detail
