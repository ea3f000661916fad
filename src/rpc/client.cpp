#include <rdmio/rpc/client.hpp>

#include <stdexcept>

#include "base/failure.hpp"
#include "rpc/rpc_client.hpp"

namespace rdmio::rpc {
namespace {

using watched_client = std::weak_ptr<detail::rpc_client>;

task<result<>> wait_for_connection(watched_client core) {
  detail::call_operation<> nothing(core.lock().get(), {});
  nothing.send = nullptr;
  const auto outcome = co_await nothing;
  if (!outcome) co_return detail::failure(outcome.error());
  co_return {};
}

task<result<>> close_client(watched_client core) {
  if (core.expired()) co_return detail::failure(errc::closed);
  connection last = core.lock()->end();
  if (!last.is_open()) co_return {};
  co_return co_await last.close();
}

task<result<>> at_home(const detail::rpc_client* core, task<result<>> work) {
  if (core != nullptr && core->home() != nullptr) work.set_home(*core->home());
  return work;
}

}  // namespace

client::client(loop& owner, std::string_view url, const client_options& options) {
  if (options.first_pause <= duration::zero() || options.first_pause > options.longest_pause)
    throw std::invalid_argument("rdmio: first_pause must be above 0, and at most longest_pause");
  core_ = std::make_shared<detail::rpc_client>(owner, url, options);
}

client::client(loop& owner, connection peer)
    : core_(std::make_shared<detail::rpc_client>(owner, std::move(peer))) {}
client::client(client&& other) noexcept = default;
client& client::operator=(client&& other) noexcept = default;
client::~client() = default;

task<result<>> client::connect() { return at_home(core_.get(), wait_for_connection(core_)); }
task<result<>> client::close() { return at_home(core_.get(), close_client(core_)); }
connection& client::underlying() noexcept { return core_->peer(); }

bool may_have_run(const error& failure) {
  return !std::string_view(detail::text_of(failure)).starts_with(detail::never_sent_prefix);
}

}  // namespace rdmio::rpc
