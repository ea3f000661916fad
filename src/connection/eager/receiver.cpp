#include "connection/eager/receiver.hpp"

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_receives.hpp"
#include "connection/gpu/gpu_sends.hpp"
#include "connection/rendezvous/rendezvous_receiver.hpp"

namespace rdmio::detail {
namespace {

using receive_kind = receive_request::kind;

/// Lists `first` and the messages of its size that follow it, as far as their frames lie within
/// `room` bytes from the start of its own. Neighbours are often alike, and then share all checks.
std::size_t list_alike(const queued_message& first, std::size_t room,
                       queued_message* list) noexcept {
  const std::size_t stride = frame_size(first.size);
  *list = first;
  if (room < 2 * stride ||
      load<std::uint64_t>(first.data + stride - frame_header_size) != first.size)
    return 1;
  // One store for both, which the compiler would keep apart.
  auto size_and_charge = std::bit_cast<std::uint64_t>(std::array{first.size, first.charge});
  asm("" : "+r"(size_and_charge));
  const std::byte* data = first.data;
  const std::size_t most = room / stride;
#pragma GCC unroll 8
  for (queued_message* entry = list + 1; entry != list + most; ++entry) {
    data += stride;
    // The count comes from `data`, so that the loop need not keep `entry` up to date.
    if (load<std::uint64_t>(data - frame_header_size) != first.size) [[unlikely]]
      return static_cast<std::size_t>(data - first.data) / stride;
    entry->holder = first.holder;
    entry->data = data;
    std::memcpy(reinterpret_cast<std::byte*>(entry) + offsetof(queued_message, size),
                &size_and_charge, sizeof size_and_charge);
  }
  return most;
}

}  // namespace

error too_small(const receive_request& asking, std::size_t size) noexcept {
  return worded(errc::too_large, [&] {
    return "the next message has " + format_size(size) + ", and the buffer holds only " +
           format_size(asking.into.size());
  });
}

receiver::receiver(connection_core* owner, connection_context& context, control_outbox& control,
                   window_claim window, std::size_t max_message_size)
    : receive_lane(owner, context.loop(), window.window()),
      pool_(heap_pool::of(*context.loop())),
      queue_(ends_, pool_),
      account_(window_, std::move(window), control),
      context_(context),
      loop_(*context.loop()),
      control_(control),
      max_message_size_(max_message_size),
      claim_(loop_, continuation::to<&receiver::grant>(this),
             continuation::to<&receiver::recall>(this)) {
  update_fast_path();
}

receiver::~receiver() = default;

bool receiver::fetching() const noexcept { return offers_ && !offers_->empty(); }

// Receives

void receive_lane::after_taking() noexcept {
  auto& whole = static_cast<receiver&>(*this);
  if (ends_.head == ends_.head_end) whole.queue_.leave_page();
  if (window_.report_is_due()) whole.account_.report();
}

message receive_lane::after_taking(const queued_message& entry) noexcept {
  message taken = message_of(entry);
  after_taking();
  return taken;
}

bool receiver::submit(receive_request& added) noexcept {
  if (added.what == receive_kind::impossible) [[unlikely]]
    return added.refuse({errc::invalid_argument, "cannot receive into read-only memory"});
  if (added.what == receive_kind::into_device) [[unlikely]]
    return submit_to_gpu(added);
  receives_into_ = added.what == receive_kind::message_into;
  const bool first = pending().empty();
  if (first && satisfy(added)) {
    note_served(added);
    return true;
  }
  added.join(pending_);
  // The fast path is open only between messages.
  if (fast_path_limit_ == 0 && (first || fetching())) [[unlikely]]
    prepare_for(added);
  return false;
}

void receiver::fail(receive_request& waiting, const error& why) noexcept {
  waiting.leave_line();
  waiting.mark_served();
  waiting.fail(loop_, why);
  if (gpu_ && gpu_->forget(waiting)) context_.started_staging().hold_back(waiting, waiting.waiting);
}

bool receiver::withdraw(receive_request& asking, const error& why) noexcept {
  if (fetching() && offers_->cancel(asking, why.kind())) return true;
  show_queue();
  const bool kept = set_aside(asking);
  fail(asking, why);
  if (pending().empty() && !claim_.held()) claim_.drop();
  if (kept) serve();
  if (kept && fetching()) offers_->plan();
  return kept;
}

bool receiver::take_back(receive_request& gone) noexcept {
  bool kept = true;
  receive_line later;
  show_queue();
  if (gone.outcome) {
    kept = pending().empty() || set_aside(pending_.front());
    for (receive_request* last = nullptr; last != &gone;) {
      last = &served_.back();
      last->leave_line();
      later.push_front(*last);
      kept = kept && put_back(*last);
    }
    later.pop_front();
  }
  gone.leave_line();
  if (gpu_) gpu_->forget(gone);
  if (!kept) {
    // What is behind a message that has been lost must not be received.
    queue_.clear();
    ending_ = problem_;
  }
  while (!later.empty()) serve_again(later.pop_front());
  if (kept) serve();
  return kept;
}

void receiver::serve_again(receive_request& earlier) noexcept {
  earlier.wants = earlier.what;
  earlier.outcome.emplace();
  // Only if messages and stream reads are mixed can there be too little for it now.
  if (!satisfy(earlier)) earlier.refuse(put_back(earlier) ? error(errc::cancelled) : problem_);
  note_served(earlier);
}

void receiver::serve_pending() noexcept {
  while (receive_request* const first = pending().first()) {
    if (gpu_ && waits_for_gpu(*first)) [[unlikely]] {
      if (!ending_ || !queue_.empty()) return;
      show_queue();
      fail(*first, *ending_);
      continue;
    }
    if (!satisfy(*first)) return prepare_for(*first);
    complete(*first);
  }
}

void receiver::complete(receive_request& asking) noexcept {
  note_served(asking);
  asking.what == receive_kind::into_device ? gpu_->complete(asking) : loop_.make_ready(asking);
}

bool receiver::satisfy(receive_request& asking) noexcept {
  if (asking.what == receive_kind::message) [[likely]] {
    if (has_message()) {
      hand_over(*asking.outcome);
      return true;
    }
  } else if (incoming_.borrower == &asking || (fetching() && offers_->fills(asking))) [[unlikely]] {
    return false;
  } else if (asking.what == receive_kind::message_into  ? copy_message(asking)
             : asking.what == receive_kind::into_device ? give_to_gpu(asking)
                                                        : copy_stream_bytes(asking)) {
    return true;
  }
  if (!ending_) [[likely]]
    return false;
  return asking.refuse(put_back(asking) ? *ending_ : problem_);
}

bool receiver::copy_message(receive_request& asking) noexcept {
  check_usable(asking.into.data(), asking.into.size());
  if (has_message() && copy_at_once(asking.into, asking.filled)) return true;
  return next_size() > asking.into.size() && !discarding_ &&
         asking.refuse(too_small(asking, next_size()));
}

std::size_t receiver::next_size() const noexcept {
  return !queue_.empty() ? queue_.front().size : fetching() ? offers_->next_size() : incoming_.size;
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

/// Makes what a receive has taken the start of the queue.
bool receiver::put_back(receive_request& asking) noexcept {
  if (discarding_ || !asking.outcome) return true;
  if (asking.what == receive_kind::message) {
    message& taken = *asking.outcome;
    if (!asking.served()) return true;
    if (!queue_.push_front({taken.block_, taken.data_, taken.size_, 0}))
      return lack_memory(taken.size_);
    taken.block_ = nullptr;
    return true;
  }
  if (asking.what == receive_kind::message_into || asking.what == receive_kind::into_device)
    return !asking.served() || put_copy(asking, asking.into.first(asking.filled));
  byte_view taken = asking.into.first(std::exchange(asking.filled, 0));
  // It must leave as much as before for the reads behind it.
  if (asking.served() && !taken.empty()) asking.into = asking.into.first(taken.size());
  while (!taken.empty()) {
    const byte_view piece = taken.last(std::min(taken.size(), link::max_direct_size));
    if (!put_copy(asking, piece)) return false;
    taken = taken.first(taken.size() - piece.size());
  }
  return true;
}

bool receiver::put_copy(const receive_request& asking, byte_view bytes) noexcept {
  block_ptr copy = pool_.take(bytes.size());
  if (!copy) return lack_memory(bytes.size());
  const auto copied = copy_part(loop_, copy->data, bytes, asking.home_region, runs_of(asking));
  if (!copied) {
    problem_ = copied.error();
    return false;
  }
  if (!queue_.push_front({copy.get(), copy->data, static_cast<std::uint32_t>(bytes.size()), 0}))
    return lack_memory(bytes.size());
  static_cast<void>(copy.release());
  return true;
}

/// Takes from a receive that waits all that it has gathered so far.
bool receiver::set_aside(receive_request& waiting) noexcept {
  return put_back(waiting) && (incoming_.borrower != &waiting || assemble_in_own_memory());
}

void receiver::drop_front() noexcept {
  const queued_message entry = queue_.front();
  queue_.pop();
  release(*entry.holder);
  account_.release(entry.charge);
}

// Whole messages

bool receiver::serve_any_lone(byte_view input) noexcept {
  const std::uint64_t size = load_frame_header(input.data());
  return size < fast_path_limit_ && window_.left() > 0 && serve_lone<false>(input, size);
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

bool receiver::queue_run(byte_view& input, block& holder) noexcept {
  if (!is_plain() || !queue_.reserve()) return false;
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
    const queued_message first{&holder, input.data() + used + frame_header_size,
                               static_cast<std::uint32_t>(size),
                               static_cast<std::uint32_t>(std::max(size, least_charge))};
    const std::size_t count = list_alike(first, room, entry);
    entry += count;
    used += count * stride;
    bytes += count * size;
    left -= static_cast<std::int64_t>(count * first.charge);
  }
  const auto count = static_cast<std::uint32_t>(entry - std::exchange(ends_.tail, entry));
  holder.share(count);
  window_.admit_all(left);
  account_.count(count, bytes);
  input = input.subspan(used);
  return count > 0;
}

bool receiver::may_start(std::uint64_t size, bool is_offer) noexcept {
  const bool invited = incoming_.reached == stage::granted && incoming_.size == size;
  if (!invited && incoming_.reached != stage::none)
    return violation("started a message inside another");
  return admit(size, invited, is_offer);
}

bool receiver::admit(std::uint64_t size, bool announced, bool is_offer) noexcept {
  if (peer_ended_) return violation("sent a message after its end");
  if (size > max_message_size_) return violation("sent a message past max_message_size");
  if (!announced && size > window_.size()) return violation("sent a large message unasked");
  return window_.admit(message_charge(size, announced), is_offer) ||
         violation("overran the window");
}

bool receiver::on_passing(byte_view bytes) noexcept {
  if (!admit(bytes.size(), false)) return false;
  block_ptr copy = pool_.take(bytes.size());
  if (!copy) return lack_memory(bytes.size());
  copy_bytes(copy->data, bytes);
  return take_whole(std::move(copy), bytes.size(), false, nullptr);
}

bool receiver::on_void(std::size_t size) noexcept {
  if (!admit(size, false)) return false;
  account_.release(message_charge(size));
  account_.count_void();
  return true;
}

bool receiver::on_unusual_message(byte_view bytes) noexcept {
  if (incoming_.reached != stage::none) return violation("started a message inside another");
  if (!may_start(bytes.size())) return false;
  // What is left is a proper message while we discard, or behind an offered one.
  if (discarding_) return take_whole(nullptr, bytes.size(), false, nullptr);
  block_ptr copy = pool_.take(bytes.size());
  if (!copy) return lack_memory(bytes.size());
  copy_bytes(copy->data, bytes);
  return hold_back(std::move(copy), bytes.size(), false);
}

bool receiver::hold_back(block_ptr storage, std::size_t size, bool announced) noexcept {
  if (!fetching()) return take_whole(std::move(storage), size, announced, nullptr);
  if (!offers_->add_behind({storage.get(), storage->data, static_cast<std::uint32_t>(size),
                            message_charge(size, announced)}))
    return lack_memory(size);
  static_cast<void>(storage.release());
  return true;
}

bool receiver::take_whole(block_ptr storage, std::size_t size, bool announced,
                          receive_request* borrower) noexcept {
  if (borrower != nullptr) {
    borrower->filled = size;
    complete(*borrower);
  }
  const std::byte* const data = storage ? storage->data : nullptr;
  return enqueue(
      {storage.release(), data, static_cast<std::uint32_t>(size), message_charge(size, announced)});
}

bool receiver::enqueue(const queued_message& whole) noexcept {
  block_ptr storage(static_cast<block*>(whole.holder));
  if (storage && !discarding_) {
    queued_message* const entry = queue_.push();
    if (entry == nullptr) return lack_memory(whole.size);
    *entry = {storage.release(), whole.data, whole.size, whole.charge};
  } else {
    account_.release(whole.charge);
  }
  account_.count(1, whole.size);
  return true;
}

// Endings

bool receiver::on_end(std::uint64_t messages) noexcept {
  if (peer_ended_ || incoming_.reached != stage::none || fetching() ||
      messages != account_.messages()) {
    return violation("ended with a wrong count of messages");
  }
  peer_ended_ = true;
  account_.end();
  if (!ending_) ending_ = errc::end_of_stream;
  update_fast_path();
  return true;
}

void receiver::discard() noexcept {
  discarding_ = true;
  ending_ = errc::closed;
  forget_served();
  show_queue();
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
  if (!ending_) ending_ = cause;
  fragment_left_ = padding_left_ = 0;
  diverted_to_ = nullptr;
  if (offers_) offers_->stop();
  forget_incoming();
  account_.stop();
  serve();
}

void receiver::drop_queue() noexcept {
  ending_ = errc::closed;
  show_queue();
  queue_.clear();
  // Some may have waited for a GPU.
  serve();
  forget_served();
  if (gpu_) context_.started_staging().finish_all();
  account_.drop();
}

/// They keep their results, and have nothing to give them back to.
void receiver::forget_served() noexcept {
  if (gpu_) gpu_->finish_served();
  pending();
  while (!served_.empty()) served_.front().leave_line();
}

void receiver::update_fast_path() noexcept {
  const bool plain =
      incoming_.reached == stage::none && !ending_ && !fetching() && !inside_fragment();
  fast_path_limit_ =
      plain ? std::min({max_message_size_, window_.size(), max_frame_payload}) + 1 : 0;
  // Those are copied without `memcpy`, which the sanitizer would not see.
  short_sizes_ = under_sanitizer() ? 0 : std::clamp<std::size_t>(fast_path_limit_, 32, 65) - 32;
}

bool receiver::violation(const char* what) noexcept {
  problem_ = protocol_violation(what);
  return false;
}

bool receiver::lack_memory(std::size_t size) noexcept {
  problem_ = worded(errc::no_resources,
                    [size] { return "no memory for a message of " + format_size(size); });
  return false;
}

}  // namespace rdmio::detail
