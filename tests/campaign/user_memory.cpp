#include "campaign/user_memory.hpp"

#include <algorithm>

namespace rdmio::campaign {

void user_memory::fill(std::string_view content, kind wanted, loop& home) {
  if (wanted == kind::pooled) pooled_ = home.allocate(content.size()).value_or(buffer());
  if (is_pooled())
    return void(std::ranges::copy(std::as_bytes(std::span(content)), pooled_.data()));
  own_ = content;
  if (wanted == kind::pinned && !own_.empty()) pinned_ = home.pin(own_).value();
}

void user_memory::retire(bool let_go) {
  std::ranges::fill(bytes(), std::byte{poison});
  if (!let_go) return;
  pinned_ = {};
  pooled_ = {};
}

std::string_view user_memory::text() const {
  if (!is_pooled()) return own_;
  return {reinterpret_cast<const char*>(pooled_.data()), pooled_.size()};
}

std::span<std::byte> user_memory::bytes() {
  return is_pooled() ? pooled_.bytes() : std::as_writable_bytes(std::span(own_));
}

memory_view user_memory::view() {
  if (is_pooled()) return pooled_;
  return pinned_.size() > 0 ? memory_view(pinned_) : memory_view(bytes());
}

}  // namespace rdmio::campaign
