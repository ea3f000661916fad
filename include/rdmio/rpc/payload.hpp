#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>

#include <cstddef>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>

namespace rdmio::detail {
class rpc_connection;
class rpc_session;

/// Parts whose bytes outlast the expression that names the list.
template <class List>
concept view_list = std::ranges::input_range<List> &&
                    std::constructible_from<memory_view, std::ranges::range_reference_t<List>> &&
                    (std::ranges::borrowed_range<List> ||
                     std::ranges::borrowed_range<std::ranges::range_value_t<List>> ||
                     std::same_as<std::ranges::range_value_t<List>, memory_view>);

}  // namespace rdmio::detail

namespace rdmio::rpc {

/// Owns the bytes of a request or a reply, which start on an 8-byte boundary. Like a `message`, it
/// may be kept for any time and moved to any thread.
class payload {
 public:
  payload() = default;
  payload(payload&& other) noexcept
      : frame_(std::move(other.frame_)), offset_(std::exchange(other.offset_, 0)) {}
  payload& operator=(payload&& other) noexcept {
    frame_ = std::move(other.frame_);
    offset_ = std::exchange(other.offset_, 0);
    return *this;
  }
  ~payload() = default;

  std::span<const std::byte> bytes() const noexcept { return frame_.bytes().subspan(offset_); }
  std::string_view text() const noexcept { return {frame_.text().data() + offset_, size()}; }
  std::size_t size() const noexcept { return frame_.size() - offset_; }
  bool empty() const noexcept { return size() == 0; }
  /// For sending it on, or writing it to a window, without a copy.
  memory_view view() const& { return memory_view(frame_).view(offset_); }
  void view() const&& = delete;

 private:
  friend detail::rpc_connection;
  friend detail::rpc_session;
  payload(message&& frame, std::size_t offset) noexcept
      : frame_(std::move(frame)), offset_(offset) {}

  message frame_;
  std::size_t offset_ = 0;
};

}  // namespace rdmio::rpc
