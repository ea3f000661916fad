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

client::client(loop& owner, std::string_view url, const client_options& options)
    : client(owner, std::vector{std::string(url)}, options) {}

client::client(loop& owner, std::vector<std::string> urls, const client_options& options) {
  if (options.first_pause <= duration::zero() || options.first_pause > options.longest_pause)
    throw std::invalid_argument("rdmio: first_pause must be above 0, and at most longest_pause");
  if (urls.empty() || urls.size() > 1024)
    throw std::invalid_argument("rdmio: a client needs 1 to 1,024 addresses");
  core_ = std::make_shared<detail::rpc_client>(owner, std::move(urls), options);
}

client::client(loop& owner, connection peer)
    : core_(std::make_shared<detail::rpc_client>(owner, std::move(peer))) {}
client::client(client&& other) noexcept = default;
client& client::operator=(client&& other) noexcept = default;
client::~client() = default;

task<result<>> client::connect() { return at_home(core_.get(), wait_for_connection(core_)); }
task<result<>> client::close() { return at_home(core_.get(), close_client(core_)); }
connection& client::underlying() noexcept { return core_->peer(); }
std::uint64_t client::connection_number() const noexcept { return core_->connection_number(); }

}  // namespace rdmio::rpc
