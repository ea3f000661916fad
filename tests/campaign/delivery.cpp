#include "campaign/delivery.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "campaign/chance.hpp"

namespace rdmio::campaign {
namespace {

constexpr std::size_t payload_variants = 65521;

std::string blame(const record& entry, const char* what) {
  return std::string(name_of(entry.what)) + " #" + std::to_string(entry.number) + ' ' + what;
}

/// Walks through what the peer may receive: the sends that succeeded, in order. An independent
/// one may come sooner, but not later.
class expectation {
 public:
  expectation(const history& sender, bool as_stream) : as_stream_(as_stream) {
    for (const record& entry : sender) {
      if (entry.what != job::send) continue;
      // Its loop was destroyed first, so nobody knows how it ended.
      open_ended_ |= !entry.done;
      if (open_ended_) {
        if (entry.independent) unknown_.push_back(entry.content);
      } else if (entry.may_arrive) {
        sent_.push_back({entry.content, true, entry.independent});
      } else if (!entry.succeeded()) {
        failed_since_.push_back(entry.content);
      } else if (!as_stream || !entry.content.empty()) {
        sent_.push_back({entry.content, false, entry.independent});
        failed_since_.clear();
      }
    }
  }

  bool take(const record& receive) {
    return as_stream_ ? take_bytes(receive.received)
                      : take_message(receive.received, receive.overtaken);
  }
  bool exhausted() const { return std::ranges::all_of(sent_, &sent::optional); }
  const amount& taken() const { return taken_; }

 private:
  struct sent {
    std::string_view bytes;
    bool optional;
    bool independent;
  };

  bool take_message(std::string_view got, bool may_have_been_passed) {
    ++taken_.messages;
    taken_.bytes += got.size();
    const auto early = std::ranges::find_if(
        sent_, [got](const sent& each) { return each.independent && each.bytes == got; });
    if (early != sent_.end()) {
      sent_.erase(early);
      return true;
    }
    if (std::erase(unknown_, got) > 0) return true;
    // While a `receive_into` is being filled, new receives may take the independent ones.
    const auto ordered = std::ranges::find(sent_, false, &sent::independent);
    if (may_have_been_passed && ordered != sent_.end() && ordered->bytes == got) {
      sent_.erase(ordered);
      return true;
    }
    while (!sent_.empty() && sent_.front().optional && got != sent_.front().bytes)
      sent_.pop_front();
    if (sent_.empty()) return open_ended_;
    const bool same = got == sent_.front().bytes;
    sent_.pop_front();
    return same;
  }

  bool take_bytes(std::string_view got) {
    taken_.bytes += got.size();
    while (!got.empty() && !sent_.empty()) {
      const std::size_t size = std::min(got.size(), sent_.front().bytes.size());
      if (!sent_.front().bytes.starts_with(got.substr(0, size))) return false;
      got.remove_prefix(size);
      sent_.front().bytes.remove_prefix(size);
      if (sent_.front().bytes.empty()) sent_.pop_front();
    }
    if (got.empty() || open_ended_) return true;
    // The write that was under way when the connection ended may have arrived in part.
    std::erase_if(failed_since_, [&](std::string_view write) { return !write.starts_with(got); });
    for (std::string_view& write : failed_since_) write.remove_prefix(got.size());
    return !failed_since_.empty();
  }

  bool as_stream_;
  bool open_ended_ = false;
  std::deque<sent> sent_;
  std::vector<std::string_view> failed_since_;
  std::vector<std::string_view> unknown_;
  amount taken_;
};

bool covers(const amount& have, const amount& owed) {
  return have.messages >= owed.messages && have.bytes >= owed.bytes;
}

/// Also works out how much the sender has been told is with the peer.
finding check_confirmations(const history& sender, bool as_stream, amount& confirmed) {
  amount sent;
  bool lost = false;
  bool ended = false;
  for (const record& entry : sender) {
    if (entry.what == job::send && entry.succeeded()) {
      sent.messages += as_stream ? 0 : 1;
      sent.bytes += entry.content.size();
    } else if (entry.what == job::send && entry.done && entry.write == nullptr) {
      lost |= !ended && !entry.withdrawn() && entry.failure != errc::too_large &&
              entry.failure != errc::would_block;
    } else if (confirms(entry.what) && entry.succeeded()) {
      if (lost) return blame(entry, "succeeded, though an earlier send was lost");
      if (entry.peer_held && !covers(*entry.peer_held, sent))
        return blame(entry, "succeeded before the peer held all that was sent");
      confirmed = sent;
    }
    ended |= entry.what == job::shutdown || entry.what == job::close;
  }
  return {};
}

finding check_memory(const record& entry) {
  if (entry.kept && entry.kept->text() != entry.received)
    return blame(entry, "gave a message that changed while it was kept");
  if (!entry.memory.is_poison()) return blame(entry, "had its buffer written after it completed");
  return {};
}

/// Whether this receive's failure says that nothing more will ever come.
bool finds_the_end(const record& entry) {
  return entry.failure && !entry.withdrawn() && entry.failure != errc::too_large &&
         entry.failure != errc::closed && entry.what != job::read_exactly;
}

}  // namespace

const char* name_of(job what) {
  static constexpr std::array names = {"send",    "writable",     "flush",     "shutdown",
                                       "close",   "closed",       "expose",    "revoke",
                                       "read",    "write",        "fetch_add", "compare_swap",
                                       "receive", "receive_into", "read_some", "read_exactly"};
  return names[static_cast<std::size_t>(what)];
}

std::string_view payload(std::size_t size, std::uint64_t choice) {
  static const std::string noise = [] {
    std::string bytes(largest_payload + payload_variants, '\0');
    chance random(0);
    for (char& byte : bytes) byte = static_cast<char>(random.next());
    return bytes;
  }();
  return std::string_view(noise).substr(choice % payload_variants, size);
}

finding check_delivery(const history& sender, const history& receiver, bool as_stream) {
  amount confirmed;
  if (auto wrong = check_confirmations(sender, as_stream, confirmed)) return wrong;

  for (const record& entry : receiver) {
    if (auto wrong = entry.done ? check_memory(entry) : finding()) return wrong;
  }

  expectation expected(sender, as_stream);
  for (const record& entry : receiver) {
    if (!is_receive(entry.what)) continue;
    if (!entry.done) break;
    if (entry.succeeded() && !expected.take(entry))
      return blame(entry, "gave something other than what was sent next");
    if (!finds_the_end(entry)) continue;
    if (!covers(expected.taken(), confirmed))
      return blame(entry, "failed before all that the sender had confirmed was received");
    if (entry.failure == errc::end_of_stream && !expected.exhausted())
      return blame(entry, "gave end_of_stream before all was received");
  }
  return {};
}

}  // namespace rdmio::campaign
