#include "transport/shm/shm_path.hpp"

#include <algorithm>
#include <atomic>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "transport/shm/shared_window.hpp"
#include "transport/shm/shm_mapping.hpp"

namespace rdmio::detail {
namespace {

/// A few tens of microseconds, for which small messages and other connections wait.
constexpr std::size_t fetch_per_turn = std::size_t{256} << 10;

/// An arena's last page starts with a word that its owner sets before it takes its buffers back
/// from sends that the peer has not confirmed.
std::span<std::byte> buffers_of(std::span<std::byte> arena) noexcept {
  return arena.first(arena.size() - page_size());
}

std::atomic_ref<std::uint32_t> withdrawal_of(std::span<std::byte> arena) noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(&arena[buffers_of(arena).size()]));
}

/// Further on, that page has a word for each offer that can be open. It holds the offer's number
/// plus 1 once that has been recalled.
std::atomic_ref<std::uint64_t> recall_of(std::span<std::byte> arena, std::uint64_t offer) noexcept {
  constexpr std::size_t first = 64;
  auto* const words = reinterpret_cast<std::uint64_t*>(&arena[buffers_of(arena).size() + first]);
  return std::atomic_ref(words[offer % message_offer::most_open]);
}

}  // namespace

buffer_pool* shm_path::own_pool() noexcept {
  if (pool_) return pool_.get();
  const std::size_t size = std::min(largest_arena, loop_.options().buffer_limit);
  auto made = create_arena(size / page_size() * page_size());
  if (!made) return nullptr;
  arena_ = made->memory.bytes();
  shared_arena arena{std::move(made->memory), buffers_of(arena_).size()};
  arena_serial_ = arena.serial;
  if (had_memory([&] { pool_ = buffer_pool::in_arena(loop_, std::move(arena)); }))
    arena_file_ = std::move(made->file);
  return pool_.get();
}

result<std::unique_ptr<exposure>> shm_path::prepare_message(const memory_part& bytes) noexcept {
  if (arena_file_ && !link_.pass_to_peer(arena_file_))
    return system_failure("cannot pass the connection's buffers to the peer");
  arena_file_.reset();
  std::unique_ptr<exposure> made;
  if (!had_memory([&] { made = std::make_unique<exposure>(); })) return failure(out_of_memory());
  made->place.address = static_cast<std::uint64_t>(bytes.data - arena_.data());
  return made;
}

void shm_path::recall(std::uint64_t offer) noexcept {
  recall_of(arena_, offer).store(offer + 1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

std::unique_ptr<exposure> shm_path::prepare_shared(std::uint64_t id, std::size_t size,
                                                   pages& into) noexcept {
  return shared_window::create(id, size, into);
}

void shm_path::expose(exposure& prepared) noexcept {
  // Messages have no file of their own.
  auto* const window = dynamic_cast<shared_window*>(&prepared);
  if (window == nullptr) return;
  if (link_.pass_to_peer(window->file)) window->place.key = mapped_window::key;
  window->file.reset();
}

mapped_window shm_path::take_shared(std::uint64_t id) noexcept {
  link_.read_socket();
  const auto found = std::ranges::find(peer_windows_, id, &mapped_window::id);
  if (found == peer_windows_.end()) return {};
  mapped_window taken = std::move(*found);
  peer_windows_.erase(found);
  return taken;
}

descriptor shm_path::take_gpu_file() noexcept {
  link_.read_socket();
  return std::move(peer_gpu_file_);
}

void shm_path::adopt(descriptor file) noexcept {
  if (!is_sealed(file)) {
    peer_gpu_file_ = std::move(file);
  } else if (is_arena(file)) {
    if (peer_arena_.bytes().empty()) peer_arena_ = map_peer_arena(file).value_or(pages());
  } else if (peer_windows_.size() < mapped_window::most) {
    if (auto mapped = map_peer_window(file))
      had_memory([&] { peer_windows_.emplace_back(std::move(*mapped)); });
  }
}

result<void> shm_path::prepare(direct_job& job) noexcept {
  if (peer_arena_.bytes().empty()) link_.read_socket();
  const std::size_t size = peer_arena_.bytes().empty() ? 0 : buffers_of(peer_arena_.bytes()).size();
  if (job.remote.address <= size && job.local.size <= size - job.remote.address) return {};
  return failure(errc::no_resources, "the peer's buffers could not be mapped");
}

result<bool> shm_path::issue(direct_job& job) noexcept {
  if (!had_memory([&] { jobs_.push_back(&job); })) return failure(out_of_memory());
  job.started = true;
  job.in_flight = 1;
  link_.stay_awake();
  return true;
}

void shm_path::work() noexcept {
  direct_job& job = *jobs_.front();
  const std::span<std::byte> arena = peer_arena_.bytes();
  const transfer piece = job.next_piece(fetch_per_turn);
  std::memcpy(job.local.data + piece.local_offset, &arena[job.remote.address + piece.remote_offset],
              piece.size);
  // If the peer has ended or cancelled meanwhile, what was copied may be the buffer's next
  // contents.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (withdrawal_of(arena).load(std::memory_order_relaxed) != 0) return jobs_.clear();
  const bool recalled =
      recall_of(arena, job.offer).load(std::memory_order_relaxed) == job.offer + 1;
  if (!recalled && !job.exhausted()) return;
  jobs_.erase(jobs_.begin());
  recalled ? job.on_recalled() : job.piece_done();
}

void shm_path::cut(bool /*orderly*/) noexcept {
  jobs_.clear();
  peer_arena_ = {};
  peer_windows_.clear();
  peer_gpu_file_.reset();
  arena_file_.reset();
  if (!pool_) return;
  withdrawal_of(arena_).store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  pool_.reset();
}

}  // namespace rdmio::detail
