#include "transport/rdma/shared_receives.hpp"

#include <array>

#include "base/failure.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {
namespace {

/// Cards round one more than the depth up to a power of two.
constexpr std::uint32_t deepest_shared_queue = 16'383;
constexpr std::uint32_t shallowest_shared_queue = 4 * least_receives;
constexpr std::uint32_t longest_shared_chain = 16;
constexpr duration search_interval = std::chrono::seconds(1);

}  // namespace

result<std::shared_ptr<shared_receives>> shared_receives::create(device_context& home) {
  const ibv_device_attr& limits = home.device().limits();
  const auto most = static_cast<std::uint32_t>(std::min(limits.max_srq_wr, limits.max_cqe));
  if (limits.max_srq == 0 || most < shallowest_shared_queue) return nullptr;
  // The pool could not fill a deeper one, which would only pin more.
  const std::size_t affordable = home.pool().spare_bytes() / capacity_of(small_class);
  auto depth = static_cast<std::uint32_t>(std::clamp<std::size_t>(
      affordable, shallowest_shared_queue, std::min(most, deepest_shared_queue)));
  for (;; depth /= 2) {
    auto queue = verbs::shared_receive_queue::create(home.device().domain(), {.depth = depth});
    if (!queue && queue.error() == errc::unsupported) return nullptr;
    const auto poller = queue ? home.find_room(depth) : failure(queue.error());
    if (poller) return std::make_shared<shared_receives>(home, std::move(*queue), depth, **poller);
    if (depth / 2 < shallowest_shared_queue) return failure(poller.error());
  }
}

shared_receives::shared_receives(device_context& home, verbs::shared_receive_queue queue,
                                 std::uint32_t depth, completion_poller& poller)
    : home_(home), poller_(&poller), depth_(depth), ledger_(depth), queue_(std::move(queue)) {
  poller.reserve_slot();
  cq_slot_ = poller.add_handler(*this, depth);
}

void shared_receives::retire() noexcept {
  search_timer_.stop();
  if (poller_ != nullptr) std::exchange(poller_, nullptr)->vacate(cq_slot_);
}

// Members

bool shared_receives::has_room_for_a_link() const noexcept {
  return slots_taken() + least_receives <= depth_;
}

shared_receives::member& shared_receives::join(rdma_link& link, std::uint32_t pair_number) {
  member& added = members_[pair_number];
  set_aside_ += least_receives;
  return added = {.link = &link,
                  .pair_number = pair_number,
                  .slots = least_receives,
                  .floor = ledger_.oldest_waiting()};
}

void shared_receives::leave(const member& leaving, std::uint32_t most_lost) noexcept {
  set_aside_ -= leaving.slots;
  promised_ -= leaving.promised;
  ledger_.doubt(most_lost);
  members_.erase(std::uint32_t{leaving.pair_number});
  if (members_.empty()) return retire();
  if (has_surplus()) search_later();
}

bool shared_receives::widen(member& wider) noexcept {
  if (slots_taken() >= depth_ / 2) return false;
  ++wider.slots;
  ++set_aside_;
  return true;
}

void shared_receives::narrow(member& narrower) noexcept {
  --narrower.slots;
  --set_aside_;
}

// Receives

result<void> shared_receives::promise(member& giver, block_ptr buffer) noexcept {
  if (ledger_.assured() <= promised_) {
    auto added = buffer ? std::move(buffer) : home_.pool().take(small_class);
    if (!added) return failure(added.error());
    ledger_.add(std::move(*added));
    ++unposted_;
  }
  ++giver.promised;
  ++promised_;
  return {};
}

result<void> shared_receives::post() noexcept {
  std::array<ibv_recv_wr, longest_shared_chain> requests;
  std::array<ibv_sge, longest_shared_chain> parts;
  while (const std::uint32_t count = std::min(unposted_, longest_shared_chain)) {
    for (std::uint32_t i = 0; i < count; ++i) {
      const std::uint64_t serial = ledger_.next_serial() - unposted_ + i;
      const work_id id{cq_slot_, work_kind::receive, static_cast<std::uint32_t>(serial)};
      parts[i] = whole_of(ledger_.waiting(serial));
      requests[i] = {id.encode(), requests.data() + i + 1, &parts[i], 1};
    }
    requests[count - 1].next = nullptr;
    ibv_recv_wr* refused = nullptr;
    auto posted = queue_.post_receive(requests.front(), &refused);
    unposted_ -= refused != nullptr ? static_cast<std::uint32_t>(refused - requests.data()) : count;
    if (posted) continue;
    ledger_.take_back(std::exchange(unposted_, 0));
    return posted;
  }
  return {};
}

void shared_receives::on_completion(work_id id, const ibv_wc& done) noexcept {
  const std::uint64_t serial = ledger_.serial_of(id.number);
  block_ptr buffer = ledger_.complete(serial);
  if (ledger_.may_have_lost_some()) [[unlikely]]
    search_later();
  const auto found = members_.find(done.qp_num);
  if (!buffer || found == members_.end()) [[unlikely]]
    return;
  member& addressee = found->second;
  addressee.floor = serial + 1;
  if (addressee.promised > 0) [[likely]] {
    --addressee.promised;
    --promised_;
  } else {
    // It has used a neighbour's receive, which may still be put back in time.
    ledger_.add(std::exchange(buffer, nullptr));
    ++unposted_;
    if (const auto posted = post(); !posted) fail(posted.error());
  }
  addressee.link->on_shared_receive(std::move(buffer), done);
}

/// A posted receive cannot be taken back, so those of links that have left must be used up.
bool shared_receives::has_surplus() const noexcept {
  constexpr std::uint32_t harmless = 64;
  return ledger_.assured() > promised_ + harmless;
}

// Losses

void shared_receives::search_later() noexcept {
  if (search_timer_.running()) return;
  search_timer_.start(home_.home(), search_interval,
                      continuation::to<&shared_receives::search_for_lost_buffers>(this));
}

/// A buffer that later ones have overtaken is lost, unless a live queue pair is still filling it.
/// Each fills one at a time, so any later packet clears it, and a quiet peer is asked for one.
void shared_receives::search_for_lost_buffers() noexcept {
  std::uint64_t floor = ledger_.oldest_waiting();
  for (const auto& [number, known] : members_) floor = std::min(floor, known.floor);
  ledger_.reclaim_below(floor);
  if (!ledger_.may_have_lost_some() && !has_surplus()) return;
  for (const auto& [number, known] : members_) {
    if (has_surplus() || known.floor <= ledger_.newest_overtaken()) known.link->ask_for_drain();
  }
  search_later();
}

void shared_receives::on_async_event(const verbs::async_event& event) noexcept {
  if (event.type == IBV_EVENT_SRQ_ERR && event.srq == queue_.native())
    return fail({errc::io_error, "the shared receive queue has failed"});
  const auto found = members_.find(event.qp_number);
  if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED && found != members_.end())
    found->second.link->on_last_shared_receive();
}

void shared_receives::fail(error cause) noexcept {
  failed_ = true;
  for (const auto& [number, known] : members_) known.link->fail(cause);
}

}  // namespace rdmio::detail
