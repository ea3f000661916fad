#include "path/tls/credentials.hpp"

#include "base/failure.hpp"
#include "path/tls/tls_context.hpp"

namespace rdmio::detail {
namespace {

result<std::shared_ptr<const tls_context>> context_of(const result<credential_set>& given) {
  return given ? tls_context::of(*given) : failure(given.error());
}

}  // namespace

result<std::shared_ptr<credentials>> credentials::load(const connection_options& options,
                                                       bool for_server) {
  auto made = std::make_shared<credentials>();
  if (const auto loaded = made->replace(options, for_server); !loaded)
    return failure(loaded.error());
  return made;
}

result<void> credentials::replace(const connection_options& options, bool for_server) {
  auto made = context_of(credential_set::read(options, for_server));
  const std::scoped_lock lock(mutex_);
  const auto checks_peers = [](const tls_context& of) { return of.given().psk || of.given().ca; };
  if (made && context_ && checks_peers(*context_) && !checks_peers(**made)) {
    return failure(errc::invalid_argument,
                   "the new credentials would admit any client (give the authority or key too)");
  }
  return assign(context_, std::move(made));
}

std::shared_ptr<const tls_context> credentials::current(log_queue& log) {
  const std::scoped_lock lock(mutex_);
  if (!context_->given().for_server) return context_;
  const auto newest = context_of(context_->given().read_again());
  if (newest) {
    complaint_.clear();
    if (std::exchange(context_, *newest) != *newest)
      log.add(log_level::info, [] { return std::string("a listener has taken new credentials"); });
  } else if (complaint_ != newest.error().message()) {
    complaint_ = newest.error().message();
    log.add(log_level::warning,
            [this] { return "a listener keeps its old credentials: " + complaint_; });
  }
  return context_;
}

}  // namespace rdmio::detail
