#pragma once

#include <rdmio/verbs/owner.hpp>

#include <memory>
#include <utility>

#include "base/fork.hpp"

namespace rdmio::detail {

struct verbs_access {
  template <class Native, class State>
  static const std::shared_ptr<State>& state_of(const verbs::owner<Native, State>& object) {
    return object.state_;
  }
};

/// A share in an owner's object, which keeps it alive.
template <class Owner>
const auto& share(const Owner& object) {
  return verbs_access::state_of(object);
}

template <class Owner>
std::shared_ptr<void> share_if_given(const Owner* object) {
  return object != nullptr ? share(*object) : nullptr;
}

/// Calls `destroy(handle)` when the last share goes, and releases `parents` only after that.
/// Its status is ignored: it fails only on a removed device, where the kernel has cleaned up.
/// A forked child leaves the object to its parent.
template <class Native, class Destroy, class... Parents>
std::shared_ptr<void> adopt(Native* handle, Destroy destroy, Parents... parents) {
  return std::shared_ptr<Native>(handle, [destroy = std::move(destroy), made = fork_mark(),
                                          ... kept = std::move(parents)](Native* doomed) {
    if (!made.inherited()) destroy(doomed);
    (static_cast<void>(kept), ...);
  });
}

}  // namespace rdmio::detail
