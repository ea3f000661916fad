#pragma once

#include <atomic>
#include <memory>

#include "cli/pipe/io_thread.hpp"

namespace rdmio::cli {

class standard_input {
 public:
  standard_input();

  /// Waits for input, and takes as much as is there. An empty `piece` means that it has ended.
  task<result<void>> read(chunk& piece);
  /// Makes a terminal's input end once no typed line is waiting. Other input is not affected.
  void end_typing() noexcept { *typing_ended_ = true; }

 private:
  bool terminal_;
  // Shared because the thread can outlive this object.
  std::shared_ptr<std::atomic<bool>> typing_ended_;
  io_thread thread_;
};

class standard_output {
 public:
  task<result<void>> write(chunk& piece);
  /// Lets the reader see the end of the data, and reports what a file system held back until now.
  task<result<void>> close();

 private:
  io_thread thread_;
};

}  // namespace rdmio::cli
