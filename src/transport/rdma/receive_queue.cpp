#include "transport/rdma/receive_queue.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint32_t longest_batch = 28;
/// For a peer that streams, and so should get its credits early.
constexpr std::uint32_t longest_batch_under_pressure = 16;
/// Traffic that never waits for credit gets this many receives, so that they are posted in batches.
constexpr std::uint32_t comfortable_receives = 32;
/// With so many small packets between two reviews it gets twice that, which halves the returns of
/// credit.
constexpr std::uint32_t busy_packets = 512;

}  // namespace

receive_queue::receive_queue(std::uint32_t depth, std::uint8_t large_class)
    : credits_(depth), depth_(depth), ceiling_(depth), large_class_(large_class) {}

result<void> receive_queue::start(device_context& home, const verbs::queue_pair& pair,
                                  std::uint32_t cq_slot) {
  home_ = &home;
  work_id_ = work_id{cq_slot, work_kind::receive}.encode();
  while (size() < least_receives) {
    auto buffer = home.pool().take(small_class);
    if (!buffer) return failure(buffer.error());
    ring_.add(std::move(*buffer), work_id_);
  }
  return post(pair, false);
}

result<void> receive_queue::start(device_context& home, std::shared_ptr<shared_receives> shared,
                                  rdma_link& link, std::uint32_t pair_number) {
  home_ = &home;
  large_class_ = small_class;
  shared_ = std::move(shared);
  share_ = &shared_->join(link, pair_number);
  while (size() < least_receives) ring_.add(nullptr, 0);
  return post_shared(false);
}

void receive_queue::retire(std::uint32_t most_lost) noexcept {
  set_wants_large(false);
  if (const auto* const leaving = std::exchange(share_, nullptr))
    shared_->leave(*leaving, std::min(most_lost, leaving->promised));
}

void receive_queue::note_hunger() noexcept {
  asked_lately_ = true;
  set_wants_large(large_class_ != small_class);
}

void receive_queue::set_wants_large(bool wants_large) noexcept {
  if (std::exchange(wants_large_, wants_large) != wants_large)
    home_->count_wanting_large(wants_large ? 1 : -1);
}

bool receive_queue::review() noexcept {
  const bool grew = std::exchange(grew_lately_, false);
  const bool idle = data_packets() == 0 && !grew;
  const std::uint32_t enough = receives_for_traffic();
  uncounted_packets_ = credits_.packets_arrived();
  if (!std::exchange(asked_lately_, false)) set_wants_large(false);
  const bool pressed = std::exchange(stalled_lately_, false) || wants_large_;
  ceiling_ = idle ? least_receives : pressed ? depth_ : enough;
  rehoming_ = idle && (size() > least_receives || large_count_ > 0 || has_strays());
  return rehoming_;
}

bool receive_queue::has_strays() const noexcept {
  return !shared_ &&
         ring_.any_of([this](const block& each) { return home_->pool().is_stray(each); });
}

result<void> receive_queue::repost(const verbs::queue_pair& pair) noexcept {
  if (wants_large_ || large_count_ > 0 || size() > ceiling_ || growth_is_due()) resize();
  if (rehoming_) ring_.for_each_unposted([this](block_ptr& each) { home_->pool().rehome(each); });
  if (unposted() == 0) return {};
  if (shared_) [[unlikely]]
    return post_shared(true);
  return post(pair, true);
}

std::uint32_t receive_queue::receives_for_traffic() const noexcept {
  const bool busy = data_packets() >= busy_packets && !wants_large_;
  return std::min(depth_, busy ? 2 * comfortable_receives : comfortable_receives);
}

inline bool receive_queue::growth_is_due() const noexcept {
  return peer_stalled_ || (size() < receives_for_traffic() && data_packets() >= 2 * size());
}

std::size_t receive_queue::most_large() const noexcept {
  // Below that an equal share would serve nobody, so those who came first keep theirs.
  constexpr std::size_t useful = 2;
  return std::max(useful, home_->share_of_large_buffers() / capacity_of(large_class_));
}

void receive_queue::resize() noexcept {
  const bool growing = growth_is_due();
  while (!growing && unposted() > 0 && size() > ceiling_) {
    const block_ptr dropped = ring_.remove();
    if (dropped->size_class != small_class) --large_count_;
    if (shared_) shared_->narrow(*share_);
  }
  ring_.for_each_unposted([this](block_ptr& each) { choose_size(each); });
  if (growing) grow();
  const bool pressed = stalled_lately_ || wants_large_;
  repost_batch_ = std::clamp(size() * 7 / 16, least_receives / 2,
                             pressed ? longest_batch_under_pressure : longest_batch);
}

void receive_queue::choose_size(block_ptr& buffer) noexcept {
  if (buffer->size_class == small_class) {
    block_ptr large = may_add_large() ? home_->pool().take_spare(large_class_) : nullptr;
    if (!large) return;
    buffer = std::move(large);
    ++large_count_;
  } else if (!wants_large_ || large_count_ > most_large()) {
    // From the reserve if need be, since this frees far more than it takes.
    auto small = home_->pool().take(small_class);
    if (!small) return;
    buffer = std::move(*small);
    --large_count_;
  }
}

void receive_queue::grow() noexcept {
  const std::uint32_t target = std::min(2 * size(), depth_);
  ceiling_ = std::max(ceiling_, target);
  uncounted_packets_ = credits_.packets_arrived();
  peer_stalled_ = false;
  grew_lately_ = true;
  while (size() < target && ring_.reserve()) {
    const bool large = may_add_large();
    // While the peer wants large buffers, a small buffer among large ones would only slow it.
    if (!large && wants_large_ && large_count_ > 0) return;
    block_ptr added = home_->pool().take_spare(large ? large_class_ : small_class);
    if (!added && large && large_count_ == 0) {
      added = home_->pool().take_spare(small_class);
    }
    if (!added || (shared_ && !shared_->widen(*share_))) return;
    large_count_ += added->size_class != small_class ? 1 : 0;
    ring_.add(std::move(added), work_id_);
  }
}

result<void> receive_queue::post(const verbs::queue_pair& pair, bool as_credit) noexcept {
  if (as_credit && large_count_ == 0) {
    credits_.posted_small(unposted());
  } else if (as_credit) {
    ring_.for_each_unposted(
        [this](block_ptr& each) { credits_.posted(each->size_class != small_class); });
  }
  return ring_.post([&](ibv_recv_wr& chain) { return pair.post_receive(chain); });
}

result<void> receive_queue::post_shared(bool as_credit) noexcept {
  result<void> promised;
  ring_.for_each_unposted([&](block_ptr& each) {
    if (!promised) return;
    promised = shared_->promise(*share_, std::move(each));
    if (as_credit) credits_.posted(false);
  });
  const auto posted = ring_.post([this](ibv_recv_wr& /*unused*/) { return shared_->post(); });
  return promised ? posted : promised;
}

}  // namespace rdmio::detail
