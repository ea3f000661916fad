#pragma once

#include <rdmio/task.hpp>

#include <functional>
#include <memory>

#include "cli/pipe/chunk.hpp"

namespace rdmio::cli {

/// A thread for reads or writes that block. The alternative, O_NONBLOCK, does nothing for files,
/// and would change the descriptor for every process that shares it.
class io_thread {
 public:
  using job = std::function<result<void>(chunk&)>;

  io_thread();
  io_thread(const io_thread&) = delete;
  /// Does not wait for a job, which may be blocked for ever. So a job must own all that it uses.
  ~io_thread();

  /// Lends `piece` to `work`. One call may be pending. If it is cancelled, `piece` is gone.
  task<result<void>> run(job work, chunk& piece);

 private:
  struct mailbox;

  // Shared because the thread can outlive this object.
  std::shared_ptr<mailbox> mailbox_;
};

}  // namespace rdmio::cli
