#include <rdmio/listener.hpp>

#include "api/listener_core.hpp"
#include "base/failure.hpp"
#include "path/tls/credentials.hpp"

namespace rdmio {
namespace detail {

accept_operation::~accept_operation() {
  if (list_hook<listener_core>::linked()) source_->take_back(*this);
}

result<connection> accept_operation::finish() noexcept {
  list_hook<listener_core>::unlink();
  return std::move(outcome);
}

scheduler* accept_operation::home() const noexcept {
  return source_ != nullptr ? source_->home() : nullptr;
}

bool accept_operation::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  return source_ != nullptr ? source_->submit(*this) : refuse(errc::closed);
}

void accept_operation::cancel(errc why) noexcept {
  if (waiting) fail(*source_->home(), why);
}

}  // namespace detail

result<listener> listen(loop& owner, std::string_view url, const listen_options& options) {
  return detail::or_out_of_memory([&]() -> result<listener> {
    auto settings = detail::settle(url, options);
    if (!settings) return detail::failure(settings.error());
    return detail::listener_core::start(owner, std::move(*settings));
  });
}

result<listener> listen(loop& owner, const listener_share& share) {
  if (!share.group_)
    return detail::failure(errc::closed, "cannot join a listener that was not listening");
  return detail::or_out_of_memory([&] { return detail::listener_core::join(owner, share.group_); });
}

listener::listener() noexcept = default;
listener::listener(std::unique_ptr<detail::listener_core> core) noexcept : core_(std::move(core)) {}
listener::listener(listener&& other) noexcept = default;

listener& listener::operator=(listener&& other) noexcept {
  listener taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

listener::~listener() {
  if (core_ && core_->inherited()) static_cast<void>(core_.release());
}

void listener::close() noexcept {
  if (core_ && !core_->inherited()) core_->close();
}

std::string listener::address() const { return core_ ? core_->group()->address : std::string(); }

std::vector<std::string> listener::addresses() const {
  return core_ ? core_->group()->addresses : std::vector<std::string>();
}

result<void> listener::replace_credentials(const connection_options& options) noexcept {
  if (!core_) return detail::failure(errc::closed);
  const auto& own = core_->group()->settings.link.own_credentials;
  if (!own || !detail::has_credentials(options))
    return detail::failure(errc::invalid_argument, own ? "the options have no credentials"
                                                       : "the listener has no credentials");
  return detail::or_out_of_memory([&] { return own->replace(options, true); });
}

listener_share listener::share() const noexcept {
  return listener_share(core_ ? core_->group() : nullptr);
}

}  // namespace rdmio
