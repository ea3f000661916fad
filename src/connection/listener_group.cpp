#include "connection/listener_group.hpp"

#include "base/failure.hpp"
#include "connection/listener_core.hpp"

namespace rdmio::detail {

result<void> listener_group::join(member added) {
  const std::scoped_lock lock(mutex_);
  if (ending_) return failure(in_context("cannot join the listener on " + address, *ending_));
  members_.push_back(std::move(added));
  return {};
}

void listener_group::leave(const listener_ref& listener) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase_if(members_, [&](const member& known) { return known.listener == listener; });
}

listener_group::member listener_group::next(transport_kind kind) {
  const std::scoped_lock lock(mutex_);
  return members_[turns_[kind]++ % members_.size()];
}

void listener_group::end(const error& cause) noexcept {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  ending_ = cause;
  for (const member& known : members_) {
    known.loop.post([listener = known.listener, cause] {
      if (*listener != nullptr) (*listener)->run_dry(cause);
    });
  }
}

}  // namespace rdmio::detail
