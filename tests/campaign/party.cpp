#include "campaign/party.hpp"

#include <algorithm>

namespace rdmio::campaign {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace

struct party::callback {
  void operator()(const result<>& outcome) const {
    owner->complete(*entry, outcome ? nullptr : &outcome.error());
  }

  void operator()(const result<std::size_t>& size) const {
    if (size) entry->received = entry->buffer.substr(0, *size);
    owner->complete(*entry, size ? nullptr : &size.error());
  }

  void operator()(result<message> got) const {
    if (!got) return owner->complete(*entry, &got.error());
    entry->received = got->text();
    if (owner->random_.one_in(3)) entry->kept = std::move(*got);
    owner->complete(*entry, nullptr);
  }

  party* owner;
  record* entry;
};

party::party(circumstances& shared, std::string name, const connection_options& options,
             bool as_stream, party& peer)
    : shared_(shared),
      random_(shared.random),
      name_(std::move(name)),
      options_(options),
      as_stream_(as_stream),
      peer_(peer),
      eager_(random_.one_in(2)) {}

void party::attach(connection opened) {
  shared_.scene.trace("%s is connected", name_.c_str());
  if (std::exchange(attached_, true)) return fail("was connected twice");
  carrier_ = stream(std::move(opened));
  device_ = link().transport().device;
  max_message_size_ = link().max_message_size();
  // It cannot have noticed its end any sooner.
  must_end_by_ = std::max(must_end_by_, shared_.scene.now() + 1ms);
  control(job::closed, true);
  if (eager_) receive(true);
  if (random_.one_in(2)) act();
}

void party::act() {
  if (!attached_ || destroyed_) return;
  if (random_.one_in(shared_.ending_odds)) return end_somehow();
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

template <class Operation>
void party::launch(record& entry, Operation work, bool plain) {
  shared_.scene.trace("%s starts %s #%zu (%zu)", name_.c_str(), name_of(entry.what), entry.number,
                      std::max(entry.content.size(), entry.buffer.size()));
  starting_ = true;
  if (plain || !random_.one_in(3)) {
    std::move(work).then(callback{this, &entry});
  } else {
    duration limit = duration::max();
    if (random_.one_in(2)) {
      limit = random_.up_to(random_.among<duration>({0us, 20us, 200us, 5ms}));
      entry.deadline = shared_.scene.now() + limit;
    }
    entry.stop = {};
    std::move(work).timeout(limit).stop_on(entry.stop.get_token()).then(callback{this, &entry});
  }
  starting_ = false;
}

void party::send(std::size_t size) {
  record& entry = begin(job::send);
  entry.content = payload(size, random_.next());
  entry.buffer = entry.content;
  largest_send_ = std::max(largest_send_, size);
  if (as_stream_) return write(entry);

  const std::string_view bytes = entry.buffer;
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
  const std::string_view bytes = entry.buffer;
  const std::size_t cut = random_.below(bytes.size() + 1);
  // Most are plain, since cancelling one can end the connection.
  const bool plain = !random_.one_in(4);
  if (random_.one_in(2)) return launch(entry, carrier_.write(bytes), plain);
  launch(entry, carrier_.write(bytes.substr(0, cut), std::string(bytes.substr(cut))), plain);
}

void party::try_send(record& entry) {
  shared_.scene.trace("%s tries send #%zu (%zu)", name_.c_str(), entry.number, entry.buffer.size());
  const auto outcome = link().try_send(entry.buffer);
  judge(entry, outcome ? nullptr : &outcome.error());
}

void party::receive(bool plain) {
  const bool simple = plain || random_.one_in(2);
  if (simple && !as_stream_) return launch(begin(job::receive), link().receive(), plain);

  record& entry = begin(!as_stream_ ? job::receive_into
                        : simple    ? job::read_some
                                    : job::read_exactly);
  const std::size_t size = random_.one_in(2) ? pick_size() : shared_.largest_size;
  entry.buffer.resize(plain ? std::min<std::size_t>(shared_.largest_size, 8192) : size);
  largest_read_ = std::max(largest_read_, entry.buffer.size());
  const auto into = std::as_writable_bytes(std::span(entry.buffer));
  launch(entry,
         !as_stream_ ? link().receive_into(into)
         : simple    ? carrier_.read_some(into)
                     : carrier_.read_exactly(into),
         plain);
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
    if (entry.done || !entry.stop.request_stop()) continue;
    return shared_.scene.trace("%s cancels #%zu", name_.c_str(), entry.number);
  }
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
