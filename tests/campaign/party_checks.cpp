#include <algorithm>

#include "campaign/party.hpp"

namespace rdmio::campaign {
namespace {

/// How long after one end of a connection has ended the other must know.
constexpr duration notice_time = 1s;
/// For the turns between a timer and its callback.
constexpr duration slack = 50ms;

std::string label(const record& entry) {
  return std::string(name_of(entry.what)) + " #" + std::to_string(entry.number);
}

}  // namespace

void party::doom(duration span) {
  must_end_by_ = std::min(must_end_by_, shared_.scene.now() + span);
}

void party::reprieve() {
  if (must_end_by_ != duration::max()) must_end_by_ += options_.peer_timeout;
}

amount party::held() const {
  if (destroyed_) return last_held_;
  const connection_stats counted = carrier_.underlying().stats();
  return {counted.messages_received, counted.bytes_received};
}

void party::judge(record& entry, const error* failure) {
  stage& scene = shared_.scene;
  if (scene.tracing()) {
    scene.trace("%s ends %s: %s (%zu)", name_.c_str(), label(entry).c_str(),
                failure != nullptr ? failure->message().c_str() : "ok", entry.received.size());
  }
  if (std::exchange(entry.done, true)) return fail(label(entry) + " completed twice");
  --pending_;
  pending_receives_ -= is_receive(entry.what) ? 1 : 0;

  const duration grace = shared_.uses_memory ? options_.grace_period : 0s;
  if (scene.now() - slack - scene.paused_time() - grace > entry.deadline)
    fail(label(entry) + " outlived its deadline");
  if (failure != nullptr) {
    judge_failure(entry, *failure);
  } else if (entry.what == job::send) {
    ++sent_.messages;
    sent_.bytes += entry.content.size();
    if (!as_stream_ && entry.content.size() > max_message_size_)
      fail(label(entry) + " is past max_message_size, and succeeded");
  } else if (is_receive(entry.what)) {
    ++received_.messages;
    received_.bytes += entry.received.size();
    for (record& earlier : history_) {
      if (&earlier == &entry) break;
      earlier.overtaken |= !earlier.done;
    }
    check_windows_on(entry.received);
    if (entry.what == job::read_exactly && entry.received.size() != entry.memory.size())
      fail(label(entry) + " did not fill its buffer");
  } else if (confirms(entry.what) && peer_.attached_) {
    entry.peer_held = peer_.held();
  }
  if (uses_window(entry.what)) judge_window_work(entry);
  // A library that still reads it would now deliver the wrong bytes.
  entry.memory.retire(shared_.uses_memory && random_.one_in(2));
  if (entry.write != nullptr) judge(*entry.write, failure);

  if (entry.what != job::closed) return;
  ended_ = true;
  retire_windows();
  if (failure == nullptr && !closing_ && !peer_.closing_)
    fail("ended in good order, though nobody closed");
  if (scene.now() - scene.paused_time() > must_end_by_) fail("noticed its end too late");
  peer_.doom(notice_time +
             (shared_.silenced || (shared_.has_lost_paths() && shared_.may_stay_pathless())
                  ? peer_.peer_timeout()
                  : 0s));
}

void party::judge_failure(record& entry, const error& failure) {
  entry.failure = failure.kind();
  if (failure == errc::access_denied) entry.denied_before = history_.size();
  entry.refused = failure == errc::access_denied && failure.message().starts_with("cannot ");
  if (entry.with_message) {
    entry.refused |=
        failure == errc::too_large || failure.message().contains("has been shut down for");
    return;
  }
  const bool breaks = entry.what == job::close || (as_stream_ && entry.what == job::send);
  if (entry.withdrawn() && breaks && !link().is_open()) aborted_ = discarded_ = true;
  if (!explains(entry, failure)) fail(label(entry) + " failed for no reason: " + failure.message());
  if (entry.what == job::closed) aborted_ |= shared_.may_stay_pathless();
  if (entry.what != job::send || as_stream_ || entry.refused || failure == errc::too_large) return;
  // The peer may have fetched it, or had yet to confirm it, when the connection ended.
  const std::size_t size = entry.content.size();
  const bool awaits_peer =
      size >= options_.zero_copy_threshold || size > peer_.options_.receive_window;
  entry.may_arrive = (awaits_peer && !link().is_open()) || entry.write != nullptr ||
                     (entry.destroyed && size >= options_.zero_copy_threshold);
  count_is_unsure_ |= entry.may_arrive;
}

bool party::may_be_trespassed() const {
  const bool gone = attached_ && !carrier_.underlying().is_open();
  // It may have been aborted a moment ago, and not have been told yet.
  return hasty() || (gone && (!ended_ || aborted_ || shared_.faulted()));
}

bool party::follows_withdrawn_write(const record& send) const {
  const duration now = shared_.scene.now();
  return std::ranges::any_of(history_, [&](const record& entry) {
    return entry.number < send.number && (entry.what == job::write || entry.write != nullptr) &&
           entry.ran_out_by(now);
  });
}

/// No operation may fail without a cause that the model knows of.
bool party::explains(const record& entry, const error& failure) const {
  const bool sends = entry.what == job::send || entry.what == job::writable;
  // Reads and writes fall back to frames.
  const bool registers =
      uses_window(entry.what) && entry.what != job::read && entry.what != job::write;
  if (failure.message().contains("dropped with a cancelled write"))
    return follows_withdrawn_write(entry) || peer_.hasty() || shared_.faulted();
  switch (failure.kind()) {
    case errc::cancelled: return entry.stop.stop_requested() || entry.destroyed;
    case errc::timed_out:
      // close_timeout fails all that is pending. `check_progress` judges whether it had to wait.
      return shared_.scene.now() >= std::min(entry.deadline, close_deadline_);
    case errc::closed: return discarded_ || (shut_down_ && sends);
    case errc::access_denied:
      if (!entry.refused) return peer_.hasty() || failure.message().contains("lost its key");
      return !(entry.write != nullptr ? *entry.write : entry).must_be_taken;
    case errc::end_of_stream: return is_receive(entry.what) && (peer_.shut_down_ || peer_.closing_);
    case errc::peer_closed: return peer_.closing_;
    case errc::peer_lost:
      // A goodbye is the one frame that is not replayed.
      return peer_.aborted_ || shared_.may_stay_pathless() ||
             (!peer_.attached_ && shared_.has_lost_paths()) ||
             (peer_.closing_ && shared_.has_lost_paths() && !peer_.carrier_.underlying().is_open());
    case errc::would_block: return entry.what == job::send;
    case errc::too_large:
      return entry.what == job::send
                 ? !as_stream_ && entry.content.size() > max_message_size_
                 : entry.what == job::receive_into && peer_.largest_send_ > entry.memory.size();
    case errc::no_resources:
      return shared_.may_stay_pathless() || (registers && shared_.memory_is_short);
    case errc::no_device: return shared_.faulted();
    case errc::io_error:
      return shared_.faulted() || failure.message().contains("during this atomic");
    default: return false;
  }
}

void party::check_while_quiet() {
  if (!attached_) return;
  if (ended_ && !finished()) return fail("has operations pending after its connection ended");
  if (ended_) return;
  // A message may overdraw the window, and one more be fetched ahead. A read that gave up may have
  // put its bytes back.
  const std::size_t most_unread =
      2 * options_.receive_window + 2 * peer_.largest_send_ + largest_read_;
  if (!discarded_ && held().bytes - received_.bytes > most_unread)
    fail("holds more unread bytes than its window allows");
  if (!shared_.may_stay_pathless() && !shared_.replacing_path && !peer_.aborted_) check_progress();
}

/// Without a fault, nothing may wait for anything but the peer's application.
void party::check_progress() {
  if (!peer_.attached_) return;
  if (peer_.ended_) return fail("has not heard that its peer has closed");
  const amount arrived = peer_.held();
  const connection_stats left = link().stats();
  const bool peer_takes_all = peer_.pending_receives_ > 0 || peer_.closing_;
  // `try_send` succeeds with a message that may have to wait for a receive.
  const bool copy_waits = count_is_unsure_
                              ? link().queued_bytes() > 0
                              : !as_stream_ && left.messages_sent + 1 == sent_.messages;
  if (arrived.messages < left.messages_sent || (copy_waits && peer_takes_all) ||
      (!copy_waits && arrived.bytes < sent_.bytes)) {
    return fail("has completed sends that are stuck on their way");
  }

  for (offer& mine : offers_) mine.known |= mine.name.has_value();
  // An independent send may have passed what was started before it.
  bool needs_window = std::ranges::any_of(history_, [](const record& entry) {
    return !entry.done && entry.what == job::send && entry.independent;
  });
  for (const record& entry : history_) {
    if (entry.done || entry.what == job::closed || entry.with_message) continue;
    if (uses_window(entry.what)) return fail(label(entry) + " is stuck");
    if (is_receive(entry.what)) {
      const bool unread =
          as_stream_ ? held().bytes > received_.bytes : held().messages > received_.messages;
      if (unread && entry.what != job::read_exactly && pending_receives_ == 1)
        return fail(label(entry) + " is stuck, though input waits");
      continue;
    }
    // Only these need the peer's window. A flush behind one of them waits its turn.
    needs_window |= entry.what == job::send || entry.what == job::writable;
    if (peer_takes_all || !(needs_window || copy_waits)) return fail(label(entry) + " is stuck");
  }
}

void party::check_afterwards() {
  if (const auto wrong = check_delivery(history_, peer_.history_, as_stream_))
    shared_.scene.fail("from " + name_ + " to " + peer_.name_ + ": " + *wrong);
  for (record& entry : peer_.history_) {
    entry.kept.reset();
    entry.memory.retire(true);
  }
  retire_windows();
  for (const offer& mine : offers_) expect(mine.check_untouched());
}

}  // namespace rdmio::campaign
