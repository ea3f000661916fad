#pragma once

#include <rdmio/detail/language.hpp>

#include <coroutine>
#include <cstddef>
#include <cstring>

// g++ 12.2 lays out the frame wrongly for a coroutine that awaits in the condition of an `if`,
// `while` or `switch` and has no local variable: it puts the condition first, which shifts the
// resume function, the destroy function and the promise. `std::coroutine_handle` then finds none of
// them, and the coroutine silently never runs. This file finds them either way.

namespace rdmio::detail {

/// The first base of a promise, by which it can be told from the words before it.
class promise_mark {
 public:
  promise_mark() = default;
  promise_mark(const promise_mark&) = delete;

  template <class Promise>
  static Promise& find(std::coroutine_handle<Promise> running) noexcept {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ == 12
    auto* const usual = reinterpret_cast<std::byte*>(&running.promise());
    const void* mark = nullptr;
    std::memcpy(&mark, usual, sizeof mark);
    if (mark == usual) [[likely]]
      return running.promise();
    // Keeps the branch, which is cheaper than computing both.
    asm volatile("");
    return *reinterpret_cast<Promise*>(usual + alignof(Promise));
#else
    return running.promise();
#endif
  }

 private:
  [[maybe_unused]] const void* self_ = this;
};

/// Resumes and destroys a coroutine.
class frame {
 public:
  frame() = default;
  /// `running` is the handle that the coroutine itself gave to an awaiter.
  template <class Promise>
  explicit frame(std::coroutine_handle<Promise> running) noexcept
      : handle_(running), shift_(&promise_mark::find(running) != &running.promise() ? 1 : 0) {}

  bool done() const noexcept { return shift_ != 0 ? entry_at(0) == nullptr : handle_.done(); }
  void resume() const {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ == 12
    // This compiler's frames are known, which saves the branch.
    entry_at(0)(handle_.address());
#else
    shift_ != 0 ? entry_at(0)(handle_.address()) : handle_.resume();
#endif
  }
  void destroy() const { shift_ != 0 ? entry_at(1)(handle_.address()) : handle_.destroy(); }

 private:
  using entry = void (*)(void*);

  entry entry_at(std::size_t index) const noexcept {
    entry found = nullptr;
    const auto* const start = static_cast<const std::byte*>(handle_.address());
    std::memcpy(static_cast<void*>(&found), start + (shift_ + index) * sizeof found, sizeof found);
    return found;
  }

  std::coroutine_handle<> handle_;
  /// In words.
  std::size_t shift_ = 0;
};

}  // namespace rdmio::detail
