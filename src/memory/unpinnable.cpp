#include "memory/unpinnable.hpp"

#include <functional>
#include <mutex>

#include "base/fork.hpp"

namespace rdmio::detail {
namespace {

struct unpinnable_ranges {
  std::mutex mutex;
  list<unpinnable> all;
};

}  // namespace

unpinnable::unpinnable(byte_view bytes) noexcept : bytes_(bytes) {
  auto& ranges = process_wide<unpinnable_ranges>();
  const std::scoped_lock lock(ranges.mutex);
  ranges.all.push_back(*this);
}

unpinnable::~unpinnable() {
  const std::scoped_lock lock(process_wide<unpinnable_ranges>().mutex);
  unlink();
}

bool unpinnable::any_within(byte_view bytes) noexcept {
  auto& ranges = process_wide<unpinnable_ranges>();
  const std::scoped_lock lock(ranges.mutex);
  for (const unpinnable* each = ranges.all.first(); each != nullptr;
       each = ranges.all.after(*each)) {
    if (std::less()(each->bytes_.data(), bytes.data() + bytes.size()) &&
        std::less()(bytes.data(), each->bytes_.data() + each->bytes_.size()))
      return true;
  }
  return false;
}

}  // namespace rdmio::detail
