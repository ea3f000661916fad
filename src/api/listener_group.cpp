#include "api/listener_group.hpp"

#include "base/failure.hpp"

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

listener_group::member listener_group::next(transport_kind kind) noexcept {
  const std::scoped_lock lock(mutex_);
  return members_[turns_[std::to_underlying(kind)]++ % members_.size()];
}

void listener_group::post_to_all(void (*work)(listener_core&)) noexcept {
  const std::scoped_lock lock(mutex_);
  for (const member& known : members_) {
    if (!known.is_swamped()) known.post(work);
  }
}

void listener_group::end(const error& cause) noexcept {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  ending_ = cause;
  for (const member& known : members_) known.ended->request();
}

error listener_group::ending() noexcept {
  const std::scoped_lock lock(mutex_);
  return *ending_;
}

}  // namespace rdmio::detail
