#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace rdmio::test {

/// A program that a test has started. It is killed on destruction. Failures throw.
class child_process {
 public:
  /// The first word is the program's path.
  explicit child_process(std::vector<std::string> words);
  child_process(const child_process&) = delete;
  child_process& operator=(const child_process&) = delete;
  ~child_process();

  pid_t id() const noexcept { return id_; }

  /// Waits for the next line of its standard output.
  std::string read_line();

  /// These two return once the signal has taken effect.
  void kill() noexcept;
  void pause();
  void resume();

 private:
  pid_t id_ = -1;
  int output_ = -1;
};

}  // namespace rdmio::test
