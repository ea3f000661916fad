#include "cli/pipe/io_thread.hpp"

#include <rdmio/oneshot.hpp>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "base/failure.hpp"

namespace rdmio::cli {

struct io_thread::mailbox {
  struct order {
    job work;
    chunk piece;
    oneshot<chunk>::sender_type reply;
  };

  void put(job work, chunk piece, oneshot<chunk>::sender_type reply) {
    {
      const std::scoped_lock lock(mutex);
      pending.emplace(std::move(work), std::move(piece), std::move(reply));
    }
    changed.notify_one();
  }

  std::optional<order> take() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return pending || closed; });
    return std::exchange(pending, std::nullopt);
  }

  void serve() {
    while (auto next = take()) {
      if (const auto done = next->work(next->piece)) {
        next->reply.set(std::move(next->piece));
      } else {
        next->reply.set(detail::failure(done.error()));
      }
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<order> pending;
  bool closed = false;
};

io_thread::io_thread() : mailbox_(std::make_shared<mailbox>()) {
  std::thread([orders = mailbox_] { orders->serve(); }).detach();
}

io_thread::~io_thread() {
  const std::scoped_lock lock(mailbox_->mutex);
  mailbox_->closed = true;
  mailbox_->changed.notify_one();
}

task<result<void>> io_thread::run(job work, chunk& piece) {
  oneshot<chunk> answer;
  mailbox_->put(std::move(work), std::move(piece), answer.sender());
  auto returned = co_await answer.wait();
  if (!returned) co_return detail::failure(returned.error());
  piece = std::move(*returned);
  co_return {};
}

}  // namespace rdmio::cli
