#include "campaign/rail_traffic.hpp"

#include <rdmio/loop.hpp>

#include <cstring>

#include "campaign/delivery.hpp"
#include "campaign/locked_limit.hpp"

namespace rdmio::campaign {
namespace {

constexpr char seal_byte = '#';
constexpr std::size_t largest_message = 200 * kib;

/// Mostly none. Else one that may meet the operation at any step.
duration any_deadline(chance& random, std::size_t odds) {
  if (!random.one_in(odds)) return duration::max();
  return random.up_to(random.among<duration>({5us, 50us, 500us, 100ms}));
}

}  // namespace

guarded_memory::guarded_memory(traffic_terms& terms, loop& home, std::size_t size, bool pinned) {
  const bool on_gpu = pinned && terms.gpus != nullptr && !terms.random.one_in(4);
  if (!on_gpu) own_.resize(size);
  const auto [address, seen] =
      on_gpu ? terms.gpus->allocate(size) : gpu_supply::allocation{own_, own_};
  bytes_ = seen;
  std::ranges::fill(bytes_, seal_byte);
  if (pinned) pinned_ = home.pin(address).value();
}

memory_view guarded_memory::view(std::size_t offset, std::size_t size) {
  if (pinned_.size() > 0) return pinned_.view(offset, size);
  return bytes_.subspan(offset, size);
}

void guarded_memory::seal() {
  std::ranges::fill(bytes_, seal_byte);
  sealed_ = true;
}

bool guarded_memory::unseal() {
  return !std::exchange(sealed_, false) ||
         (bytes_.front() == seal_byte &&
          std::memcmp(bytes_.data(), &bytes_[1], bytes_.size() - 1) == 0);
}

// Messages

message_flow::message_flow(traffic_terms& terms, connection& from, loop& from_home, connection& to,
                           loop& to_home)
    : terms_(terms),
      from_(from),
      from_home_(from_home),
      to_(to),
      inbox_(terms, to_home, largest_message, !terms.random.one_in(3)) {
  receive();
}

/// Each starts with its number.
message_flow::sent_message& message_flow::add(std::size_t size) {
  const std::size_t number = sent_.size();
  sent_message& added = sent_.emplace_back();
  added.size = size;
  added.text = payload(size, number);
  std::memcpy(added.text.data(), &number, sizeof number);
  ++terms_.pending;
  return added;
}

void message_flow::on_sent(sent_message& entry, const result<>& outcome, bool may_time_out) {
  --terms_.pending;
  entry.succeeded = outcome.has_value();
  if (entry.source) entry.source->seal();
  if (!outcome && !may_time_out)
    terms_.scene.fail("a send has failed: " + outcome.error().message());
  if (outcome && entry.skipped) terms_.scene.fail("a message was lost");
}

void message_flow::tell(std::function<void()> arrived) {
  sent_message& entry = add(16);
  entry.arrived = std::move(arrived);
  from_.send(entry.text).then([this, &entry](const result<>& sent) {
    on_sent(entry, sent, false);
  });
}

void message_flow::write_and_tell(memory_view bytes, const remote_window& there,
                                  const std::function<void(const result<>&)>& written,
                                  std::function<void()> arrived) {
  sent_message& entry = add(16);
  entry.arrived = std::move(arrived);
  from_.write_then_send(bytes, there, 0, entry.text)
      .then([this, &entry, written](const result<>& sent) {
        on_sent(entry, sent, false);
        written(sent);
      });
}

void message_flow::send_any(std::size_t largest) {
  chance& random = terms_.random;
  sent_message& entry =
      add(8 + random.below(random.one_in(3) ? 100 : std::min(largest, largest_message - 8)));
  entry.source.emplace(terms_, from_home_, entry.size, !random.one_in(3));
  entry.source->put(entry.text);
  const duration deadline = any_deadline(random, 5);
  terms_.has_cut_keys |= deadline != duration::max();
  terms_.scene.trace("message %zu of %zu bytes", sent_.size() - 1, entry.size);
  from_.send(entry.source->view(0, entry.size))
      .timeout(deadline)
      .then([this, &entry, deadline](const result<>& sent) {
        on_sent(entry, sent, deadline != duration::max());
      });
}

void message_flow::receive() {
  const duration deadline = any_deadline(terms_.random, 4);
  const auto go_on = [this](const error* failed) {
    if (failed == nullptr || *failed == errc::timed_out) receive();
  };
  if (terms_.random.one_in(2)) {
    return to_.receive().timeout(deadline).then([this, go_on](const result<message>& got) {
      if (got) on_message(got->text());
      go_on(got ? nullptr : &got.error());
    });
  }
  check_memory();
  to_.receive_into(inbox_.view(0, largest_message))
      .timeout(deadline)
      .then([this, go_on](const result<std::size_t>& got) {
        if (got) on_message(inbox_.text().substr(0, *got));
        inbox_.seal();
        go_on(got ? nullptr : &got.error());
      });
}

void message_flow::on_message(std::string_view text) {
  std::size_t number = SIZE_MAX;
  std::memcpy(&number, text.data(), std::min(text.size(), sizeof number));
  if (number < next_ || number >= sent_.size())
    return terms_.scene.fail("a message is repeated, late or unknown");
  for (; next_ < number; ++next_) {
    sent_[next_].skipped = true;
    if (sent_[next_].succeeded == true) terms_.scene.fail("a message was lost");
  }
  sent_message& entry = sent_[next_++];
  if (text != entry.text)
    return terms_.scene.fail("message " + std::to_string(number) + " has changed");
  if (entry.succeeded == false) terms_.scene.fail("a cancelled message has arrived");
  if (entry.arrived) entry.arrived();
}

bool message_flow::is_drained() const {
  return std::ranges::none_of(sent_.begin() + static_cast<std::ptrdiff_t>(next_), sent_.end(),
                              [](const sent_message& each) { return each.succeeded != false; });
}

void message_flow::check_memory() {
  if (!inbox_.unseal()) terms_.scene.fail("a byte has landed after its receive had completed");
}

// Windows

window_flow::window_flow(traffic_terms& terms, connection& user, loop& user_home,
                         message_flow& to_owner, connection& owner, loop& owner_home,
                         message_flow& to_user, std::size_t size)
    : terms_(terms),
      user_(user),
      to_owner_(to_owner),
      owner_(owner),
      to_user_(to_user),
      size_(size),
      near_(terms, user_home, size, !terms.random.one_in(4)),
      far_(terms, owner_home, size, !terms.random.one_in(4)) {}

void window_flow::check_memory() {
  if (!near_.unseal()) terms_.scene.fail("a byte has landed after its read had completed");
  if (!far_.unseal())
    terms_.scene.fail("a byte has landed after its write, or its window, had ended");
}

void window_flow::act() {
  if (busy_ > 0) return;
  check_memory();
  if (!window_.is_open()) return expose();
  const std::size_t choice = terms_.random.below(10);
  if (choice < 2) return write_in_order();
  if (choice == 2) return add();
  choice < 7 ? write() : read();
  if (terms_.random.one_in(6)) end_window();
}

void window_flow::expose() {
  ending_ = false;
  const auto offer = [this](memory_view bytes, rights allowed, window& kept) {
    begin();
    owner_.expose(bytes, allowed).then([this, &kept](result<window> made) {
      if (!made) return terms_.scene.fail("expose has failed: " + made.error().message());
      kept = std::move(*made);
      to_user_.tell([this] { end(); });
    });
  };
  offer(far_.view(0, size_), rights::read_write, window_);
  if (!word_window_.is_open()) offer(std::span(&word_, 1), rights::atomic, word_window_);
}

/// One range, or shuffled blocks. Each has the same offset at both ends.
std::vector<transfer> window_flow::pick_ranges() {
  chance& random = terms_.random;
  there_ = remote_window::decode(window_.remote().encode()).value();
  if (!random.one_in(3)) {
    const std::size_t start = random.one_in(2) ? 0 : random.below(size_ / 4);
    return {{start, start, size_ - start}};
  }
  const auto block = random.among<std::size_t>({1000, 4 * kib, 9000});
  std::vector<transfer> ranges;
  for (std::size_t at = 0; at + block <= size_; at += block) {
    ranges.push_back({at, at, block});
    std::swap(ranges.back(), ranges[random.below(ranges.size())]);
  }
  return ranges;
}

duration window_flow::pick_deadline() { return any_deadline(terms_.random, 4); }

bool window_flow::succeeded(const result<>& outcome, duration deadline) {
  terms_.scene.trace("%p: %s", static_cast<void*>(this),
                     outcome ? "done" : outcome.error().message().c_str());
  if (!outcome && !(outcome.error() == errc::timed_out && deadline != duration::max()) &&
      !(outcome.error() == errc::access_denied && ending_))
    terms_.scene.fail("a transfer has failed: " + outcome.error().message());
  return outcome.has_value();
}

void window_flow::expect(guarded_memory& got, std::span<const transfer> ranges,
                         std::string_view whole, const char* what) {
  for (const transfer& each : ranges) {
    if (got.text().compare(each.local_offset, each.size,
                           whole.substr(each.local_offset, each.size)) != 0)
      return terms_.scene.fail(what);
  }
}

/// Independent, so that its failure takes no other flow's work along.
void window_flow::write() {
  const std::vector<transfer> ranges = pick_ranges();
  const std::string_view content = payload(size_, terms_.random.next());
  const duration deadline = pick_deadline();
  near_.put(content);
  terms_.scene.trace("%p: write of %zu ranges", static_cast<void*>(this), ranges.size());
  begin();
  user_.write(near_.view(0, size_), there_, ranges)
      .independent()
      .timeout(deadline)
      .then([this, ranges, content, deadline](const result<>& outcome) {
        near_.seal();
        if (succeeded(outcome, deadline)) {
          if (!ending_) expect(far_, ranges, content, "a write has completed without its bytes");
          if (!ending_) far_.seal();
          return end();
        }
        to_owner_.tell([this] {
          far_.seal();
          end();
        });
      });
}

/// The second must win, and its message must come after both.
void window_flow::write_in_order() {
  pick_ranges();
  const std::string_view first = payload(size_, terms_.random.next());
  const std::string_view second =
      payload(size_, terms_.random.next()).substr(0, terms_.random.one_in(2) ? size_ : 100);
  near_.put(second);
  terms_.scene.trace("%p: two writes and a message", static_cast<void*>(this));
  const auto written = [this](const result<>& outcome) {
    succeeded(outcome, duration::max());
    end();
  };
  for (int steps = 0; steps < 3; ++steps) begin();
  user_.write(first, there_).then(written);
  to_owner_.write_and_tell(near_.view(0, second.size()), there_, written, [this, first, second] {
    if (far_.text() != std::string(second).append(first.substr(second.size())))
      terms_.scene.fail("a message or a write has passed a write");
    far_.seal();
    end();
  });
}

void window_flow::read() {
  const std::vector<transfer> ranges = pick_ranges();
  const std::string_view content = payload(size_, terms_.random.next());
  const duration deadline = pick_deadline();
  far_.put(content);
  terms_.scene.trace("%p: read of %zu ranges", static_cast<void*>(this), ranges.size());
  begin();
  user_.read(near_.view(0, size_), there_, ranges)
      .timeout(deadline)
      .then([this, ranges, content, deadline](const result<>& outcome) {
        if (succeeded(outcome, deadline))
          expect(near_, ranges, content, "a read has brought wrong bytes");
        near_.seal();
        end();
      });
}

void window_flow::add() {
  begin();
  const remote_window counter = remote_window::decode(word_window_.remote().encode()).value();
  user_.fetch_add(counter, 0, 1).then([this](const result<std::uint64_t>& before) {
    end();
    if (!before && before.error() == errc::io_error) return void(++unsure_);
    if (!before) return terms_.scene.fail("an atomic has failed: " + before.error().message());
    if (*before - least_sum_ > std::exchange(unsure_, 0))
      terms_.scene.fail("an atomic was lost or done twice");
    least_sum_ = *before + 1;
  });
}

void window_flow::end_window() {
  terms_.scene.run_for(terms_.random.up_to(terms_.random.one_in(2) ? 10us : 100us));
  ending_ = terms_.has_cut_keys = true;
  const bool cuts = terms_.random.one_in(2);
  terms_.scene.trace("%p: %s", static_cast<void*>(this), cuts ? "cut" : "revoke");
  if (cuts) {
    window_ = {};
    return far_.seal();
  }
  begin();
  window_.revoke().then([this](const result<>&) {
    far_.seal();
    end();
  });
}

}  // namespace rdmio::campaign
