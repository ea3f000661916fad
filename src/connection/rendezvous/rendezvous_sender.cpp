#include "connection/rendezvous/rendezvous_sender.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_sends.hpp"
#include "connection/gpu/message_runs.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/bulk_channel.hpp"
#include "memory/heap_pool.hpp"

namespace rdmio::detail {
namespace {

/// A peer that runs fetches a message in less, and that is far cheaper than a new path.
constexpr duration wait_for_fetch = std::chrono::milliseconds(20);

memory_part part_at(const request& send, std::size_t index) noexcept {
  return {const_cast<std::byte*>(send.parts[index].data()), send.parts[index].size(),
          send.homes.empty() ? nullptr : send.homes[index], false,
          gpu_of_part(send, index) != nullptr};
}

}  // namespace

bool rendezvous_sender::open_offer::has_keys() const noexcept {
  return std::ranges::any_of(exposures, [](const auto& each) { return each != nullptr; });
}

void rendezvous_sender::open_offer::for_each_piece(const mirror_visitor& visit) const noexcept {
  for (std::size_t i = 0; i < count; ++i)
    visit({window_for_piece(message_offer::piece_id(number, i)), pieces[i], rights::read, true});
}

bool rendezvous_sender::is_busy(const open_offer& open) const noexcept {
  bool busy =
      std::ranges::any_of(open.exposures, [](const auto& each) { return each && each->busy(); });
  if (const rail_set* const rails = context_.rails())
    open.for_each_piece([&](const mirrored_bytes& piece) { busy |= rails->holds(piece.id); });
  return busy;
}

void rendezvous_sender::cut_mirrors(const open_offer& open) const noexcept {
  if (rail_set* const rails = context_.rails())
    open.for_each_piece([rails](const mirrored_bytes& piece) { rails->cut(piece.id); });
}

void rendezvous_sender::for_each_open(const mirror_visitor& visit) const noexcept {
  for (const open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each)) {
    if (each->number >= fetched_ && !each->cancelled) each->for_each_piece(visit);
  }
}

bool rendezvous_sender::is_striped(const request& send) const noexcept {
  // The bytes of a `try_send` move before the call returns.
  return send.number >= stripe::least_size && send.what != request::kind::copied_message &&
         context_.want_rails() != nullptr;
}

bool rendezvous_sender::is_lent(const request& send, std::size_t index) const noexcept {
  const memory_part part = part_at(send, index);
  return part.home != nullptr && context_.direct() != nullptr && context_.direct()->can_lend(part);
}

bool rendezvous_sender::is_piece(const request& send, std::size_t index,
                                 bool striped) const noexcept {
  const std::size_t size = send.parts[index].size();
  const bool is_large = size >= context_.tuning().zero_copy_threshold;
  gpu* const device = gpu_of_part(send, index);
  if (device == nullptr) return is_large && (striped || is_lent(send, index));
  // A copy out of a GPU costs more than any offer. Only an answer to a `read` can be in a slot.
  return (size >= least_zero_copy && is_lent(send, index)) ||
         (is_large && (striped || context_.started_staging().ring.serves(*device)));
}

/// Whether its parts go from GPU to GPU as one piece, however short and many they are.
bool rendezvous_sender::is_gathered(const request& send) const noexcept {
  if (!send.on_gpu || send.parts.size() < 2 || send.number < context_.tuning().zero_copy_threshold)
    return false;
  for (std::size_t i = 0; i < send.parts.size(); ++i) {
    if (gpu_of_part(send, i) == nullptr) return false;
  }
  return context_.started_staging().ring.serves(*gpu_of_part(send, 0));
}

rendezvous_sender::outcome rendezvous_sender::offer_gathered(request& send) noexcept {
  link& out = context_.carrier();
  message_offer table;
  table.count = 1;
  table.pieces[0] = {0, static_cast<std::uint32_t>(send.number), message_offer::framed};
  const auto size = static_cast<std::uint32_t>(table.table_size());
  if (offered_ - fetched_ == message_offer::most_open || !out.reserve(frame_size(size)))
    return outcome::not_now;
  std::unique_ptr<open_offer> made;
  const bool listed = had_memory([&] {
    made = std::make_unique<open_offer>();
    made->pieces[0] = part_at(send, 0);
    made->pieces[0].data = list_runs(send.parts, made->runs).data();
  });
  if (!listed) return outcome::must_copy;
  made->pieces[0].size = send.number;
  made->count = 1;
  made->send = &send;
  made->on_gpu = made->needs_copies = true;
  made->number = offered_++;
  offers_.push_back(*made.release());
  table.encode(start_frame(out.cursor(), {size, frame_type::offer}));
  out.commit(frame_size(size));
  return outcome::offered;
}

bool rendezvous_sender::would_offer(const request& send) const noexcept {
  if (send.what == request::kind::stream_bytes) return false;
  if (is_gathered(send)) return true;
  const bool striped = is_striped(send);
  for (std::size_t i = 0; i < send.parts.size(); ++i) {
    if (gpu_of_part(send, i) != nullptr && !is_piece(send, i, striped)) return false;
  }
  return true;
}

result<bool> rendezvous_sender::open_bulk() noexcept {
  if (!had_memory([this] { context_.requests(); })) return failure(out_of_memory());
  return context_.bulk().open();
}

rendezvous_sender::outcome rendezvous_sender::offer(request& send) noexcept {
  link& out = context_.carrier();
  if (!context_.path_is_up()) return outcome::not_now;
  if (is_gathered(send)) return offer_gathered(send);
  direct_path* const path = context_.direct();
  const bool striped = is_striped(send);
  const auto fall_back = [this](const error& cause) {
    if (cause == errc::would_block) return outcome::not_now;
    context_.note_fallback(cause);
    return outcome::must_copy;
  };

  message_offer table;
  std::array<std::size_t, message_offer::most_pieces> parts{};
  std::size_t lent = 0;
  for (std::size_t i = 0; i < send.parts.size(); ++i) {
    if (is_piece(send, i, striped)) {
      if (table.count < parts.size()) parts[table.count] = i;
      ++table.count;
      lent += is_lent(send, i) ? 1 : 0;
    } else if (gpu_of_part(send, i) == nullptr) {
      table.enclosed += send.parts[i].size();
    } else {
      return outcome::must_copy;
    }
  }
  if (table.count == 0) return outcome::must_copy;
  if (table.count > message_offer::most_pieces || (lent > 0 && lent > path->most_exposures()) ||
      table.enclosed > message_offer::most_enclosed) {
    if (lent == 0) return outcome::must_copy;
    return fall_back({errc::too_large, "the message has too many large parts or other bytes"});
  }
  if (offered_ - fetched_ == message_offer::most_open ||
      !out.reserve(frame_size(table.table_size() + table.enclosed)) ||
      (lent > 0 && !path->may_expose(lent))) {
    return outcome::not_now;
  }

  std::unique_ptr<open_offer> made;
  if (!had_memory([&] { made = std::make_unique<open_offer>(); }))
    return fall_back(out_of_memory());
  made->parts = parts;
  for (const std::size_t i : std::span(parts).first(table.count)) {
    if (gpu_of_part(send, i) == nullptr) check_usable(send.parts[i].data(), send.parts[i].size());
    const std::size_t index = made->count++;
    made->pieces[index] = part_at(send, i);
    if (!is_lent(send, i)) continue;
    auto prepared = path->prepare_message(part_at(send, i));
    if (!prepared) return fall_back(prepared.error());
    if (const auto open = (*prepared)->local_key ? open_bulk() : true; !open.value_or(false))
      return fall_back(open ? error(errc::would_block) : open.error());
    (*prepared)->settled = continuation::to<&rendezvous_sender::complete_settled>(this);
    made->exposures[index] = std::move(*prepared);
  }
  made->send = &send;
  made->on_gpu = send.on_gpu;
  made->number = offered_;
  made->needs_copies = lent < table.count;
  open_offer& added = *made.release();
  offers_.push_back(added);
  for (const auto& each : added.exposures) {
    if (each) path->expose(*each);
  }
  if (!write_offer(added, table)) {
    // It goes when the card has let go of its keys.
    added.send = nullptr;
    unwritten_.steal(added);
    return outcome::not_now;
  }
  ++offered_;
  if (rail_set* const rails = context_.rails())
    added.for_each_piece([rails](const mirrored_bytes& piece) { rails->mirror(piece); });
  return outcome::offered;
}

bool rendezvous_sender::write_offer(const open_offer& made, message_offer& table) noexcept {
  link& out = context_.carrier();
  const request& send = *made.send;
  const std::size_t size = table.table_size() + table.enclosed;
  // Exposing may have lost the link.
  if (out.room() < frame_size(size)) return false;
  std::byte* const payload =
      start_frame(out.cursor(), {static_cast<std::uint32_t>(size), frame_type::offer});
  std::byte* enclosed = payload + table.table_size();
  std::size_t index = 0;
  std::uint32_t gap = 0;
  for (std::size_t i = 0; i < send.parts.size(); ++i) {
    const auto part_size = static_cast<std::uint32_t>(send.parts[i].size());
    if (index < made.count && made.parts[index] == i) {
      const auto& key = made.exposures[index];
      table.pieces[index] = {std::exchange(gap, 0), part_size,
                             key ? key->place : message_offer::framed};
      ++index;
    } else {
      enclosed = std::ranges::copy(send.parts[i], enclosed).out;
      gap += part_size;
    }
  }
  table.encode(payload);
  out.commit(frame_size(size));
  return true;
}

bool rendezvous_sender::cancel(const request& send) noexcept {
  for (open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each)) {
    if (each->send != &send) continue;
    each->cancelled = true;
    if (!replace_with_copy(*each))
      context_.start_grace(each->grace, context_.has_card() ? wait_for_fetch : duration::max());
    return true;
  }
  return false;
}

void rendezvous_sender::on_path_lost() noexcept {
  drop_unwritten();
  for (open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each))
    each->exposures = {};
  for (open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each)) {
    if (each->cancelled) cut_mirrors(*each);
    if (each->cancelled && each->send != nullptr && each->number >= fetched_ &&
        !replace_with_copy(*each))
      return context_.fail(out_of_memory());
  }
  complete_settled();
}

void rendezvous_sender::drop_unwritten() noexcept {
  while (!unwritten_.empty()) const std::unique_ptr<open_offer> dropped(&unwritten_.pop_front());
}

bool rendezvous_sender::replace_with_copy(open_offer& open) noexcept {
  direct_path* const path = open.has_keys() ? context_.carrier().direct() : nullptr;
  if (path != nullptr && !path->can_recall()) return false;
  open.copy = heap_pool::of(*context_.loop()).take(open.send->number);
  if (!open.copy) return false;
  const std::span pieces = std::span(open.pieces).first(open.count);
  std::byte* to = open.copy->data;
  for (const memory_part& piece : pieces) {
    if (!copy_part(*context_.loop(), std::exchange(to, to + piece.size), {piece.data, piece.size},
                   piece.home, open.runs))
      return false;
  }
  cut_mirrors(open);
  open.runs.clear();
  to = open.copy->data;
  for (memory_part& piece : pieces) piece = {std::exchange(to, to + piece.size), piece.size};
  if (open.on_gpu) context_.end_copies(std::nullopt);
  if (path != nullptr) path->recall(open.number);
  open.grace.stop();
  std::exchange(open.send, nullptr)->complete(*context_.loop());
  return true;
}

bool rendezvous_sender::on_fetched(std::uint64_t total) noexcept {
  if (total < fetched_ || total > offered_) return false;
  for (open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each)) {
    if (each->number < fetched_ || each->number >= total) continue;
    for (const auto& open : each->exposures) {
      if (open) open->close();
    }
    if (rail_set* const rails = context_.rails())
      each->for_each_piece([rails](const mirrored_bytes& piece) { rails->revoke(piece.id); });
  }
  fetched_ = total;
  complete_settled();
  return true;
}

void rendezvous_sender::complete_settled() noexcept {
  for (const open_offer* oldest = offers_.first();
       oldest != nullptr && oldest->number < fetched_ && !is_busy(*oldest);
       oldest = offers_.first()) {
    const std::unique_ptr<open_offer> returned(&offers_.pop_front());
    if (returned->send == nullptr) continue;
    if (returned->on_gpu) context_.end_copies(std::nullopt);
    if (!returned->needs_copies) ++context_.counters().zero_copy_sends;
    returned->send->complete(*context_.loop());
  }
  context_.continue_closing();
}

exposed_bytes rendezvous_sender::reach(std::uint64_t piece, std::uint64_t offset,
                                       std::uint64_t size) const noexcept {
  const std::uint64_t number = piece / message_offer::most_pieces;
  for (const open_offer* each = offers_.first(); each != nullptr; each = offers_.after(*each)) {
    if (each->number != number || number < fetched_) continue;
    const std::size_t index = piece % message_offer::most_pieces;
    if (!fits_within(offset, size, each->pieces[index].size)) break;
    return {each->pieces[index].data + offset, each->exposures[index].get(),
            gpu_behind(each->pieces[index]), each->runs};
  }
  return {};
}

void rendezvous_sender::stop(const error& cause) noexcept {
  drop_unwritten();
  while (!offers_.empty()) {
    const std::unique_ptr<open_offer> returned(&offers_.pop_front());
    if (returned->send == nullptr) continue;
    if (returned->number >= fetched_) returned->send->refuse(cause);
    returned->send->complete(*context_.loop());
  }
}

}  // namespace rdmio::detail
