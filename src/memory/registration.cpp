#include "memory/registration.hpp"

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/fork.hpp"
#include "memory/gpu/gpu.hpp"
#include "memory/pages.hpp"
#include "memory/region.hpp"
#include "memory/unpinnable.hpp"

namespace rdmio::detail {
namespace {

struct registration_totals {
  std::atomic<std::size_t> count = 0;
  std::atomic<std::size_t> bytes_outside_pools = 0;
  std::atomic<std::size_t> by_dmabuf = 0;
  std::atomic<std::size_t> by_peer_memory = 0;
};

registration_totals& totals() noexcept { return process_wide<registration_totals>(); }

}  // namespace

std::size_t registration::count() noexcept { return totals().count; }
std::size_t registration::bytes_outside_pools() noexcept { return totals().bytes_outside_pools; }
std::size_t registration::count_by_dmabuf() noexcept { return totals().by_dmabuf; }
std::size_t registration::count_by_peer_memory() noexcept { return totals().by_peer_memory; }

void registration::start(loop_core& loop, std::shared_ptr<const void> domain) noexcept {
  if (pooled_) {
    // As the packet pools' spare blocks do, it leaves the last quarter to new connections.
    auto share =
        locked_share::take(round_up(bytes_.size, page_size()), locked_share::budget() / 4 * 3);
    if (!share) {
      memory_ = failure(locked_share::refusal(bytes_.size));
      return finished_.store(true, std::memory_order_release);
    }
    share_.emplace(std::move(*share));
  }
  if (!is_large()) return make();
  auto begun = or_out_of_memory([&] {
    return worker_call::start(loop, [wanted = weak_from_this(), kept = std::move(domain)] {
      if (const auto alive = wanted.lock()) alive->make();
    });
  });
  if (!begun) return make();
  worker_.emplace(std::move(*begun));
}

/// The key covers just these bytes, whatever allocation they lie in.
result<verbs::memory_region> registration::make_on_gpu() {
  const std::span bytes(bytes_.data, bytes_.size);
  const auto refuse = [this](const std::string& why) {
    return failure(errc::unsupported, "the card cannot reach the memory of GPU " +
                                          std::to_string(gpu_->facts().number) + ": " + why);
  };
  if (const auto allowed = gpu_->prepare_for_card(bytes); !allowed)
    return refuse(allowed.error().message());
  const auto exported = gpu_->export_dmabuf(bytes);
  auto by_dmabuf = exported ? verbs::memory_region::create_from_dmabuf(
                                  *domain_, exported->file.get(), exported->offset, bytes.size(),
                                  reinterpret_cast<std::uintptr_t>(bytes.data()), access_)
                            : failure(exported.error());
  way_ = by_dmabuf ? &totals().by_dmabuf : &totals().by_peer_memory;
  if (by_dmabuf) return by_dmabuf;
  auto by_module = verbs::memory_region::create(*domain_, bytes, access_);
  if (by_module || by_module.error() == errc::no_device) return by_module;
  // A shortage may pass.
  if (by_dmabuf.error() == errc::no_resources) return by_dmabuf;
  if (by_module.error() == errc::no_resources) return by_module;
  return refuse("not as a dma-buf (" + by_dmabuf.error().message() +
                "), nor through the module nvidia-peermem (" +
                std::generic_category().message(by_module.error().system_errno()) + ")");
}

void registration::make() noexcept {
  memory_ = or_out_of_memory([this]() -> result<verbs::memory_region> {
    if (gpu_ != nullptr) return make_on_gpu();
    if (!bytes_.on_device && unpinnable::any_within({bytes_.data, bytes_.size}))
      return failure(errc::unsupported, "no card may register pages that a peer has mapped");
    if (!bytes_.on_device)
      return verbs::memory_region::create(*domain_, {bytes_.data, bytes_.size}, access_);
    return verbs::memory_region::create_from_dmabuf(
        *domain_, bytes_.home->file(), bytes_.home->file_offset_of(bytes_.data), bytes_.size,
        reinterpret_cast<std::uintptr_t>(bytes_.data), access_);
  });
  if (memory_) {
    ++totals().count;
    if (way_ != nullptr) ++*way_;
    totals().bytes_outside_pools += pinned_outside_pools();
  }
  finished_.store(true, std::memory_order_release);
}

registration::~registration() {
  if (!status()) return;
  --totals().count;
  if (way_ != nullptr) --*way_;
  totals().bytes_outside_pools -= pinned_outside_pools();
}

result<void> registration::status() const noexcept {
  if (!finished_.load(std::memory_order_acquire)) return failure(errc::would_block);
  if (!memory_) return failure(memory_.error());
  return {};
}

/// The kernel pins whole pages.
std::size_t registration::pinned_outside_pools() const noexcept {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes_.data) % page_size();
  return share_ || bytes_.on_device ? 0 : round_up(lead + bytes_.size, page_size());
}

}  // namespace rdmio::detail
