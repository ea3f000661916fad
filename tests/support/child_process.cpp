#include "support/child_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>

namespace rdmio::test {

child_process::child_process(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int failure =
      ::posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  if (failure != 0) {
    ::close(ends[0]);
    throw std::system_error(failure, std::generic_category(), "cannot start " + words[0]);
  }
  output_ = ends[0];
}

child_process::~child_process() {
  kill();
  ::close(output_);
}

std::string child_process::read_line() {
  std::string line;
  for (char letter = 0; ::read(output_, &letter, 1) == 1; line += letter) {
    if (letter == '\n') return line;
  }
  throw std::runtime_error("the child process ended its output");
}

void child_process::kill() noexcept {
  if (id_ < 0) return;
  ::kill(id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
  id_ = -1;
}

void child_process::pause() {
  siginfo_t change{};
  if (id_ < 0 || ::kill(id_, SIGSTOP) != 0 ||
      ::waitid(P_PID, id_, &change, WSTOPPED | WEXITED | WNOWAIT) != 0 ||
      change.si_code != CLD_STOPPED) {
    throw std::runtime_error("cannot pause the child process");
  }
}

void child_process::resume() {
  if (id_ < 0 || ::kill(id_, SIGCONT) != 0) {
    throw std::runtime_error("cannot resume the child process");
  }
}

}  // namespace rdmio::test
