#include "campaign/party.hpp"

#include <algorithm>

#include "campaign/party_launch.hpp"

namespace rdmio::campaign {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

party::party(circumstances& shared, std::string name, const connection_options& options,
             bool as_stream, party& peer)
    : shared_(shared),
      random_(shared.random),
      name_(std::move(name)),
      options_(options),
      as_stream_(as_stream),
      peer_(peer),
      eager_(random_.one_in(2)) {}

void party::attach(connection opened, loop& home) {
  shared_.scene.trace("%s is connected", name_.c_str());
  if (std::exchange(attached_, true)) return fail("was connected twice");
  home_ = &home;
  carrier_ = stream(std::move(opened));
  device_ = link().transport().device;
  max_message_size_ = link().max_message_size();
  // It cannot have noticed its end any sooner.
  must_end_by_ = std::max(must_end_by_, shared_.scene.now() + 1ms);
  control(job::closed, true);
  if (eager_) receive(true);
  if (shared_.uses_memory && random_.one_in(2)) expose();
  if (random_.one_in(2)) act();
}

void party::act() {
  if (!attached_ || destroyed_) return;
  if (random_.one_in(shared_.ending_odds)) return end_somehow();
  if (shared_.uses_memory && random_.one_in(2)) return act_on_windows();
  const std::size_t choice = random_.below(32);
  if (choice < 14) {
    send(pick_size());
  } else if (choice < 16) {
    const auto most = random_.among<std::size_t>({8, 200, 2500});
    // Now and then enough to take the deepest queues round.
    const std::size_t longest = most > 200 ? 12 : random_.one_in(16) ? 400 : 48;
    for (std::size_t left = random_.below(longest); left > 0; --left) send(random_.below(most));
  } else if (choice < 25) {
    receive(false);
  } else if (choice < 27) {
    control(job::flush);
  } else if (choice < 28) {
    control(job::writable);
  } else {
    cancel_one();
  }
}

void party::drain() {
  if (!attached_ || destroyed_) return;
  eager_ = true;
  if (pending_receives_ == 0) receive(true);
  control(job::flush, true);
}

void party::close() {
  if (attached_ && !destroyed_) control(job::close, true);
}

void party::destroy() {
  if (!attached_ || destroyed_) return;
  shared_.scene.trace("%s is destroyed", name_.c_str());
  note_abort();
  last_held_ = held();
  destroyed_ = true;
  carrier_ = {};
}

void party::destroy_frames() {
  for (record& entry : history_) entry.frame.reset();
}

void party::note_abort() {
  aborted_ |= link().is_open();
  discarded_ = true;
}

void party::end_somehow() {
  switch (random_.below(6)) {
    case 0:
    case 1: return control(job::shutdown);
    case 2:
    case 3: return control(job::close);
    case 4: return destroy();
    default:
      shared_.scene.trace("%s aborts", name_.c_str());
      note_abort();
      link().abort();
  }
}

std::size_t party::pick_size() {
  const std::size_t largest = shared_.largest_size;
  switch (random_.below(8)) {
    case 0: return random_.below(2);
    case 1:
    case 2: return random_.below(largest + 1);
    case 3:
    case 4: {
      // Limits sit at powers of two, give or take some headers.
      const std::size_t edge = std::size_t{64} << random_.below(std::bit_width(largest / 64));
      return edge - 24 + random_.below(96);
    }
    default: return random_.below(100);
  }
}

record& party::begin(job what) {
  record& entry = history_.emplace_back();
  entry.what = what;
  entry.number = history_.size() - 1;
  ++pending_;
  pending_receives_ += is_receive(what) ? 1 : 0;
  return entry;
}

user_memory::kind party::pick_memory(std::size_t size) {
  using enum user_memory::kind;
  if (!shared_.uses_memory) return ordinary;
  // Whole, once more for a window, and at the peer.
  shared_.lockable_bytes += 3 * (size + 8192);
  return random_.among({ordinary, pinned, pooled});
}

record& party::begin_send(std::size_t size) {
  record& entry = begin(job::send);
  entry.content = payload(size, random_.next());
  entry.memory.fill(entry.content, pick_memory(size), *home_);
  largest_send_ = std::max(largest_send_, size);
  return entry;
}

void party::send_registered(record& entry) {
  const memory_view all = entry.memory.view();
  if (entry.memory.is_pooled() && random_.one_in(4))
    return launch(entry, link().send(entry.memory.take_buffer()));
  if (random_.one_in(2)) return launch(entry, link().send(all));
  // Two parts that may be fetched, around one that is not.
  const std::size_t start = random_.below(all.size() + 1);
  const std::size_t end =
      start + random_.below(std::min<std::size_t>(all.size() - start, 2000) + 1);
  launch(entry,
         link().send(all.view(0, start), all.bytes().subspan(start, end - start), all.view(end)));
}

void party::send(std::size_t size) {
  record& entry = begin_send(size);
  if (as_stream_) return write(entry);
  if (shared_.uses_memory && !random_.one_in(4)) return send_registered(entry);

  const std::string_view bytes = entry.memory.text();
  const std::size_t cut = random_.below(size + 1);
  switch (random_.below(8)) {
    case 0: return try_send(entry);
    case 1: return launch(entry, link().send(bytes.substr(0, cut), std::string(bytes.substr(cut))));
    case 2:
      entry.parts = {bytes_of(bytes.substr(0, cut / 2)),
                     {},
                     bytes_of(bytes.substr(cut / 2, cut - cut / 2)),
                     bytes_of(bytes.substr(cut))};
      return launch(entry, link().send(std::span<const std::span<const std::byte>>(entry.parts)));
    default: return launch(entry, link().send(bytes));
  }
}

void party::write(record& entry) {
  const std::string_view bytes = entry.memory.text();
  const std::size_t cut = random_.below(bytes.size() + 1);
  // Most are plain, since cancelling one can end the connection.
  const bool plain = !random_.one_in(4);
  if (random_.one_in(2)) return launch(entry, carrier_.write(bytes), plain);
  launch(entry, carrier_.write(bytes.substr(0, cut), std::string(bytes.substr(cut))), plain);
}

void party::try_send(record& entry) {
  shared_.scene.trace("%s tries send #%zu (%zu)", name_.c_str(), entry.number, entry.memory.size());
  const auto outcome = link().try_send(entry.memory.text());
  judge(entry, outcome ? nullptr : &outcome.error());
}

void party::receive(bool plain) {
  const bool simple = plain || random_.one_in(2);
  if (simple && !as_stream_) return launch(begin(job::receive), link().receive(), plain);

  record& entry = begin(!as_stream_ ? job::receive_into
                        : simple    ? job::read_some
                                    : job::read_exactly);
  const std::size_t size = random_.one_in(2) ? pick_size() : shared_.largest_size;
  const std::size_t room = plain ? std::min<std::size_t>(shared_.largest_size, 8192) : size;
  entry.memory.fill(payload(room, 0), pick_memory(room), *home_);
  largest_read_ = std::max(largest_read_, entry.memory.size());
  const auto into = entry.memory.bytes();
  if (!as_stream_) return launch(entry, link().receive_into(entry.memory.view()), plain);
  launch(entry, simple ? carrier_.read_some(into) : carrier_.read_exactly(into), plain);
}

void party::control(job what, bool plain) {
  shut_down_ |= what == job::shutdown;
  if (what == job::close && !std::exchange(closing_, true)) {
    discarded_ = true;
    close_deadline_ = shared_.scene.now() + options_.close_timeout;
  }
  connection& target = link();
  launch(begin(what),
         what == job::writable   ? target.writable()
         : what == job::flush    ? target.flush()
         : what == job::shutdown ? target.shutdown()
         : what == job::close    ? target.close()
                                 : target.closed(),
         plain);
}

void party::cancel_one() {
  const std::size_t first = random_.below(history_.size());
  for (std::size_t step = 0; step < history_.size(); ++step) {
    record& entry = history_[(first + step) % history_.size()];
    if (entry.frame && entry.frame->waiting()) return destroy_operation(entry);
    if (entry.done || !entry.stop.request_stop()) continue;
    return shared_.scene.trace("%s cancels #%zu", name_.c_str(), entry.number);
  }
}

void party::destroy_operation(record& entry) {
  shared_.scene.trace("%s destroys #%zu", name_.c_str(), entry.number);
  entry.destroyed = true;
  entry.frame.reset();
  const error cause(errc::cancelled);
  judge(entry, &cause);
  if (eager_ && is_receive(entry.what) && pending_receives_ == 0) receive(true);
}

void party::complete(record& entry, const error* failure) {
  if (starting_) fail("a callback ran inside the call that set it");
  judge(entry, failure);
  if (!destroyed_) follow_up(entry);
}

void party::follow_up(const record& entry) {
  const bool more_may_come = !entry.failure || entry.withdrawn() ||
                             entry.failure == errc::too_large || entry.what == job::read_exactly;
  if (eager_ && is_receive(entry.what) && more_may_come && pending_receives_ == 0) receive(true);
  if (entry.what == job::close && random_.one_in(2)) return destroy();
  if (shared_.follow_ups == 0 || !random_.one_in(3)) return;
  --shared_.follow_ups;
  act();
}

}  // namespace rdmio::campaign
