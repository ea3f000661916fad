#pragma once

#include <vector>

#include "base/descriptor.hpp"
#include "memory/buffer_pool.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

/// Large messages with one copy. Each end may have an arena, from which `connection::allocate`
/// takes its buffers, and which the peer maps read-only to fetch messages from. It also passes
/// the pages of shared windows.
class shm_path final : public direct_path {
 public:
  /// What it needs of its link.
  class host {
   public:
    /// False if the socket has no room just now.
    virtual bool pass_to_peer(const descriptor& file) noexcept = 0;
    /// Reads the socket, so that a file which is on its way gets to `adopt`.
    virtual void read_socket() noexcept = 0;
    /// Has `work` called on the loop's next turns.
    virtual void stay_awake() noexcept = 0;

   protected:
    ~host() = default;
  };

  shm_path(loop_core& loop, host& link) noexcept : loop_(loop), link_(link) {}
  virtual ~shm_path() = default;

  bool is_card() const noexcept override { return false; }
  buffer_pool* own_pool() noexcept override;
  bool can_lend(const memory_part& bytes) const noexcept override {
    return pool_ && bytes.home->kind().arena == arena_serial_;
  }
  std::size_t most_exposures() const noexcept override { return SIZE_MAX; }
  bool may_expose(std::size_t /*count*/) noexcept override { return true; }
  result<std::unique_ptr<exposure>> prepare_message(const memory_part& bytes) noexcept override;
  std::unique_ptr<exposure> prepare_shared(std::uint64_t id, std::size_t size,
                                           pages& into) noexcept override;
  void expose(exposure& prepared) noexcept override;
  mapped_window take_shared(std::uint64_t id) noexcept override;
  bool pass_gpu_file(const descriptor& file) noexcept override { return link_.pass_to_peer(file); }
  descriptor take_gpu_file() noexcept override;
  bool can_recall() const noexcept override { return true; }
  void recall(std::uint64_t offer) noexcept override;
  result<void> prepare(direct_job& job) noexcept override;
  result<bool> issue(direct_job& job) noexcept override;
  void cut(bool orderly) noexcept override;

  /// Takes a window of the peer's, the file of its GPU's slots, or its arena, of which only the
  /// first counts.
  void adopt(descriptor file) noexcept;
  bool has_work() const noexcept { return !jobs_.empty(); }
  /// Copies for a short while.
  void work() noexcept;

 private:
  loop_core& loop_;
  host& link_;

  pool_ptr<buffer_pool> pool_;
  std::span<std::byte> arena_;
  std::uint64_t arena_serial_ = 0;
  /// Until it has been passed.
  descriptor arena_file_;

  pages peer_arena_;
  /// Those whose frames have yet to be read.
  std::vector<mapped_window> peer_windows_;
  descriptor peer_gpu_file_;
  std::vector<direct_job*> jobs_;
};

}  // namespace rdmio::detail
