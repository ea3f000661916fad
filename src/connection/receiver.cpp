#include "connection/receiver.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/connection_core.hpp"
#include "connection/transfers/fetcher.hpp"

namespace rdmio::detail {
namespace {

using receive_kind = receive_request::kind;

error too_small(const receive_request& asking, std::size_t size) {
  return {errc::too_large, "the next message has " + format_size(size) +
                               ", and the buffer holds only " + format_size(asking.into.size())};
}

/// Lists `first` and the messages of its size that follow it, as far as their frames lie within
/// `room` bytes from the start of its own. Neighbours are often alike, and then share all checks.
std::size_t list_alike(const queued_message& first, std::size_t room,
                       queued_message* list) noexcept {
  const std::size_t stride = frame_size(first.size);
  queued_message* entry = list;
  *entry++ = first;
  if (room < 2 * stride) return 1;
  const std::byte* const last_but_one = first.data + (room - 2 * stride);
  for (const std::byte* data = first.data; data <= last_but_one;) {
    data += stride;
    if (load<std::uint64_t>(data - frame_header_size) != first.size) break;
    *entry = first;
    entry++->data = data;
  }
  return static_cast<std::size_t>(entry - list);
}

}  // namespace

receiver::receiver(connection_core& owner, control_outbox& control, connection_stats& stats,
                   std::size_t window, std::size_t max_message_size)
    : receive_lane(&owner, owner.loop(), window),
      pool_(heap_pool::of(*owner.loop())),
      queue_(ends_, pool_),
      stats_(stats),
      core_(owner),
      loop_(*owner.loop()),
      control_(control),
      max_message_size_(max_message_size) {
  update_fast_path();
}

receiver::~receiver() = default;

bool receiver::fetching() const noexcept { return offers_ && !offers_->empty(); }

// Receives

void receive_lane::after_taking() noexcept {
  auto& whole = static_cast<receiver&>(*this);
  if (ends_.head == ends_.head_end) whole.queue_.leave_page();
  if (window_.report_is_due()) whole.report_window();
}

bool receiver::submit(receive_request& added) noexcept {
  if (added.what == receive_kind::impossible) [[unlikely]] {
    return added.refuse(
        {errc::invalid_argument, "cannot receive into read-only memory or a dma-buf"});
  }
  receives_into_ = added.what == receive_kind::message_into;
  const bool first = pending_.empty();
  if (first && satisfy(added)) return true;
  receive_request::wait_on(pending_, added);
  // The fast path is open only between messages.
  if (fast_path_limit_ == 0 && (first || fetching())) [[unlikely]]
    prepare_for(added);
  return false;
}

bool receiver::withdraw(receive_request& pending, errc why) noexcept {
  if (fetching() && offers_->hurry(pending)) return true;
  const bool kept =
      put_back(pending) && (incoming_.borrower != &pending || assemble_in_own_memory());
  pending.fail(loop_, why);
  if (pending_.empty() && !claim_.held()) claim_.drop();
  if (kept) serve();
  if (kept && fetching()) offers_->plan();
  return kept;
}

void receiver::serve_pending() noexcept {
  do {
    receive_request& first = pending_.front();
    if (!satisfy(first)) return prepare_for(first);
    first.complete(loop_);
  } while (!pending_.empty());
}

bool receiver::satisfy(receive_request& asking) noexcept {
  if (asking.what == receive_kind::message) [[likely]] {
    if (has_message()) {
      hand_over(*asking.outcome);
      return true;
    }
  } else if (asking.what == receive_kind::message_into ? copy_message(asking)
                                                       : copy_stream_bytes(asking)) {
    return true;
  }
  if (!ending_) [[likely]]
    return false;
  if (fetching() && offers_->fills(asking)) return false;
  return asking.refuse(put_back(asking) ? *ending_ : problem_);
}

bool receiver::copy_message(receive_request& asking) noexcept {
  if (has_message() && copy_at_once(asking.into, asking.filled)) return true;
  const std::size_t size = !queue_.empty() ? queue_.front().size
                           : fetching()    ? offers_->next_size()
                                           : incoming_.size;
  return size > asking.into.size() && !discarding_ && asking.refuse(too_small(asking, size));
}

bool receiver::copy_stream_bytes(receive_request& asking) noexcept {
  while (asking.filled < asking.into.size() && !queue_.empty()) {
    queued_message& front = queue_.front();
    const std::size_t taken = std::min<std::size_t>(front.size, asking.into.size() - asking.filled);
    copy_bytes(asking.into.data() + asking.filled, {front.data, taken});
    asking.filled += taken;
    front.data += taken;
    front.size -= static_cast<std::uint32_t>(taken);
    if (front.size == 0) drop_front();
  }
  return asking.filled == asking.into.size() ||
         (asking.filled > 0 && asking.what == receive_kind::some_bytes);
}

/// A read that gives up has drained the queue, so what it had gathered becomes the queue's start.
bool receiver::put_back(receive_request& asking) noexcept {
  if (asking.what == receive_kind::message) return true;
  byte_view gathered = asking.into.first(discarding_ ? 0 : std::exchange(asking.filled, 0));
  while (!gathered.empty()) {
    const std::size_t size = std::min(gathered.size(), link::max_direct_size);
    queued_message* const entry = queue_.push();
    if (entry == nullptr) return lack_memory(size);
    *entry = {nullptr, gathered.data(), static_cast<std::uint32_t>(size), 0};
    if (!copy_out(*entry)) return false;
    gathered = gathered.subspan(size);
  }
  return true;
}

void receiver::drop_front() noexcept {
  const queued_message entry = queue_.front();
  queue_.pop();
  if (entry.holder != nullptr) release(*entry.holder);
  open_window(entry.charge);
}

void receiver::report_window() noexcept {
  const std::uint64_t total = window_.report();
  if (!stopped_ && !peer_ended_) control_.post(frame_type::window, total);
}

// Whole messages

bool receiver::finish_lone_message(std::byte* to, byte_view from) noexcept {
  copy_bytes(to, from);
  if (window_.report_is_due()) report_window();
  return true;
}

block_ptr receiver::copy_if_packed(byte_view& input) noexcept {
  constexpr std::size_t worth_sharing = 512;
  constexpr std::size_t most_shared = std::size_t{16} << 10;
  const std::size_t size = input.size();
  if (size < worth_sharing || size > most_shared || !is_plain() ||
      load_frame_header(input.data()) > size / 4 || !pool_.may_lend(size_class_for(size)))
    return nullptr;
  block_ptr copy = pool_.take(size);
  if (!copy) return nullptr;
  pool_.lend(*copy);
  copy_bytes(copy->data, input);
  input = {copy->data, size};
  return copy;
}

bool receiver::queue_run(byte_view& input, block& lender) noexcept {
  // No message is charged more than 64 beyond its size, so the window need not be asked for each.
  const auto most = static_cast<std::size_t>(ends_.tail_end - ends_.tail);
  if (window_.left() <= static_cast<std::int64_t>(input.size() + most * least_charge)) return false;
  queued_message* entry = ends_.tail;
  std::size_t used = 0;
  std::uint64_t bytes = 0;
  std::int64_t left = window_.left();
  while (entry != ends_.tail_end && input.size() - used >= frame_header_size) {
    const std::uint64_t size = load_frame_header(input.data() + used);
    const std::size_t stride = frame_size(size);
    if (size >= fast_path_limit_ || stride > input.size() - used) [[unlikely]]
      break;
    const std::size_t room = std::min(input.size() - used, (ends_.tail_end - entry) * stride);
    const queued_message first{&lender, input.data() + used + frame_header_size,
                               static_cast<std::uint32_t>(size),
                               static_cast<std::uint32_t>(std::max(size, least_charge))};
    const std::size_t count = list_alike(first, room, entry);
    entry += count;
    used += count * stride;
    bytes += count * size;
    left -= static_cast<std::int64_t>(count * first.charge);
  }
  const auto count = static_cast<std::uint32_t>(entry - std::exchange(ends_.tail, entry));
  lender.share(count);
  window_.admit_all(left);
  stats_.messages_received += count;
  stats_.bytes_received += bytes;
  input = input.subspan(used);
  return count > 0;
}

bool receiver::copy_out(queued_message& entry) noexcept {
  block_ptr copy = pool_.take(entry.size);
  if (!copy) [[unlikely]] {
    // The connection fails, and a message that is not whole must not be received.
    queue_.unpush();
    return lack_memory(entry.size);
  }
  std::memcpy(copy->data, entry.data, entry.size);
  entry.data = copy->data;
  entry.holder = copy.release();
  return true;
}

bool receiver::may_start(std::uint64_t size) noexcept {
  if (peer_ended_) return violation("sent a message after its end");
  if (size > max_message_size_) return violation("sent a message past max_message_size");
  const bool invited = incoming_.reached == stage::granted && incoming_.size == size;
  if (!invited && incoming_.reached != stage::none)
    return violation("started a message inside another");
  if (!invited && size > window_.size()) return violation("sent a large message unasked");
  return window_.admit(charge_for(size, window_.size())) || violation("overran the window");
}

bool receiver::on_unusual_message(byte_view bytes) noexcept {
  if (incoming_.reached != stage::none) return violation("started a message inside another");
  if (!may_start(bytes.size())) return false;
  // What is left is a proper message while we discard, or behind an offered one.
  if (discarding_) return take_whole(nullptr, bytes.size(), nullptr);
  block_ptr copy = pool_.take(bytes.size());
  if (!copy) return lack_memory(bytes.size());
  copy_bytes(copy->data, bytes);
  return hold_back(std::move(copy), bytes.size());
}

bool receiver::hold_back(block_ptr storage, std::size_t size) noexcept {
  if (!fetching()) return take_whole(std::move(storage), size, nullptr);
  if (!offers_->add_behind({storage.get(), storage->data, static_cast<std::uint32_t>(size),
                            charge_for(size, window_.size())}))
    return lack_memory(size);
  static_cast<void>(storage.release());
  return true;
}

bool receiver::take_whole(block_ptr storage, std::size_t size, receive_request* borrower) noexcept {
  if (borrower != nullptr) {
    borrower->filled = size;
    borrower->complete(loop_);
  }
  const std::byte* const data = storage ? storage->data : nullptr;
  return enqueue({storage.release(), data, static_cast<std::uint32_t>(size),
                  charge_for(size, window_.size())});
}

bool receiver::enqueue(const queued_message& whole) noexcept {
  block_ptr storage(static_cast<block*>(whole.holder));
  if (storage && !discarding_) {
    queued_message* const entry = queue_.push();
    if (entry == nullptr) return lack_memory(whole.size);
    *entry = {storage.release(), whole.data, whole.size, whole.charge};
  } else {
    open_window(whole.charge);
  }
  ++stats_.messages_received;
  stats_.bytes_received += whole.size;
  return true;
}

// Large messages

bool receiver::on_offer(byte_view payload) {
  const auto offer = message_offer::decode(payload);
  if (!offer || core_.carrier().direct() == nullptr || (offers_ && offers_->full()))
    return violation("offered a message that it may not");
  if (!may_start(offer->message_size())) return false;
  // The claim on the reassembly budget stays until the message has been fetched.
  incoming_ = {};
  serve();
  if (!offers_) offers_ = std::make_unique<fetcher>(core_, *this);
  offers_->add(*offer, payload.last(offer->enclosed));
  update_fast_path();
  // A receive that is too small fails first.
  serve();
  offers_->plan();
  return true;
}

bool receiver::on_announce(std::uint64_t size) noexcept {
  if (peer_ended_ || incoming_.reached != stage::none || size <= window_.size() ||
      size > max_message_size_) {
    return violation("announced a message that it may not send");
  }
  ++announcements_;
  incoming_.reached = stage::announced;
  incoming_.size = size;
  update_fast_path();
  if (discarding_) grant();
  return true;
}

void receiver::prepare_for(receive_request& asking) noexcept {
  if (fetching()) return offers_->plan();
  const bool has_memory = asking.what == receive_kind::message_into;
  if (incoming_.reached == stage::announced) {
    // A card does not fetch into ordinary memory.
    if (has_memory && (asking.home_region != nullptr || core_.card() == nullptr)) return grant();
    claim_.make(loop_, incoming_.size, continuation::to<&receiver::grant>(this));
  } else if (incoming_.reached == stage::assembling && has_memory &&
             incoming_.borrower == nullptr) {
    copy_bytes(asking.into.data(), {incoming_.data, incoming_.filled});
    incoming_.data = asking.into.data();
    incoming_.borrower = &asking;
    incoming_.storage.reset();
  }
}

void receiver::grant() noexcept {
  if (incoming_.reached != stage::announced) return;
  incoming_.reached = stage::granted;
  control_.post(frame_type::grant, announcements_);
}

bool receiver::on_begin(std::uint64_t size) noexcept {
  if (size == 0) return violation("began an empty message");
  if (!may_start(size)) return false;
  incoming_.reached = stage::assembling;
  incoming_.size = size;
  update_fast_path();
  serve();
  return discarding_ || incoming_.borrower != nullptr || assemble_in_own_memory();
}

bool receiver::assemble_in_own_memory() noexcept {
  incoming_.borrower = nullptr;
  // It was granted to a `receive_into` that has been cancelled since, and cannot be held back.
  if (incoming_.size > window_.size()) claim_.seize(loop_, incoming_.size);
  incoming_.storage = pool_.take(incoming_.size);
  if (!incoming_.storage) return lack_memory(incoming_.size);
  copy_bytes(incoming_.storage->data, {incoming_.data, incoming_.filled});
  incoming_.data = incoming_.storage->data;
  return true;
}

bool receiver::on_fragment(std::size_t length) noexcept {
  if (incoming_.reached != stage::assembling || length == 0 ||
      length > incoming_.size - incoming_.filled) {
    return violation("sent a fragment that fits no message");
  }
  fragment_left_ = length;
  padding_left_ = -length % 8;
  return true;
}

std::span<std::byte> receiver::sink() const noexcept {
  if (incoming_.data == nullptr) return {};
  return {incoming_.data + incoming_.filled, fragment_left_};
}

bool receiver::take_fragment_bytes(byte_view& bytes) noexcept {
  const byte_view payload = bytes.first(std::min(bytes.size(), fragment_left_));
  const std::size_t padding = std::min(bytes.size() - payload.size(), padding_left_);
  bytes = bytes.subspan(payload.size() + padding);
  padding_left_ -= padding;
  if (padding > 0) update_fast_path();
  if (payload.empty()) return true;
  if (incoming_.data != nullptr) copy_bytes(sink().data(), payload);
  return on_sink_filled(payload.size());
}

bool receiver::on_sink_filled(std::size_t size) noexcept {
  fragment_left_ -= size;
  incoming_.filled += size;
  return incoming_.filled < incoming_.size || finish_incoming();
}

bool receiver::finish_incoming() noexcept {
  const bool taken = incoming_.storage ? hold_back(std::move(incoming_.storage), incoming_.size)
                                       : take_whole(nullptr, incoming_.size, incoming_.borrower);
  forget_incoming();
  return taken;
}

bool receiver::on_withdraw() noexcept {
  if (incoming_.reached == stage::none)
    return violation("withdrew a message that it had not started");
  if (incoming_.reached == stage::assembling)
    open_window(charge_for(incoming_.size, window_.size()));
  forget_incoming();
  return true;
}

void receiver::forget_incoming() noexcept {
  incoming_ = {};
  if (!fetching()) claim_.drop();
  update_fast_path();
}

// Endings

bool receiver::on_end(std::uint64_t messages) noexcept {
  if (peer_ended_ || incoming_.reached != stage::none || fetching() ||
      messages != stats_.messages_received) {
    return violation("ended with a wrong count of messages");
  }
  peer_ended_ = true;
  if (!ending_) ending_ = errc::end_of_stream;
  update_fast_path();
  return true;
}

void receiver::discard() noexcept {
  discarding_ = true;
  ending_ = errc::closed;
  while (!queue_.empty()) drop_front();
  incoming_.storage.reset();
  incoming_.data = nullptr;
  incoming_.borrower = nullptr;
  claim_.drop();
  grant();
  update_fast_path();
  serve();
  if (fetching()) offers_->plan();
}

void receiver::stop(const error& cause) noexcept {
  stopped_ = true;
  if (!ending_) ending_ = cause;
  fragment_left_ = padding_left_ = 0;
  if (offers_) offers_->stop();
  forget_incoming();
  serve();
}

void receiver::drop_queue() noexcept {
  ending_ = errc::closed;
  queue_.clear();
}

void receiver::update_fast_path() noexcept {
  const bool plain =
      incoming_.reached == stage::none && !ending_ && !fetching() && padding_left_ == 0;
  fast_path_limit_ =
      plain ? std::min({max_message_size_, window_.size(), max_frame_payload}) + 1 : 0;
}

bool receiver::violation(const char* what) noexcept {
  problem_ = protocol_violation(what);
  return false;
}

bool receiver::lack_memory(std::size_t size) noexcept {
  problem_ = {errc::no_resources, "no memory for a message of " + format_size(size)};
  return false;
}

}  // namespace rdmio::detail
