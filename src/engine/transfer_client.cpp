#include "engine/transfer_client.hpp"

namespace rdmio::detail {

void transfer_client::start(transfer_start order) {
  const std::uint64_t number = next_number_++;
  const bool writes = order.what == rights::write;
  tasks_.spawn(run(std::move(order), number));
  if (writes) writes_.insert(number);
}

void transfer_client::stop_all(const error& cause) noexcept {
  if (!cause_) cause_ = cause;
  stopped_.request_stop();
}

task<result<void>> transfer_client::wait_for_writes(std::uint64_t mark) {
  result<void> waited;
  while (waited && !writes_.empty() && *writes_.begin() < mark) {
    write_completed_.reset();
    waited = co_await write_completed_.wait();
  }
  co_return waited;
}

task<> transfer_client::run(transfer_start order, std::uint64_t number) {
  const std::stop_token cancelled = order.done.stop();
  const auto own = std::make_shared<block_transfer>(std::move(order.done));
  own->cursor = block_cursor(std::move(order.blocks));
  const stop_link with_operation(cancelled, own->stop);
  const stop_link with_pool(order.pool->closing(), own->stop);
  const stop_link with_connection(stopped_.get_token(), own->stop);

  std::optional<error> failure =
      co_await exchange(order, number, own).stop_on(own->stop.get_token());
  // The reader may be filling the blocks.
  own->stop.request_stop();
  if (requests_.contains(number)) stream_.post({engine_frame_kind::client_cancel, 0, number});
  if (writes_.erase(number) > 0) write_completed_.set();

  engine_core& engine = *order.pool->engine;
  const bool reads = order.what == rights::read;
  if (!failure) {
    ++(reads ? engine.counters.reads : engine.counters.writes);
    (reads ? engine.counters.bytes_read : engine.counters.bytes_written) +=
        own->cursor.blocks().shape().bytes();
    co_return own->done.set({});
  }
  ++engine.counters.transfers_failed;
  if (!own->verdict) {
    failure = own->verdict.error();
  } else if (*failure == errc::cancelled && !cancelled.stop_requested()) {
    failure = !engine.usable()                         ? engine_closed()
              : order.pool->closing().stop_requested() ? pool_closed()
                                                       : cause_.value_or(errc::no_resources);
  }
  own->done.set(
      result<void>(std::unexpect, failure->with_context(reads ? "cannot read" : "cannot write")));
}

task<std::optional<error>> transfer_client::exchange(const transfer_start& order,
                                                     std::uint64_t number,
                                                     std::shared_ptr<block_transfer> own) {
  using enum engine_frame_kind;
  // First, so that a long kernel keeps nothing from other transfers, at either end.
  auto step = co_await loop_.wait_for(own->cursor.blocks().idle);
  if (!step) co_return step.error();
  auto place = co_await places_.acquire();
  if (!place) co_return place.error();
  requests_.emplace(number, open_request{own, std::move(*place)});
  const request_body asked{order.token, own->cursor.blocks().shape()};
  step =
      co_await stream_.send({request, std::to_underlying(order.what), number}, wire_bytes(asked));
  if (!step) {
    requests_.erase(number);
  } else if (order.what == rights::read) {
    step = co_await stream_.receive_blocks(*own, {client_ready, 0, number});
  } else {
    const auto stopped = co_await stream_.send_blocks(*own, {client_slice, 0, number});
    if (stopped) co_return stopped;
  }
  // Only the owner knows whether the lease has held until now.
  if (step) step = co_await stream_.send({client_done, 0, number});
  if (!step) co_return step.error();
  step = co_await own->answered.wait();
  // A verdict that has come counts, even if the connection has ended right behind it.
  if (own->answered.is_set()) step = own->verdict;
  co_return step ? std::nullopt : std::optional(step.error());
}

std::shared_ptr<block_transfer> transfer_client::find(std::uint64_t number) const noexcept {
  const auto found = requests_.find(number);
  return found == requests_.end() ? nullptr : found->second.transfer.lock();
}

result<void> transfer_client::on_verdict(const engine_frame& said) {
  const auto answered = find(said.header.number);
  if (requests_.erase(said.header.number) == 0) return std::unexpected(broken_engine_protocol());
  if (!answered) return {};
  answered->verdict = verdict_of(said);
  if (answered->verdict && !answered->cursor.at_end())
    return std::unexpected(broken_engine_protocol());
  answered->answered.set();
  if (!answered->verdict) answered->stop.request_stop();
  return {};
}

}  // namespace rdmio::detail
