#pragma once

#include <rdmio/detail/language.hpp>

#include <memory>
#include <utility>

namespace rdmio::detail {
struct verbs_access;
}

namespace rdmio::verbs {

/// What every owner has in common.
///
/// The native object is shared with the objects that were made from it, and is destroyed after the
/// last of them. Owners may therefore be destroyed in any order and on any thread, also after the
/// device was removed. An owner that was default-constructed or moved from is empty: it may only
/// be tested, assigned to, destroyed, or asked for `native()`.
template <class Native, class State = void>
class owner {
 public:
  owner(const owner&) = delete;
  owner& operator=(const owner&) = delete;

  /// The raw handle, or null. Do not destroy it or change its context pointer.
  Native* native() const noexcept { return native_; }
  explicit operator bool() const noexcept { return native_ != nullptr; }

 protected:
  owner() = default;
  owner(Native* handle, std::shared_ptr<State> shared) noexcept
      : native_(handle), state_(std::move(shared)) {}
  owner(owner&& other) noexcept
      : native_(std::exchange(other.native_, nullptr)), state_(std::move(other.state_)) {}
  owner& operator=(owner&& other) noexcept {
    native_ = std::exchange(other.native_, nullptr);
    state_ = std::exchange(other.state_, nullptr);
    return *this;
  }
  ~owner() = default;

  const std::shared_ptr<State>& shared_state() const noexcept { return state_; }

 private:
  friend detail::verbs_access;

  Native* native_ = nullptr;
  std::shared_ptr<State> state_;
};

}  // namespace rdmio::verbs
