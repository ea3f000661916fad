#include "connection/opening/listener_group.hpp"

#include "base/failure.hpp"
#include "connection/opening/listener_core.hpp"

namespace rdmio::detail {

void listener_group::member::post(std::move_only_function<void(listener_core&)> work) const {
  ++*unserved;
  loop.post([target = listener, count = unserved, work = std::move(work)]() mutable {
    --*count;
    if (*target != nullptr) work(**target);
  });
}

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

std::vector<listener_group::member> listener_group::members() {
  const std::scoped_lock lock(mutex_);
  return members_;
}

void listener_group::end(const error& cause) noexcept {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  ending_ = cause;
  for (const member& known : members_) {
    known.post([cause](listener_core& open) { open.run_dry(cause); });
  }
}

}  // namespace rdmio::detail
