#include "memory/region.hpp"

#include <algorithm>
#include <atomic>

#include "memory/pages.hpp"
#include "memory/registrar.hpp"

namespace rdmio::detail {
namespace {

/// A card may know a dma-buf by any address that has the right offset in its page.
std::byte* device_address(std::uint64_t offset) noexcept {
  constexpr std::uintptr_t base = std::uintptr_t{1} << 30;
  return reinterpret_cast<std::byte*>(base + offset % page_size());
}

}  // namespace

std::uint64_t next_serial() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

region::region(byte_view bytes, traits kind) noexcept
    : data_(const_cast<std::byte*>(bytes.data())),
      size_(bytes.size()),
      kind_(kind),
      serial_(next_serial()) {}

region::region(descriptor file, std::uint64_t offset, std::size_t size) noexcept
    : data_(device_address(offset)),
      size_(size),
      serial_(next_serial()),
      file_(std::move(file)),
      file_offset_(offset) {}

region::~region() {
  if (made_.inherited()) return;
  for (const std::weak_ptr<registrar>& user : users_) {
    if (const auto alive = user.lock()) alive->forget(*this);
  }
}

void region::note(const std::shared_ptr<registrar>& user) {
  const std::scoped_lock lock(mutex_);
  ever_registered_ = true;
  std::erase_if(users_, [&](const std::weak_ptr<registrar>& known) {
    return known.expired() || (!known.owner_before(user) && !user.owner_before(known));
  });
  users_.push_back(user);
}

}  // namespace rdmio::detail
