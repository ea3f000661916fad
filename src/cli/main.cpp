#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "base/failure.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"

namespace {

enum exit_status { done = 0, failed = 1, bad_usage = 2 };

// A socket must not take the number of a closed standard descriptor. The stand-in is read-only, so
// that writing to it still fails.
void fill_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

rdmio::result<void> run_command_line(int count, const char* const* words) {
  const auto action = rdmio::cli::parse_arguments(count, words);
  if (!action) return rdmio::detail::failure(action.error());
  auto outcome = (*action)();
  if (!outcome || std::ferror(stdout) == 0) return outcome;
  return rdmio::detail::failure(rdmio::errc::io_error, "cannot write to standard output");
}

exit_status status_for(const rdmio::error& cause) {
  // With an errno it is the system that refused, not the user who mistyped.
  return cause == rdmio::errc::invalid_argument && cause.system_errno() == 0 ? bad_usage : failed;
}

}  // namespace

int main(int argc, char** argv) {
  fill_standard_descriptors();
  // An output that is closed or past its size limit becomes an error with a message.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const auto outcome = run_command_line(argc, argv);
    if (outcome) return done;
    rdmio::cli::remark("rdmio: {}", outcome.error().message());
    return status_for(outcome.error());
  } catch (const std::exception& thrown) {
    for (const char* part : {"rdmio: ", thrown.what(), "\n"}) std::fputs(part, stderr);
    return failed;
  }
}
