#include "cli/pipe/standard_io.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "cli/pipe/terminal.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr int no_limit = -1;
constexpr int typing_check_ms = 50;

constexpr std::string_view cannot_read = "cannot read standard input";
constexpr std::string_view cannot_write = "cannot write to standard output";

bool ready(int fd, short event, int milliseconds) {
  pollfd watched{.fd = fd, .events = event, .revents = 0};
  return ::poll(&watched, 1, milliseconds) > 0;
}

// Whoever shares the descriptor may have made it non-blocking.
bool should_retry() { return errno == EAGAIN || errno == EINTR; }

result<void> read_available(chunk& piece) {
  piece.size = 0;
  // Going on while there is more saves hand-overs, since a pipe gives only 64 KiB at a time.
  while (piece.size == 0 || (piece.size < chunk::capacity && ready(STDIN_FILENO, POLLIN, 0))) {
    const auto room = piece.room().subspan(piece.size);
    const ssize_t count = ::read(STDIN_FILENO, room.data(), room.size());
    if (count == 0) break;
    if (count > 0) {
      piece.size += count;
    } else if (!should_retry()) {
      return system_failure(cannot_read);
    } else if (piece.size == 0) {
      ready(STDIN_FILENO, POLLIN, no_limit);
    }
  }
  return {};
}

result<void> read_typed(chunk& piece, const std::atomic<bool>& ended) {
  piece.size = 0;
  for (;;) {
    const bool last_look = ended;
    if (in_background(STDIN_FILENO)) {
      // What is typed now is meant for another program.
      if (!last_look) std::this_thread::sleep_for(std::chrono::milliseconds(typing_check_ms));
    } else if (ready(STDIN_FILENO, POLLIN, last_look ? 0 : typing_check_ms)) {
      const ssize_t count = ::read(STDIN_FILENO, piece.room().data(), chunk::capacity);
      if (count >= 0) {
        piece.size = count;
        return {};
      }
      const bool moved_to_background = errno == EIO && in_background(STDIN_FILENO);
      if (!moved_to_background && !should_retry()) return system_failure(cannot_read);
    }
    if (last_look) return {};
  }
}

result<void> write_all(chunk& piece) {
  for (auto rest = piece.data(); !rest.empty();) {
    const ssize_t count = ::write(STDOUT_FILENO, rest.data(), rest.size());
    if (count >= 0) {
      rest = rest.subspan(count);
    } else if (should_retry()) {
      ready(STDOUT_FILENO, POLLOUT, no_limit);
    } else {
      return system_failure(cannot_write);
    }
  }
  return {};
}

bool one_socket_both_ways() {
  struct stat input{};
  struct stat output{};
  return ::fstat(STDIN_FILENO, &input) == 0 && ::fstat(STDOUT_FILENO, &output) == 0 &&
         S_ISSOCK(output.st_mode) && input.st_dev == output.st_dev && input.st_ino == output.st_ino;
}

result<void> close_output(chunk& /*unused*/) {
  if (one_socket_both_ways()) ::shutdown(STDOUT_FILENO, SHUT_WR);
  // dup2 keeps the number taken but drops the errors of closing, so a copy is closed first.
  const int copy = ::dup(STDOUT_FILENO);
  if (copy < 0 || ::close(copy) != 0) return system_failure(cannot_write);
  const descriptor nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!nowhere || ::dup2(nowhere.get(), STDOUT_FILENO) < 0) {
    return system_failure("cannot close standard output");
  }
  return {};
}

}  // namespace

standard_input::standard_input()
    : terminal_(is_terminal(STDIN_FILENO)),
      typing_ended_(std::make_shared<std::atomic<bool>>(false)) {
  // A read that races with a move to the background then fails, rather than stopping the transfer.
  if (terminal_) std::signal(SIGTTIN, SIG_IGN);
}

task<result<void>> standard_input::read(chunk& piece) {
  if (!terminal_) return thread_.run(read_available, piece);
  return thread_.run([ended = typing_ended_](chunk& line) { return read_typed(line, *ended); },
                     piece);
}

task<result<void>> standard_output::write(chunk& piece) { return thread_.run(write_all, piece); }

task<result<void>> standard_output::close() {
  chunk unused;
  auto closing = thread_.run(close_output, unused);
  co_return co_await closing;
}

}  // namespace rdmio::cli
