#include "cli/doctor/child_process.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rdmio/loop.hpp>

#include <array>
#include <csignal>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

[[noreturn]] void be_child(const std::function<std::string()>& work, int out) noexcept {
  // A child that is stuck in a driver must not keep the doctor's output open.
  ::dup2(::open("/dev/null", O_WRONLY), STDOUT_FILENO);
  const std::string text = work();
  ::_exit(::write(out, text.data(), text.size()) == std::ssize(text) ? 0 : 1);
}

task<result<std::string>> read_all(loop& owner, int in) {
  std::string text;
  for (std::array<char, 4096> room{};;) {
    if (const auto ready = co_await owner.readable(in); !ready) co_return failure(ready.error());
    const ssize_t size = ::read(in, room.data(), room.size());
    if (size <= 0) co_return text;
    text.append(room.data(), static_cast<std::size_t>(size));
  }
}

}  // namespace

result<std::string> run_in_child(const std::function<std::string()>& work, duration timeout) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return system_failure("cannot make a pipe");
  const pid_t child = ::fork();
  if (child == 0) be_child(work, ends[1]);
  const descriptor in(ends[0]);
  ::close(ends[1]);
  if (child < 0) return system_failure("cannot start a process");

  loop owner;
  auto text = owner.run(read_all(owner, in.get()).timeout(timeout));
  if (!text) {
    // Waiting for it could take for ever too.
    ::kill(child, SIGKILL);
    return failure(errc::timed_out, fmt::format("no answer within {} (if it is slow, raise "
                                                "--timeout)",
                                                format_duration(timeout)));
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  if (status == 0) return text;
  return failure(errc::io_error, WIFSIGNALED(status)
                                     ? fmt::format("the trial died of signal {}", WTERMSIG(status))
                                     : "the trial ended early");
}

}  // namespace rdmio::cli
