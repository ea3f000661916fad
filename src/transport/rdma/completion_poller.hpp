#pragma once

#include <rdmio/verbs/completion_queue.hpp>

#include <array>
#include <cstdint>
#include <vector>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class rdma_link;

enum class work_kind : std::uint8_t { receive, send, probe, transfer };

/// A failed completion tells nothing but its request's id, so the id tells all.
struct work_id {
  /// The link's place at its completion queue. Below 2^24.
  std::uint32_t cq_slot;
  work_kind kind;
  std::uint32_t number = 0;

  constexpr std::uint64_t encode() const noexcept {
    return std::uint64_t{number} << 32 | std::uint64_t{cq_slot} << 8 |
           static_cast<std::uint8_t>(kind);
  }

  static constexpr work_id decode(std::uint64_t id) noexcept {
    return {static_cast<std::uint32_t>(id) >> 8, static_cast<work_kind>(id & 0xff),
            static_cast<std::uint32_t>(id >> 32)};
  }
};

/// What has a slot at a completion queue.
class completion_handler {
 public:
  virtual void on_completion(work_id id, const ibv_wc& done) noexcept = 0;
  virtual void fail(error cause) noexcept = 0;

 protected:
  ~completion_handler() = default;
};

/// A completion queue that links share. Each reserves room for all of its requests, so it cannot
/// overrun.
class completion_poller final : public poller {
 public:
  completion_poller(loop_core& loop, verbs::completion_queue queue) noexcept
      : loop_(loop), queue_(std::move(queue)), unreserved_(queue_.capacity()) {}
  virtual ~completion_poller() = default;

  const verbs::completion_queue& queue() const noexcept { return queue_; }
  bool has_room(std::uint32_t entries) const noexcept { return !broken_ && entries <= unreserved_; }
  bool unused() const noexcept { return occupied_ == 0; }

  /// Makes sure that the next `add_handler` needs no memory.
  void reserve_slot();
  /// `direct` is the handler again if it is an `rdma_link`, whose completions are too many for a
  /// virtual call each.
  std::uint32_t add_handler(completion_handler& handler, std::uint32_t entries,
                            rdma_link* direct = nullptr) noexcept;
  /// Call it once the link's queue pair is destroyed. Some cards leave its completions in the
  /// queue, so the slot is given out again only after the queue has been found empty.
  void vacate(std::uint32_t cq_slot) noexcept;

  bool poll() noexcept override;
  void arm() noexcept override;
  /// The queue has raised its event, and is no longer armed.
  void fired() noexcept;
  /// Delivers every completion that is in the queue now.
  void drain() noexcept;
  /// Fails every handler.
  void fail(const error& cause) noexcept;

 private:
  struct place {
    completion_handler* handler;
    std::uint32_t entries;
  };

  static constexpr std::size_t batch_size = 64;

  int fill_batch() noexcept;
  bool deliver_plain(const ibv_wc& done) const noexcept;
  void deliver_slowly(const ibv_wc& done) const noexcept;
  /// Takes whatever a poll has given. Returns whether that was any completion.
  bool take_batch(int count) noexcept;
  void free_vacated() noexcept;
  void heat() noexcept;

  loop_core& loop_;
  verbs::completion_queue queue_;
  std::array<ibv_wc, batch_size> batch_{};
  /// Both by slot.
  std::vector<rdma_link*> direct_;
  std::vector<place> places_;
  std::vector<std::uint32_t> vacated_;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t unreserved_;
  std::size_t occupied_ = 0;
  bool armed_ = false;
  bool broken_ = false;
};

}  // namespace rdmio::detail
