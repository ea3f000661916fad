#include "memory/registration.hpp"

#include <rdmio/verbs/process.hpp>

#include "base/bytes.hpp"
#include "base/fork.hpp"
#include "memory/pages.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {
namespace {

struct registration_totals {
  std::atomic<std::size_t> count = 0;
  std::atomic<std::size_t> bytes_outside_pools = 0;
};

registration_totals& totals() noexcept { return process_wide<registration_totals>(); }

/// A dma-buf has no pages to pin, and the kernel refuses at once what is past the limit.
bool takes_long(const memory_part& bytes) noexcept {
  return bytes.size > registration::largest_on_loop && !bytes.on_device &&
         bytes.size <= verbs::locked_memory_limit().value_or(SIZE_MAX);
}

}  // namespace

std::size_t registration::count() noexcept { return totals().count; }
std::size_t registration::bytes_outside_pools() noexcept { return totals().bytes_outside_pools; }

registration_ptr registration::start(loop_core& loop,
                                     std::shared_ptr<const verbs::protection_domain> domain,
                                     const memory_part& bytes, unsigned access,
                                     std::optional<locked_share> share) {
  auto made = std::make_shared<registration>(*domain, bytes, access, std::move(share));
  if (takes_long(bytes)) {
    auto begun = worker_call::start(loop, [wanted = std::weak_ptr(made), kept = std::move(domain)] {
      if (const auto alive = wanted.lock()) alive->make();
    });
    if (begun) {
      made->worker_.emplace(std::move(*begun));
      return made;
    }
  }
  made->make();
  return made;
}

void registration::make() noexcept {
  memory_ = or_out_of_memory([this] {
    if (!bytes_.on_device)
      return verbs::memory_region::create(*domain_, {bytes_.data, bytes_.size}, access_);
    return verbs::memory_region::create_from_dmabuf(
        *domain_, bytes_.home->file(), bytes_.home->file_offset_of(bytes_.data), bytes_.size,
        reinterpret_cast<std::uintptr_t>(bytes_.data), access_);
  });
  if (memory_) {
    ++totals().count;
    totals().bytes_outside_pools += pinned_outside_pools();
  }
  finished_.store(true, std::memory_order_release);
}

registration::~registration() {
  if (!status()) return;
  --totals().count;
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
