#include "memory/locked_budget.hpp"

#include <rdmio/verbs/process.hpp>

#include <atomic>
#include <cstdint>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

struct locked_total {
  std::atomic<std::size_t> bytes = 0;
};

std::atomic<std::size_t>& total_used() noexcept { return process_wide<locked_total>().bytes; }

}  // namespace

std::size_t locked_share::budget() noexcept {
  return verbs::locked_memory_limit().value_or(SIZE_MAX) / 2;
}

std::size_t locked_share::used() noexcept { return total_used().load(); }

std::optional<locked_share> locked_share::take(std::size_t size, std::size_t ceiling) noexcept {
  std::size_t before = used();
  do {
    if (before + size > ceiling) return std::nullopt;
  } while (!total_used().compare_exchange_weak(before, before + size));
  return locked_share(size);
}

error locked_share::refusal(std::size_t size) noexcept {
  return worded(errc::no_resources, [size] {
    return "cannot register " + format_size(size) +
           " more for buffers: the locked-memory limit is " + format_size(2 * budget()) +
           ", and pools keep to half (raise `ulimit -l`)";
  });
}

locked_share::~locked_share() {
  if (!made_.inherited()) total_used() -= size_;
}

}  // namespace rdmio::detail
