#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/memory.hpp>

#include <span>
#include <string>
#include <string_view>

namespace rdmio::campaign {

/// What memory is filled with once the library has no more business with it.
inline constexpr char poison = '\x5a';

/// The program's side of an operation or a window: ordinary, pinned or pooled memory.
class user_memory {
 public:
  enum class kind { ordinary, pinned, pooled };

  /// Ordinary memory stands in if the pool is at its limit.
  void fill(std::string_view content, kind wanted, loop& home);
  /// Poisons the bytes. If `let_go`, it also unpins or frees them, which a card must not notice.
  void retire(bool let_go);
  bool is_poison() const { return text().find_first_not_of(poison) == std::string_view::npos; }

  std::string_view text() const;
  std::size_t size() const { return text().size(); }
  std::span<std::byte> bytes();
  memory_view view();
  bool is_pooled() const { return pooled_.size() > 0; }
  buffer take_buffer() { return std::move(pooled_); }

 private:
  std::string own_;
  memory pinned_;
  buffer pooled_;
};

}  // namespace rdmio::campaign
