#include "campaign/offer.hpp"

#include <algorithm>
#include <cstring>

namespace rdmio::campaign {
namespace {

/// Whether nothing that was started after this write can have taken effect without it.
bool is_binding(const record& write, std::size_t number) {
  if (write.with_message && write.number + 1 == number) return true;
  if (write.number > number) return false;
  if (!write.done) return write.must_be_taken && !write.may_be_withdrawn;
  return !write.withdrawn() && !write.refused && number < write.denied_before;
}

}  // namespace

offer::offer(std::string_view initial, rights granted, user_memory::kind kind, loop& home)
    : allowed(granted), initial_(initial) {
  memory_.fill(initial, kind, home);
}

std::uint64_t offer::word_of(std::string_view all) {
  std::uint64_t word = 0;
  std::memcpy(&word, &all[guard_size], word_size);
  return word;
}

std::uint64_t offer::add_atomic() { return word_of(initial_) + atomics_started_++; }

/// Each byte must be that of the last binding write to it, or of any write after that one, or of
/// an independent one.
bool offer::is_possible(std::string_view seen, std::size_t offset, std::size_t number) const {
  std::vector<char> explained(seen.size());
  const auto compare = [&](std::string_view source, std::size_t at, bool binding) {
    const std::size_t end = std::min(offset + seen.size(), at + source.size());
    for (std::size_t i = std::max(offset, at); i < end; ++i) {
      char& byte = explained[i - offset];
      byte = static_cast<char>(seen[i - offset] == source[i - at] || (byte != 0 && !binding));
    }
  };
  compare(initial_.substr(guard_size), 0, true);
  for (const record* write : writes_) {
    const bool binding = is_binding(*write, number);
    if (write->refused || write->independent) continue;
    for (const transfer& range : write->ranges)
      compare(write->content.substr(range.local_offset, range.size), range.remote_offset, binding);
  }
  for (const record* write : writes_) {
    for (const transfer& range :
         write->independent ? std::span(write->ranges) : std::span<const transfer>())
      compare(write->content.substr(range.local_offset, range.size), range.remote_offset, false);
  }
  return std::ranges::find(explained, 0) == explained.end();
}

finding offer::check_written(std::size_t number) {
  settled_number_ = std::max(settled_number_, number);
  if (is_possible(contents().substr(guard_size + word_size, size() - word_size), word_size, number))
    return {};
  return "a window does not hold what was written to it";
}

finding offer::check_read(const record& read) const {
  std::string rest(read.memory.text());
  for (const transfer& range : read.ranges) {
    if (!is_possible({&rest[range.local_offset], range.size}, range.remote_offset,
                     read.independent ? 0 : read.number))
      return "it gave bytes that the window never held while it was open";
    rest.replace(range.local_offset, range.size,
                 read.content.substr(range.local_offset, range.size));
  }
  if (rest != read.content) return "it changed local bytes outside its ranges";
  return {};
}

finding offer::check_atomic(std::uint64_t found, bool added) {
  const std::uint64_t before = found - word_of(initial_);
  const std::uint64_t now = word_of(contents()) - word_of(initial_);
  if (before > now || now > atomics_started_ || (added && before == now))
    return "it found a value that the word cannot have had";
  if (added && !replaced_.insert(found).second) return "two atomics replaced the same value";
  return {};
}

finding offer::retire(bool let_go) {
  if (retired()) return {};
  last_ = memory_.text();
  memory_.retire(let_go);
  const std::string_view last = last_;
  if (!last.starts_with(initial_.substr(0, guard_size)) ||
      !last.ends_with(initial_.substr(guard_size + size()))) {
    return "bytes beside a window have changed";
  }
  if (word_of(last) - word_of(initial_) > atomics_started_) return "an atomic took effect twice";
  return check_written(settled_number_);
}

finding offer::check_untouched() const {
  if (memory_.is_poison()) return {};
  return "a window's bytes changed after access was cut";
}

}  // namespace rdmio::campaign
