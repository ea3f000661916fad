// What a party does with its own windows and with its peer's.

#include <algorithm>

#include "campaign/party_launch.hpp"

namespace rdmio::campaign {

void party::act_on_windows() {
  const std::size_t choice = random_.below(16);
  if (offers_.empty() || choice < 2) return expose();
  if (choice < 4) return take_back(offers_[random_.below(offers_.size())]);
  if (peer_.offers_.empty()) return send(pick_size());
  // Mostly the latest, which is the likeliest to be open.
  offer& target =
      random_.one_in(3) ? peer_.offers_[random_.below(peer_.offers_.size())] : peer_.offers_.back();
  if (!target.name) return;
  for (auto left = random_.among({1, 1, 2, 3, 12}); left > 0; --left) {
    switch (random_.below(6)) {
      case 0:
      case 1: read_from(target); break;
      case 2: add_to(target); break;
      default: write_to(target);
    }
  }
}

void party::expose() {
  constexpr rights all = rights::read_write | rights::atomic;
  const rights allowed = random_.among(
      {rights::read, rights::write, rights::atomic, rights::read_write, all, all, all});
  const std::size_t size = 2 * offer::guard_size + offer::word_size + 1 + pick_size();
  const std::string_view initial = payload(size, random_.next());
  offer& added = offers_.emplace_back(initial, allowed, pick_memory(size), *home_);
  record& entry = begin(job::expose);
  entry.target = &added;
  launch(entry, link().expose(added.view(), allowed));
}

void party::take_back(offer& mine) {
  if (!mine.handle.is_open()) return;
  mine.ending = true;
  if (random_.one_in(5)) {
    shared_.scene.trace("%s destroys a window", name_.c_str());
    cut_hastily_ = true;
    mine.handle = {};
    return expect(mine.retire(random_.one_in(2)));
  }
  record& entry = begin(job::revoke);
  entry.target = &mine;
  entry.patient_until = shared_.scene.now() + options_.grace_period;
  launch(entry, mine.handle.revoke(), random_.one_in(2));
}

record& party::begin_transfer(job what, offer& target, rights needed) {
  record& entry = begin(what);
  entry.target = &target;
  entry.legal = target.grants(needed);
  if (needed != rights::atomic) pick_ranges(entry);
  entry.must_be_taken = entry.legal && target.known && !target.ending && !peer_.closing_;
  return entry;
}

/// They may overlap in the window, but not in the local memory.
void party::pick_ranges(record& entry) {
  const std::size_t room = entry.target->size() - offer::word_size;
  const auto count = random_.among<std::size_t>({1, 1, 1, 1, 2, 5, 40, 300});
  std::size_t end = 0;
  while (entry.ranges.size() < count) {
    const std::size_t size =
        random_.below(count == 1 ? room + 1 : 2 * room / count + 2) % (room + 1);
    const std::size_t gap = count == 1 ? 0 : random_.below(3);
    entry.ranges.push_back({end + gap, offer::word_size + random_.below(room - size + 1), size});
    end += gap + size;
  }
  if (random_.one_in(40)) {
    entry.ranges.back().remote_offset = entry.target->size() - entry.ranges.back().size + 1;
    entry.legal = false;
  }
  // With nothing to move it waits for nothing, and so says nothing of earlier writes.
  entry.moves_nothing = std::ranges::all_of(entry.ranges, [](auto each) { return each.size == 0; });
  entry.content = payload(end, random_.next());
  entry.memory.fill(entry.content, pick_memory(end), *home_);
}

void party::read_from(offer& target) {
  record& entry = begin_transfer(job::read, target, rights::read);
  const memory_view into = entry.memory.view();
  launch(entry, entry.ranges.size() == 1
                    ? link().read(into, *target.name, entry.ranges.front().remote_offset)
                    : link().read(into, *target.name, entry.ranges));
}

void party::write_to(offer& target) {
  record& entry = begin_transfer(job::write, target, rights::write);
  if (entry.legal) target.add_write(entry);
  const memory_view from = entry.memory.view();
  if (as_stream_ || !random_.one_in(3)) {
    launch(entry, entry.ranges.size() == 1
                      ? link().write(from, *target.name, entry.ranges.front().remote_offset)
                      : link().write(from, *target.name, entry.ranges));
    if (random_.one_in(2)) send(telling_size + random_.below(100));
    return;
  }
  entry.with_message = entry.may_be_withdrawn = true;
  record& notice = begin_send(telling_size + (random_.one_in(4) ? pick_size() : 0));
  notice.write = &entry;
  launch(notice, link().write_then_send(from, *target.name, entry.ranges, notice.memory.view()));
}

void party::add_to(offer& target) {
  const bool swaps = random_.one_in(2);
  record& entry =
      begin_transfer(swaps ? job::compare_swap : job::fetch_add, target, rights::atomic);
  entry.expected = entry.legal ? target.add_atomic() : 0;
  launch(entry, swaps ? link().compare_swap(*target.name, 0, entry.expected, entry.expected + 1)
                      : link().fetch_add(*target.name, 0, 1));
}

// Checks

bool party::hasty() const {
  const duration now = shared_.scene.now();
  // A close revokes too.
  const bool closes_hastily =
      closing_ && !offers_.empty() &&
      now - (close_deadline_ - options_.close_timeout) >= options_.grace_period;
  return cut_hastily_ || closes_hastily ||
         std::ranges::any_of(history_, [now](const record& entry) {
           return entry.what == job::revoke && !entry.done && entry.ran_out_by(now);
         });
}

void party::judge_window_work(record& entry) {
  offer& target = *entry.target;
  if (entry.what == job::revoke) {
    cut_hastily_ |= entry.ran_out_by(shared_.scene.now());
    if (entry.failure && !entry.destroyed) fail("a revoke has failed");
    if (target.handle.is_open()) fail("a window is open after its revoke");
    return expect(target.retire(random_.one_in(2)));
  }
  if (entry.what == job::expose) {
    if (entry.failure) return expect(target.retire(random_.one_in(2)));
    target.name = target.handle.remote();
    target.announced_at = history_.size();
    return;
  }
  if (entry.failure) return;
  if (!entry.legal) return fail("an operation outside its window or its rights has succeeded");
  target.known = true;
  if (entry.moves_nothing) return;
  if (entry.what == job::read) return expect(target.check_read(entry));
  if (entry.what == job::write)
    return expect(target.check_written(entry.independent ? 0 : entry.number));
  expect(target.check_atomic(entry.found,
                             entry.what == job::fetch_add || entry.found == entry.expected));
}

void party::check_windows_on(std::string_view received) {
  if (offers_.empty() && peer_.offers_.empty()) return;
  const auto is_it = [&](const record& entry) {
    return entry.what == job::send && entry.content == received;
  };
  // Now and then two messages are the same.
  if (as_stream_ || received.size() < telling_size ||
      std::ranges::count_if(peer_.history_, is_it) != 1)
    return;
  const auto sent = std::ranges::find_if(peer_.history_, is_it);
  for (offer& mine : offers_) {
    if (!sent->independent && mine.check_written(sent->number))
      fail("got send #" + std::to_string(sent->number) + " before the data of an earlier write");
  }
  for (offer& theirs : peer_.offers_)
    theirs.known |= theirs.name && theirs.announced_at <= sent->number;
}

void party::retire_windows() {
  for (offer& mine : offers_) {
    if (mine.handle.is_open()) fail("a window is open after its connection has ended");
    expect(mine.retire(random_.one_in(2)));
  }
}

}  // namespace rdmio::campaign
