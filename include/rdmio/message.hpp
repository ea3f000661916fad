#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

namespace rdmio {

class memory_view;

namespace detail {
struct block;
class receiver;
void release(block& held) noexcept;
}  // namespace detail

/// Owns the bytes of one received message, which start on an 8-byte boundary.
///
/// Keep it as long as you like: it holds back no connection. It may be moved to any thread and
/// destroyed there, even after its loop.
class message {
 public:
  message() = default;
  message(message&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), bytes_(std::exchange(other.bytes_, {})) {}
  message& operator=(message&& other) noexcept {
    message taken(std::move(other));
    std::swap(block_, taken.block_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }
  ~message() {
    if (block_ != nullptr) detail::release(*block_);
  }

  std::span<const std::byte> bytes() const noexcept { return bytes_; }
  std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }
  std::size_t size() const noexcept { return bytes_.size(); }
  bool empty() const noexcept { return bytes_.empty(); }

 private:
  friend detail::receiver;
  friend memory_view;

  detail::block* block_ = nullptr;
  std::span<const std::byte> bytes_;
};

}  // namespace rdmio
