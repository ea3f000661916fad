#include "cli/pipe/transfer.hpp"

#include <endian.h>
#include <rdmio/rdmio.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/pipe/progress.hpp"
#include "cli/pipe/standard_io.hpp"
#include "cli/pipe/terminal.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

// The stream's own end would not do: the confirmation has to travel after it.
enum class frame : std::uint8_t {
  data = 1,  ///< Followed by `value` bytes.
  end,       ///< The sender's input has ended, after `value` bytes.
  written,   ///< The sender has written all `value` bytes to its output, and closed that.
  failed,    ///< Followed by `value` bytes that say why the sender gives up.
};

/// Eight bytes, little-endian: the kind in the lowest, and a value in the rest.
class header {
 public:
  header() = default;
  header(frame kind, std::uint64_t value) noexcept
      : word_(htole64(value << 8 | std::to_underlying(kind))) {}

  frame kind() const noexcept { return static_cast<frame>(le64toh(word_) & 0xff); }
  std::uint64_t value() const noexcept { return le64toh(word_) >> 8; }
  std::span<const std::byte> bytes() const noexcept { return std::as_bytes(std::span(&word_, 1)); }
  std::span<std::byte> room() noexcept { return std::as_writable_bytes(std::span(&word_, 1)); }

 private:
  std::uint64_t word_ = 0;
};

constexpr std::size_t longest_reason = 1024;
/// How long an end that has failed tries to tell the other why.
constexpr duration farewell_time = std::chrono::seconds(2);
/// How long what had arrived may take to be read once the connection has ended.
constexpr duration last_words_time = std::chrono::milliseconds(500);

/// Each direction works on two chunks, so that its descriptor and the connection overlap.
class session {
 public:
  session(loop& owner, stream peer)
      : loop_(owner),
        peer_(std::move(peer)),
        interactive_(is_terminal(STDOUT_FILENO)),
        progress_(owner),
        tasks_(owner) {}

  task<result<void>> run() {
    tasks_.spawn(send_input());
    tasks_.spawn(write_output());
    tasks_.spawn(watch_connection());
    const auto outcome = co_await outcome_.wait();
    if (outcome) {
      // Only the peer needs anything from this: our confirmation.
      (void)co_await peer_.close();
    } else if (failed_here_) {
      co_await say_farewell(outcome.error().message()).timeout(farewell_time);
    }
    peer_.abort();
    co_return outcome;
  }

 private:
  // The steps below yield false after a failure. They report it themselves and at once, because
  // the step that runs beside them may be blocked for ever.

  task<> send_input() {
    chunk current;
    chunk next;
    if (!co_await read_input(current)) co_return;
    while (current.size > 0) {
      const auto steps = co_await when_all(send_data(current), read_input(next));
      if (steps != std::tuple(true, true)) co_return;
      std::swap(current, next);
    }
    input_ended_ = true;
    (void)co_await peer_.write(header(frame::end, sent_));
  }

  task<bool> read_input(chunk& piece) {
    const auto done = co_await input_.read(piece);
    co_return check_local(done);
  }

  task<bool> send_data(const chunk& piece) {
    sent_ += piece.size;
    const auto done = co_await peer_.write(header(frame::data, piece.size), piece.data());
    if (done) progress_.add_sent(piece.size);
    // The receiving side reports a broken connection, since it may find the peer's reason.
    co_return done.has_value();
  }

  task<> write_output() {
    chunk current;
    chunk next;
    if (!co_await receive_data(current)) co_return;
    while (current.size > 0) {
      const auto steps = co_await when_all(write_data(current), receive_data(next));
      if (steps != std::tuple(true, true)) co_return;
      std::swap(current, next);
    }
    // Someone at a terminal who has been sent nothing has come to type, and ends with Ctrl-D.
    if (received_ > 0 || !interactive_) input_.end_typing();
    if (!check_local(co_await output_.close())) co_return;

    const auto steps =
        co_await when_all(peer_.write(header(frame::written, received_)), await_confirmation(next));
    if (std::get<0>(steps) && std::get<1>(steps)) finish_.set();
  }

  task<bool> write_data(chunk& piece) {
    progress_.add_received(piece.size);
    const auto done = co_await output_.write(piece);
    co_return check_local(done);
  }

  /// An empty `piece` means that the peer's input has ended.
  task<bool> receive_data(chunk& piece) {
    for (;;) {
      const auto kind = co_await receive_frame(piece);
      if (!kind) co_return give_up(kind.error());
      if (*kind != frame::written) co_return true;
    }
  }

  task<bool> await_confirmation(chunk& scratch) {
    if (confirmed_) co_return true;
    const auto kind = co_await receive_frame(scratch);
    co_return kind || give_up(kind.error());
  }

  task<result<frame>> receive_frame(chunk& piece) {
    header head;
    const auto got = co_await peer_.read_exactly(head.room());
    if (!got) co_return failure(cut_short(got.error()));
    if (!expected(head)) co_return failure(errc::protocol, "the peer broke the protocol of pipe");

    const bool has_body = head.kind() == frame::data || head.kind() == frame::failed;
    piece.size = has_body ? head.value() : 0;
    if (has_body) {
      const auto body = co_await peer_.read_exactly(piece.data());
      if (!body) co_return failure(cut_short(body.error()));
    }
    switch (head.kind()) {
      case frame::data: received_ += piece.size; break;
      case frame::end: peer_input_ended_ = true; break;
      case frame::written: confirmed_ = true; break;
      case frame::failed:
        const std::string_view reason(reinterpret_cast<char*>(piece.data().data()), piece.size);
        co_return failure(errc::io_error, "the peer failed: " + printable(reason));
    }
    co_return head.kind();
  }

  bool expected(const header& head) const noexcept {
    const std::uint64_t value = head.value();
    switch (head.kind()) {
      case frame::data: return !peer_input_ended_ && value > 0 && value <= chunk::capacity;
      case frame::end: return !peer_input_ended_ && value == received_;
      case frame::written: return input_ended_ && !confirmed_ && value == sent_;
      case frame::failed: return value <= longest_reason;
    }
    return false;
  }

  /// Notices the peer's death also while a blocked output keeps us from reading.
  task<> watch_connection() {
    const auto ended = co_await peer_.underlying().closed();
    (void)co_await loop_.sleep(last_words_time);
    give_up(cut_short(ended ? error(errc::peer_closed) : ended.error()));
  }

  task<> say_farewell(std::string reason) {
    reason.resize(std::min(reason.size(), longest_reason));
    (void)co_await peer_.write(header(frame::failed, reason.size()), reason);
    (void)co_await peer_.close();
  }

  static error cut_short(const error& cause) {
    return in_context("the transfer is incomplete", cause);
  }

  bool check_local(const result<void>& done) {
    if (done) return true;
    failed_here_ = true;
    return give_up(done.error());
  }

  /// Only the first outcome counts.
  bool give_up(const error& cause) {
    finish_.set(failure(cause));
    return false;
  }

  loop& loop_;
  stream peer_;
  bool interactive_;
  standard_input input_;
  standard_output output_;
  progress_line progress_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  bool input_ended_ = false;
  bool peer_input_ended_ = false;
  bool confirmed_ = false;
  bool failed_here_ = false;
  oneshot<> outcome_;
  oneshot<>::sender_type finish_ = outcome_.sender();
  task_group tasks_;
};

}  // namespace

task<result<void>> transfer(loop& owner, stream peer) {
  session both_ways(owner, std::move(peer));
  co_return co_await both_ways.run();
}

}  // namespace rdmio::cli
