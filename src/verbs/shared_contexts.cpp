#include "verbs/shared_contexts.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>

#include "base/failure.hpp"
#include "verbs/failures.hpp"

namespace rdmio::detail {
namespace {

using file_identity = std::pair<dev_t, ino_t>;

std::optional<file_identity> identity_of(int fd) noexcept {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return std::nullopt;
  return file_identity(status.st_dev, status.st_ino);
}

struct shared_context {
  /// librdmacm closes the context of a removed device without telling anybody.
  bool exists() const noexcept { return context != nullptr && identity_of(command_fd) == file; }

  ibv_context* context = nullptr;
  int command_fd = -1;
  int event_fd = -1;
  file_identity file;
  /// Set from a fork until the device has been opened again.
  bool closed = false;
  /// What ids get in its place. Like librdmacm's own, it stays open.
  ibv_context* replacement = nullptr;
};

// These are only used under a `fork_guard`, so a child finds them whole and unlocked.
std::mutex shared_contexts_mutex;
std::array<shared_context, 256> shared_contexts;

void close_shared_contexts(const fork_guard& held) noexcept {
  for (shared_context& each : shared_contexts) {
    if (each.closed) continue;
    each.closed = each.exists();
    if (!each.closed) each = {};
    close_on_fork(each.command_fd, held);
    close_on_fork(each.event_fd, held);
  }
}

const child_hook closing(close_shared_contexts);

shared_context* find_or_note(ibv_context* context) noexcept {
  if (context == nullptr) return nullptr;
  auto* found = std::ranges::find(shared_contexts, context, &shared_context::context);
  if (found != shared_contexts.end() && (found->closed || found->exists())) return found;
  if (found == shared_contexts.end()) {
    found = std::ranges::find_if(shared_contexts,
                                 [](const auto& each) { return !each.closed && !each.exists(); });
  }
  const auto file = identity_of(context->cmd_fd);
  if (found == shared_contexts.end() || !file) return nullptr;
  *found = {context, context->cmd_fd, context->async_fd, *file};
  return found;
}

result<> reopen(shared_context& inherited, const fork_guard& held) noexcept {
  errno = 0;
  ibv_context* const own = ibv_open_device(inherited.context->device);
  if (own == nullptr) return device_failure(errno, "cannot open the RDMA device again after fork");
  // librdmacm still makes a protection domain of its own through the old context.
  if (!close_on_fork(own->cmd_fd, held) || !close_on_fork(own->async_fd, held) ||
      ::dup3(own->cmd_fd, inherited.command_fd, O_CLOEXEC) < 0) {
    forget_descriptor(own->cmd_fd, held);
    forget_descriptor(own->async_fd, held);
    ibv_close_device(own);
    return failure(out_of_memory());
  }
  inherited.closed = false;
  inherited.replacement = own;
  return {};
}

}  // namespace

void note_shared_context(ibv_context* context, const fork_guard& /*held*/) noexcept {
  const std::scoped_lock lock(shared_contexts_mutex);
  find_or_note(context);
}

void adopt_context(rdma_cm_id& id, const fork_guard& /*held*/) noexcept {
  const std::scoped_lock lock(shared_contexts_mutex);
  if (id.verbs == nullptr ||
      std::ranges::count(shared_contexts, id.verbs, &shared_context::replacement) > 0)
    return;
  const shared_context* const known = find_or_note(id.verbs);
  if (known != nullptr && known->replacement != nullptr && !known->closed)
    id.verbs = known->replacement;
}

result<> reopen_inherited_contexts(const fork_guard& held) noexcept {
  const std::scoped_lock lock(shared_contexts_mutex);
  for (shared_context& each : shared_contexts) {
    if (!each.closed) continue;
    // A device that has gone, or is closed to this process, must not keep it from the others.
    auto opened = reopen(each, held);
    if (!opened && opened.error() == errc::no_resources) return opened;
  }
  return {};
}

}  // namespace rdmio::detail
