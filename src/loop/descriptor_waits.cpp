#include <rdmio/detail/loop_operations.hpp>

#include <unordered_map>

#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {
namespace {

using direction = descriptor_operation::direction;
using wait_queue = list<descriptor_operation, operation_node>;

/// The operations that wait on users' descriptors. epoll takes each descriptor only once, so all
/// waits on one share a watch.
class descriptor_waits final : public service {
 public:
  explicit descriptor_waits(loop_core& loop) noexcept : loop_(loop) {}

  result<void> add(descriptor_operation& wait, int fd, direction wanted) {
    entry& waits = entries_.try_emplace(fd, *this, fd).first->second;
    if (!waits.events.active()) {
      auto started = waits.events.start(loop_.io(), fd, event_for(wanted),
                                        continuation::to<&entry::ready>(&waits));
      if (!started) {
        entries_.erase(fd);
        return started;
      }
    }
    descriptor_operation::wait_on(wanted == direction::read ? waits.readers : waits.writers, wait);
    update(fd);
    return {};
  }

  void update(int fd) noexcept {
    entry& waits = entries_.find(fd)->second;
    const std::uint32_t wanted = (waits.readers.empty() ? 0 : event_for(direction::read)) |
                                 (waits.writers.empty() ? 0 : event_for(direction::write));
    const auto changed = wanted != 0 ? waits.events.change(wanted) : result<void>();
    for (wait_queue* queue : {&waits.readers, &waits.writers}) {
      while (!changed && !queue->empty()) queue->front().fail(loop_, changed.error());
    }
    if (wanted == 0 || !changed) entries_.erase(fd);
  }

 private:
  struct entry {
    entry(descriptor_waits& service, int descriptor) noexcept : owner(service), fd(descriptor) {}

    void ready() noexcept {
      release(readers, EPOLLIN);
      release(writers, EPOLLOUT);
      owner.update(fd);
    }

    void release(wait_queue& queue, std::uint32_t event) const noexcept {
      if ((events.reported() & (event | EPOLLERR | EPOLLHUP)) == 0) return;
      while (!queue.empty()) queue.front().complete(owner.loop_);
    }

    descriptor_waits& owner;
    int fd;
    wait_queue readers;
    wait_queue writers;
    watch events;
  };

  static std::uint32_t event_for(direction wanted) noexcept {
    return wanted == direction::read ? EPOLLIN : EPOLLOUT;
  }

  loop_core& loop_;
  std::unordered_map<int, entry> entries_;
};

}  // namespace

bool descriptor_operation::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  auto added = or_out_of_memory(
      [this] { return core_of(loop_).use<descriptor_waits>().add(*this, fd_, wanted_); });
  if (added) return false;
  // epoll refuses files that never block.
  return added.error().system_errno() == EPERM || refuse(std::move(added.error()));
}

void descriptor_operation::cancel(errc why) noexcept {
  // A wait that outlived its loop is on no queue.
  if (!waiting || !linked()) return;
  fail(loop_, why);
  core_of(loop_).find<descriptor_waits>()->update(fd_);
}

}  // namespace rdmio::detail
