// The part of `bulk_channel` that moves the bytes.

#include "connection/connection_context.hpp"
#include "connection/rma/bulk_channel.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// A cancelled job waits for what is in flight, so that is kept to what fills any link.
constexpr std::size_t most_bulk_in_flight = std::size_t{4} << 20;
constexpr std::size_t largest_bulk_piece = std::size_t{1} << 20;

constexpr std::uint32_t padding_of(bool padded) noexcept {
  return padded ? bulk_piece::longest_placed_late : 0;
}

std::unexpected<error> impossible_request() noexcept {
  return failure(protocol_violation("asked for bulk data that it may not"));
}

}  // namespace

bool bulk_channel::write_request(frame_type type, std::uint8_t flags,
                                 const served_request& asked) noexcept {
  link& out = context_.carrier();
  constexpr std::size_t size = served_request::wire_size;
  if (!out.reserve(frame_size(size))) return false;
  asked.encode(start_frame(out.cursor(), {size, type, flags}), size);
  out.commit(frame_size(size));
  return true;
}

void bulk_channel::pump() noexcept {
  link& out = context_.carrier();
  if (untold_ && !send_number_frame(out, frame_type::bulk, std::to_underlying(*untold_))) return;
  untold_.reset();
  if (!queues_) return;
  if (queues_->unreported > 0 && send_number_frame(out, frame_type::landed, queues_->unreported))
    queues_->unreported = 0;
  for (queues& own = *queues_; own.unasked > 0; --own.unasked) {
    std::uint8_t flags = served_request::of_push;
    if (own.receives[own.receives.size() - own.unasked].bytes.padded)
      flags |= served_request::padded;
    if (!write_request(frame_type::pull, flags, {})) return;
  }
}

bool bulk_channel::issue(transfer_job& job) noexcept {
  if (!open().value_or(false)) return false;
  pump();
  queues& own = *queues_;
  const bool reads = job.what == transfer_kind::read;
  while (!job.exhausted()) {
    // One that is placed late would land over later ones.
    if (!reads && !own.pushes.empty() &&
        own.pushes[own.pushes.size() - 1].bytes.size <= bulk_piece::longest_placed_late)
      return false;
    if (untold_ || own.unasked > 0 || own.own_pieces == most_pieces() ||
        own.own_bytes >= most_bulk_in_flight ||
        !context_.carrier().reserve(frame_size(served_request::wire_size)))
      return false;
    const bool padded = job.writes_to_device();
    const transfer range = job.next_piece(
        std::min<std::size_t>(largest_bulk_piece, path().largest_piece() - padding_of(padded)));
    const bulk_piece bytes{job.local.data + range.local_offset,
                           static_cast<std::uint32_t>(range.size), job.local_key, padded};
    (reads ? own.receives : own.pushes)
        .push({bytes, &job, nullptr, job.registration, gpu_behind(job.local)});
    ++own.own_pieces;
    own.own_bytes += range.size;
    ++job.in_flight;
    job.started = true;
    if (reads && !path().post_receive(bytes)) return false;
    write_request(reads ? frame_type::pull : frame_type::push,
                  static_cast<std::uint8_t>((job.of_offer ? served_request::of_offer : 0) |
                                            (reads && padded ? served_request::padded : 0)),
                  {job.id, job.base + range.remote_offset, range.size});
  }
  job.registration.reset();
  return true;
}

/// Its `exposed` is null if the window has been cut.
result<bulk_channel::piece> bulk_channel::find_exposed(frame_header header,
                                                       const served_request& asked) const noexcept {
  const bool pulls = header.type == frame_type::pull;
  if (asked.operand == 0) return impossible_request();
  const bool of_offer = pulls && (header.flags & served_request::of_offer) != 0;
  const exposed_bytes found =
      of_offer ? parts_.output.rendezvous().reach(asked.id, asked.offset, asked.operand)
               : parts_.ours.reach(asked.id, asked.offset, asked.operand,
                                   pulls ? rights::read : rights::write);
  if (found.data == nullptr && !of_offer && parts_.ours.may_have_cut(asked.id)) return piece{};
  if (found.data == nullptr) return failure(trespass());
  const bool padded =
      pulls ? (header.flags & served_request::padded) != 0 : found.device != nullptr;
  if (found.on_card == nullptr || !found.on_card->local_key || (padded && !can_pad()) ||
      asked.operand + padding_of(padded) > path().largest_piece())
    return impossible_request();
  return piece{
      {found.data, static_cast<std::uint32_t>(asked.operand), *found.on_card->local_key, padded},
      nullptr,
      found.on_card,
      nullptr,
      found.device};
}

result<void> bulk_channel::on_request(frame_header header, const served_request& asked) noexcept {
  queues& own = *queues_;
  const bool pulls = header.type == frame_type::pull;
  // The peer may ask anew for each SEND that it has got, before we have seen that complete.
  if (pulls ? own.sends.size() == 2 * std::size_t{path().depth()}
            : own.peer_pushes == most_pieces())
    return impossible_request();
  if (pulls && (header.flags & served_request::of_push) != 0) {
    if (own.pushes_pulled == own.pushes.size()) return impossible_request();
    const piece& pushed = own.pushes[own.pushes_pulled++];
    ++pushed.job->in_flight;
    own.sends.push(pushed);
    post_sends();
    return {};
  }
  const auto found = find_exposed(header, asked);
  if (!found) return failure(found.error());
  if (found->exposed == nullptr) {
    replace_path({errc::peer_lost, "a transfer has met a window that was cut off"});
    return {};
  }
  ++found->exposed->requests;
  if (pulls) {
    own.sends.push(*found);
    post_sends();
    return {};
  }
  own.receives.push(*found);
  ++own.peer_pushes;
  if (path().post_receive(found->bytes)) ++own.unasked;
  pump();
  return {};
}

void bulk_channel::post_sends() noexcept {
  queues& own = *queues_;
  for (; own.sends_posted < std::min<std::size_t>(own.sends.size(), path().depth());
       ++own.sends_posted) {
    ++context_.counters().work_requests;
    ++context_.counters().doorbells;
    path().post_send(own.sends[own.sends_posted].bytes);
  }
}

result<void> bulk_channel::on_landed(std::uint64_t count) noexcept {
  if (count > queues_->pushes_pulled) return impossible_request();
  // The end of a job may end the connection.
  for (; count > 0 && queues_; --count) {
    --queues_->pushes_pulled;
    finish_own(queues_->pushes.pop());
  }
  return {};
}

void bulk_channel::count(const piece& moved) noexcept {
  if (moved.device != nullptr) context_.counters().gpu_direct_bytes += moved.bytes.size;
}

void bulk_channel::on_sent() noexcept {
  --queues_->sends_posted;
  piece done = queues_->sends.pop();
  count(done);
  post_sends();
  finish(std::move(done));
}

void bulk_channel::on_received(std::uint32_t size) noexcept {
  const bulk_piece& posted = queues_->receives[0].bytes;
  if (size != posted.size + padding_of(posted.padded) ||
      queues_->unasked == queues_->receives.size())
    return context_.fail(protocol_violation("sent bulk data that was not asked for"));
  if (gpu* const device = queues_->receives[0].device;
      device != nullptr && !device->facts().orders_card_writes) {
    if (const auto flushed = device->flush_card_writes(); !flushed)
      return context_.fail(flushed.error());
  }
  piece done = queues_->receives.pop();
  count(done);
  if (done.job != nullptr) return finish_own(std::move(done));
  --queues_->peer_pushes;
  ++queues_->unreported;
  pump();
  finish(std::move(done));
}

void bulk_channel::finish_own(piece done) noexcept {
  --queues_->own_pieces;
  queues_->own_bytes -= done.bytes.size;
  parts_.requests.pump_soon();
  finish(std::move(done));
}

void bulk_channel::finish(piece done) noexcept {
  done.registration.reset();
  if (done.job != nullptr) return done.job->piece_done();
  const continuation settled = done.exposed->settled;
  if (--done.exposed->requests == 0) settled();
}

}  // namespace rdmio::detail
