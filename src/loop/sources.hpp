#pragma once

#include <rdmio/detail/list.hpp>

// The ways in which the layers above plug into a loop. The loop calls none of them from inside a
// user's code, and none of them may call a user's code.

namespace rdmio::detail {

/// Work that is found by looking, such as a completion queue or a ring. The loop looks on every
/// turn while it is hot. Before sleeping, or when many are hot and this one is idle, the loop arms
/// it and forgets it, until its descriptor fires and it calls `loop_core::heat`.
class poller : public list_hook<poller> {
 public:
  /// Returns whether there was work.
  virtual bool poll() noexcept = 0;
  /// Makes later work raise an event on a watched descriptor. The loop polls once more afterwards.
  /// If that poll finds work it is hot again, even if the work has closed it.
  virtual void arm() noexcept = 0;

  /// Where its next work will show, if it knows. The loop prefetches that.
  const void* watched = nullptr;

  /// For the loop.
  bool worked_lately = false;
  int idle_rounds = 0;

 protected:
  ~poller() = default;
};

/// Output that has been packed, and must leave before the turn ends.
class flusher : public list_hook<flusher> {
 public:
  virtual void flush_turn() noexcept = 0;

 protected:
  ~flusher() = default;
};

/// An object that a user may keep after its loop is gone.
class dependent : public list_hook<dependent> {
 public:
  /// Must let go of everything that belongs to the loop.
  virtual void loop_ending() noexcept = 0;

 protected:
  ~dependent() = default;
};

/// State that a higher layer keeps for each loop. It is made on first use, and destroyed after the
/// loop's tasks, newest first.
class service {
 public:
  virtual ~service() = default;
};

}  // namespace rdmio::detail
