#include "engine/transfer_server.hpp"

#include "engine/transfer_client.hpp"

namespace rdmio::detail {

result<void> transfer_server::on_request(const engine_frame& said) {
  const bool names_a_right = said.header.code == std::to_underlying(rights::read) ||
                             said.header.code == std::to_underlying(rights::write);
  // The peer may have a verdict, and ask again, before the task that sent it has gone on.
  if (said.body.size() != sizeof(request_body) || !names_a_right ||
      open_.size() >= 2 * most_open_transfers)
    return std::unexpected(broken_engine_protocol());
  auto own = std::make_shared<block_transfer>();
  if (!open_.emplace(said.header.number, own).second)
    return std::unexpected(broken_engine_protocol());
  tasks_.spawn(serve(std::move(own), said.header, from_wire<request_body>(said.body)));
  return {};
}

std::shared_ptr<block_transfer> transfer_server::find(std::uint64_t number) const noexcept {
  const auto found = open_.find(number);
  return found == open_.end() ? nullptr : found->second.lock();
}

task<> transfer_server::serve(std::shared_ptr<block_transfer> own, engine_frame_header header,
                              request_body asked) {
  const event sent;
  const auto deny = [&](const error& why) {
    ++engine_.counters.transfers_denied;
    own->stop.request_stop();
    tasks_.spawn(send_verdict(header.number, std::unexpected(why), sent));
  };
  const auto lease = engine_.find_lease(asked.token);
  if (!lease) {
    co_return deny({errc::access_denied,
                    "the peer has no lease with this token: it has expired or been revoked, or "
                    "another engine granted it"});
  }
  const auto checked = co_await check_memory(*lease);
  if (!checked) co_return deny(checked.error());
  auto admitted = lease->admit(static_cast<rights>(header.code), asked.shape);
  if (!admitted) co_return deny(admitted.error());
  own->cursor = block_cursor(std::move(*admitted));
  const stop_link with_lease(lease->ending(), own->stop);
  const stop_link with_connection(stopped_.get_token(), own->stop);

  const auto failure = co_await exchange(*own, *lease, header).stop_on(own->stop.get_token());
  if (const auto held = lease->blocks(); !held) co_return deny(held.error());
  // A client that has given up does not read the verdict.
  if (failure == errc::cancelled)
    co_return deny({errc::peer_closed, "the peer is closing the connection"});
  if (failure) co_return deny(failure->with_context("at the lease's owner"));

  // The program may exit once it hears of the transfer, so the verdict leaves first.
  tasks_.spawn(send_verdict(header.number, {}, sent));
  static_cast<void>(co_await sent.wait().stop_on(own->stop.get_token()));
  ++engine_.counters.transfers_served;
  engine_.counters.bytes_served += asked.shape.bytes();
  lease->count_transfer();
}

/// It holds no blocks meanwhile, so that ending the lease does not wait for the program's code.
task<result<void>> transfer_server::check_memory(lease_core& lease) {
  std::function<result<void>()> check;
  if (const auto held = lease.blocks()) check = (*held)->pool->options.check;
  if (!check) co_return result<void>();
  auto checking = loop_.offload(std::ref(check));
  co_return co_await checking;
}

task<std::optional<error>> transfer_server::exchange(block_transfer& own, lease_core& lease,
                                                     engine_frame_header header) {
  using enum engine_frame_kind;
  result<void> step = co_await loop_.wait_for(own.cursor.blocks().idle);
  if (!step) co_return step.error();
  if (header.code == std::to_underlying(rights::read)) {
    const auto stopped = co_await stream_.send_blocks(own, {server_slice, 0, header.number});
    if (stopped) co_return stopped;
  } else {
    auto turn = co_await lease.writer.acquire();
    if (!turn) co_return turn.error();
    own.writing = std::move(*turn);
    step = co_await stream_.receive_blocks(own, {server_ready, 0, header.number});
  }
  if (step) step = co_await own.answered.wait();
  co_return step ? std::nullopt : std::optional(step.error());
}

task<> transfer_server::send_verdict(std::uint64_t number, result<void> verdict, event sent) {
  const std::string text = verdict ? "" : verdict.error().message().substr(0, 1024);
  const auto code = verdict ? 0 : static_cast<std::uint32_t>(verdict.error().kind());
  co_await stream_.send_or_abort({engine_frame_kind::verdict, code, number},
                                 std::as_bytes(std::span(text)));
  open_.erase(number);
  // What is packed leaves at the end of the turn.
  static_cast<void>(co_await loop_.yield());
  sent.set();
}

}  // namespace rdmio::detail
