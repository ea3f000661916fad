#include "engine/engine_core.hpp"

#include <sstream>
#include <stdexcept>

#include "engine/lease_core.hpp"
#include "engine/lease_token.hpp"

namespace rdmio::detail {
namespace {

constexpr unsigned most_engine_threads = 256;

/// Prometheus' text is the one public list of a loop's counters by name.
void add_counters(std::map<std::string, std::uint64_t>& sums, const loop_stats& added) {
  constexpr std::string_view prefix = "rdmio_";
  constexpr std::string_view suffix = "_total";
  std::istringstream lines(prometheus_text().add(added).str());
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(prefix)) continue;
    const std::size_t space = line.find(' ');
    std::string name = line.substr(prefix.size(), space - prefix.size());
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    const std::uint64_t value = std::stoull(line.substr(space));
    sums[name] = name.starts_with("process_") ? value : sums[name] + value;
  }
}

}  // namespace

engine_core::engine_core(const engine_options& options)
    : clock_(options.loop.clock), is_polled_(options.threads == 0) {
  if (options.threads > most_engine_threads) {
    throw std::invalid_argument("an engine has at most " + counted(most_engine_threads, "thread") +
                                ", not " + std::to_string(options.threads));
  }
  while (threads_.size() < std::max(options.threads, 1U))
    threads_.push_back(std::make_unique<engine_thread>(options.loop, !is_polled_));
}

result<void> engine_core::usable() const noexcept {
  if (inherited()) return std::unexpected(engine_inherited());
  if (closing_.stop_requested()) return std::unexpected(engine_closed());
  return {};
}

void engine_core::close() {
  if (inherited()) return;
  nonblocking_scope::forbid();
  // First, since it runs callbacks.
  closing_.request_stop();
  const std::scoped_lock lock(closing_mutex_);
  for (const auto& each : threads_) each->begin_closing();
  for (const auto& each : threads_) each->join();
}

time_point engine_core::now() const {
  return clock_ != nullptr ? clock_->now() : std::chrono::steady_clock::now();
}

void engine_core::add_lease(std::uint64_t number, std::shared_ptr<lease_core> added) {
  const std::scoped_lock lock(leases_mutex_);
  leases_.emplace(number, std::move(added));
}

void engine_core::remove_lease(std::uint64_t number) noexcept {
  const std::scoped_lock lock(leases_mutex_);
  leases_.erase(number);
}

std::shared_ptr<lease_core> engine_core::find_lease(const lease_token& token) {
  const std::scoped_lock lock(leases_mutex_);
  const auto found = leases_.find(number_of(token));
  return found != leases_.end() && is_same_token(found->second->token(), token) ? found->second
                                                                                : nullptr;
}

result<std::map<std::string, std::uint64_t>> engine_core::count() {
  if (const auto open = usable(); !open) return std::unexpected(open.error());
  std::map<std::string, std::uint64_t> all;
  for (const auto& each : threads_) {
    const auto stats = each->call([&] { return each->owner().stats(); });
    if (!stats) return std::unexpected(stats.error());
    add_counters(all, *stats);
  }
  all["leases_granted"] = counters.leases_granted;
  all["leases_revoked"] = counters.leases_revoked;
  all["leases_expired"] = counters.leases_expired;
  all["reads"] = counters.reads;
  all["writes"] = counters.writes;
  all["bytes_read"] = counters.bytes_read;
  all["bytes_written"] = counters.bytes_written;
  all["transfers_failed"] = counters.transfers_failed;
  all["transfers_served"] = counters.transfers_served;
  all["bytes_served"] = counters.bytes_served;
  all["transfers_denied"] = counters.transfers_denied;
  const std::scoped_lock lock(leases_mutex_);
  all["open_leases"] = leases_.size();
  return all;
}

}  // namespace rdmio::detail
