#include <sys/eventfd.h>

#include <rdmio/engine/queue.hpp>

#include <list>
#include <mutex>

#include "engine/engine_errors.hpp"

namespace rdmio {
namespace detail {

class engine_queue_core {
 public:
  engine_queue_core() {
    if (fd < 0) throw std::system_error(errno, std::system_category(), "cannot make an eventfd");
  }
  engine_queue_core(const engine_queue_core&) = delete;
  ~engine_queue_core() { ::close(fd); }

  /// The tags come in their nodes, so that completing an operation needs no memory.
  void push(std::list<std::uint64_t> added) noexcept {
    if (made_.inherited()) return;
    const std::scoped_lock lock(mutex_);
    if (tags_.empty()) ::eventfd_write(fd, 1);
    tags_.splice(tags_.end(), added);
  }

  std::optional<std::uint64_t> pop() noexcept {
    if (made_.inherited()) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    if (tags_.empty()) return std::nullopt;
    const std::uint64_t tag = tags_.front();
    tags_.pop_front();
    if (eventfd_t count = 0; tags_.empty()) ::eventfd_read(fd, &count);
    return tag;
  }

  const int fd = ::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

 private:
  process_mark made_;
  std::mutex mutex_;
  std::list<std::uint64_t> tags_;
};

}  // namespace detail

engine_queue::engine_queue() : core_(std::make_shared<detail::engine_queue_core>()) {}

int engine_queue::fd() const noexcept { return core_->fd; }

void engine_queue::watch(const engine_operation<>& work, std::uint64_t tag) const {
  work.then([core = core_, node = std::list{tag}]() mutable { core->push(std::move(node)); });
}

void engine_queue::push(std::uint64_t tag) const { core_->push({tag}); }
std::optional<std::uint64_t> engine_queue::pop() const noexcept { return core_->pop(); }

}  // namespace rdmio
