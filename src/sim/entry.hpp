#pragma once

#include <cerrno>

#include "sim/world.hpp"

// What every C entry point does around its own work. All of these, and the bodies that they are
// given, return a positive errno value or zero.
namespace rdmio::sim {

inline bool check_alive(world& w, const object& subject, std::string_view use) {
  if (!subject.alive) {
    w.violate(rule::use_after_destroy, subject, std::string(use) + " after it was destroyed");
  }
  return subject.alive;
}

/// Locks, lets time pass, and runs `body(world&)` unless the call is to fail.
template <class Body>
int enter(call made, Body body) {
  const world_lock lock;
  world* w = lock.get();
  if (w == nullptr) return ENODEV;
  w->tick();
  if (const int injected = w->count(made)) return injected;
  return body(*w);
}

/// For a call on an object that stays in user space, and so outlasts the device's removal.
template <class T, class Handle, class Body>
int enter(call made, Handle* handle, Body body) {
  return enter(made, [&](world& w) {
    T& subject = *static_cast<T*>(handle);
    return check_alive(w, subject, made.name) ? body(w, subject) : EINVAL;
  });
}

/// For a call on an object that goes through the kernel.
template <class T, class Handle, class Body>
int command(call made, Handle* handle, Body body) {
  return enter<T>(made, handle, [&](world& w, T& subject) {
    return subject.home != nullptr && subject.home->removed ? EIO : body(w, subject);
  });
}

/// Checks the rules of destruction. Returns false if the object has to stay.
inline bool may_destroy(world& w, object& subject, std::string_view name) {
  if (!check_alive(w, subject, name)) return false;
  if (subject.users > 0) {
    w.violate(rule::destruction_order, subject,
              std::string(name) + " while other objects still depend on it");
    return false;
  }
  if (subject.unacknowledged != 0) {
    w.violate(rule::unacknowledged_events, subject,
              std::string(name) + " would wait for ever for a fetched event to be acknowledged");
  }
  return true;
}

/// A destroy that is made to fail still takes effect: its caller, mostly a destructor, can do
/// nothing about it, and must not be blamed for what would follow.
template <class T, class Handle, class Body>
int destroy(call made, Handle* handle, Body body) {
  const world_lock lock;
  world* w = lock.get();
  if (w == nullptr) return ENODEV;
  w->tick();
  const int injected = w->count(made);
  T& subject = *static_cast<T*>(handle);
  if (subject.destroy_failed) return injected;
  if (!may_destroy(*w, subject, made.name)) return subject.alive ? EBUSY : EINVAL;
  body(*w, subject);
  w->retire(subject);
  const bool needs_device = T::tag != object_kind::context &&
                            T::tag != object_kind::connection_id &&
                            T::tag != object_kind::completion_channel;
  const int error = injected == 0 && needs_device && subject.home->removed ? EIO : injected;
  subject.destroy_failed = error != 0;
  return error;
}

/// Waits, if the descriptor is a blocking one, until `events` is not empty.
template <class Queue>
int await_event(world& w, const object& source, const ready_flag& flag, const Queue& events) {
  if (!events.empty()) return 0;
  if (!flag.blocking()) return EAGAIN;
  while (events.empty()) {
    if (w.run_next()) continue;
    w.violate(rule::blocks_for_ever, source, "a blocking read, and no event is on its way");
    return EAGAIN;
  }
  return 0;
}

/// The convention of librdmacm, and of the calls that fetch events.
inline int minus_one_on(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

/// The convention of the calls that create something.
template <class T>
T* null_on(int error, T* created) {
  if (error == 0) return created;
  errno = error;
  return nullptr;
}

}  // namespace rdmio::sim
