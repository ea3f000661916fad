#include "engine/message_channel.hpp"

namespace rdmio::detail {
namespace {

/// A message may start while less than this is unread.
constexpr std::size_t engine_message_window = std::size_t{4} << 20;

/// Keeping one costs memory, however short it is.
std::size_t weight_of(const memory_view& bytes) noexcept {
  return std::max<std::size_t>(bytes.size(), 256);
}

}  // namespace

void message_channel::send(outgoing_message next) {
  tasks_.spawn(run(std::move(next), transfers_.mark()));
}

task<> message_channel::run(outgoing_message next, std::uint64_t mark) {
  auto sent = co_await send_in_turn(next, mark).stop_on(next.done.stop());
  if (sent) {
    // What is packed leaves at the end of the turn, and the program may exit once this completes.
    static_cast<void>(co_await loop_.yield());
  } else if (!next.done.stop().stop_requested()) {
    const bool was_stopped = sent.error() == errc::cancelled;
    const error why = was_stopped ? cause_.value_or(errc::no_resources) : sent.error();
    if (!loss_) loss_ = why;
    sent = std::unexpected(why.with_context("cannot send"));
  }
  next.done.set(sent);
}

task<result<void>> message_channel::send_in_turn(const outgoing_message& next, std::uint64_t mark) {
  const auto turn = co_await turn_.acquire();
  if (!turn) co_return std::unexpected(turn.error());
  auto step = co_await transfers_.wait_for_writes(mark);
  result<memory> pinned;
  if (step && !next.borrowed.empty()) {
    pinned = loop_.pin(next.borrowed);
    if (!pinned) co_return std::unexpected(pinned.error());
    step = co_await loop_.wait_for(next.written);
  }
  const memory_view bytes = next.borrowed.empty() ? memory_view(next.copy) : memory_view(*pinned);
  while (step && sent_ >= engine_message_window) {
    credited_.reset();
    step = co_await credited_.wait();
  }
  if (!step) co_return step;
  // Beforehand, since its credit may come before this task goes on.
  sent_ += weight_of(bytes);
  step = co_await stream_.send({engine_frame_kind::message}, bytes);
  if (!step) sent_ -= weight_of(bytes);
  co_return step;
}

task<result<void>> message_channel::close() {
  // Sends that have only been spawned get in line first.
  static_cast<void>(co_await loop_.yield());
  const auto turn = co_await turn_.acquire();
  if (!turn) co_return std::unexpected(turn.error());
  if (loss_ && cause_) co_return std::unexpected(*cause_);
  const auto closed = co_await stream_.close();
  if (closed && loss_) co_return std::unexpected(loss_->with_context("an earlier message failed"));
  co_return closed;
}

result<void> message_channel::on_message(const engine_frame& said) {
  if (received_ >= engine_message_window) return std::unexpected(broken_engine_protocol());
  received_ += weight_of(said.body);
  if (said.owner) {
    inbox_.put({said.owner, said.body}, weight_of(said.body));
  } else {
    const auto copy = std::make_shared<std::vector<std::byte>>(said.body.begin(), said.body.end());
    inbox_.put({copy, *copy}, weight_of(said.body));
  }
  return {};
}

result<void> message_channel::on_credit(std::uint64_t amount) noexcept {
  if (amount > sent_) return std::unexpected(broken_engine_protocol());
  sent_ -= amount;
  credited_.set();
  return {};
}

void message_channel::on_taken(std::size_t weight) {
  taken_ += weight;
  // In batches, unless the peer has to wait.
  if (taken_ < engine_message_window / 4 && received_ < engine_message_window) return;
  stream_.post({engine_frame_kind::credit, 0, taken_});
  received_ -= std::exchange(taken_, 0);
}

}  // namespace rdmio::detail
