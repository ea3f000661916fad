#pragma once

#include <rdmio/detail/list.hpp>

#include "base/bytes.hpp"

namespace rdmio::detail {

/// Keeps cards from registering bytes whose pages will be replaced, since a card would go on using
/// the old ones. Thread-safe.
class unpinnable : public list_hook<unpinnable> {
 public:
  explicit unpinnable(byte_view bytes) noexcept;
  unpinnable(const unpinnable&) = delete;
  ~unpinnable();

  static bool any_within(byte_view bytes) noexcept;

 private:
  byte_view bytes_;
};

}  // namespace rdmio::detail
