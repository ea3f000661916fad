#include "shortages/saboteur.hpp"

#include <sys/epoll.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "sim/world.hpp"

namespace rdmio::test {
namespace {

constinit thread_local saboteur* at_work = nullptr;
constinit std::atomic<std::int64_t> block_count = 0;

void* allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  void* memory = nullptr;
  if (saboteur::strikes(saboteur::target::allocations, "operator new") ||
      ::posix_memalign(&memory, static_cast<std::size_t>(alignment), size) != 0)
    return nullptr;
  ++block_count;
  return memory;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void deallocate(void* memory) noexcept {
  if (memory != nullptr) --block_count;
  std::free(memory);
}

}  // namespace

saboteur::saboteur(target kind, std::uint64_t spared, std::uint64_t failures) noexcept
    : kind_(kind), spared_(spared), failures_(failures) {
  at_work = this;
}

saboteur::~saboteur() { at_work = nullptr; }

bool saboteur::strikes(target kind, std::string_view name) noexcept {
  saboteur* const self = at_work;
  if (self == nullptr || self->kind_ != kind || self->failures_ == 0 || sim::world_lock::is_held())
    return false;
  if (self->spared_ > 0) {
    --self->spared_;
    return false;
  }
  --self->failures_;
  if (self->victim_.empty()) self->victim_ = name;
  return true;
}

std::int64_t saboteur::live_blocks() noexcept { return block_count; }

}  // namespace rdmio::test

using rdmio::test::allocate;
using rdmio::test::deallocate;
using rdmio::test::or_throw;
using rdmio::test::saboteur;

void* operator new(std::size_t size) { return or_throw(allocate(size)); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return or_throw(allocate(size, alignment));
}
void operator delete(void* memory) noexcept { deallocate(memory); }
void operator delete(void* memory, std::size_t) noexcept { deallocate(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { deallocate(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { deallocate(memory); }

// The linker sends the library's calls here. Each takes up to six numbers or pointers, and fails
// with -1. Of `epoll_ctl`, which takes its operation second, a removal cannot fail.
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define RDMIO_WRAP(name, number, can_fail)                                        \
  extern "C" long __real_##name(long, long, long, long, long, long);              \
  extern "C" long __wrap_##name(long a, long b, long c, long d, long e, long f) { \
    if (!(can_fail) || !saboteur::strikes(saboteur::target::system_calls, #name)) \
      return __real_##name(a, b, c, d, e, f);                                     \
    errno = number;                                                               \
    return -1;                                                                    \
  }

RDMIO_WRAP(accept4, EMFILE, true)
RDMIO_WRAP(bind, ENOMEM, true)
RDMIO_WRAP(connect, ENOBUFS, true)
RDMIO_WRAP(epoll_ctl, ENOMEM, static_cast<int>(b) != EPOLL_CTL_DEL)
RDMIO_WRAP(eventfd, EMFILE, true)
RDMIO_WRAP(fcntl, ENOMEM, true)
RDMIO_WRAP(fstat, ENOMEM, true)
RDMIO_WRAP(fstatfs, ENOMEM, true)
RDMIO_WRAP(ftruncate, ENOMEM, true)
RDMIO_WRAP(getifaddrs, ENOMEM, true)
RDMIO_WRAP(getpeername, ENOBUFS, true)
RDMIO_WRAP(getsockname, ENOBUFS, true)
RDMIO_WRAP(getsockopt, ENOBUFS, true)
RDMIO_WRAP(listen, ENOBUFS, true)
RDMIO_WRAP(madvise, ENOMEM, true)
RDMIO_WRAP(memfd_create, EMFILE, true)
RDMIO_WRAP(mmap, ENOMEM, true)
RDMIO_WRAP(open, EMFILE, true)
RDMIO_WRAP(readv, ENOMEM, true)
RDMIO_WRAP(recv, ENOMEM, true)
RDMIO_WRAP(recvmsg, ENOMEM, true)
RDMIO_WRAP(send, ENOBUFS, true)
RDMIO_WRAP(sendmsg, ENOBUFS, true)
RDMIO_WRAP(setsockopt, ENOMEM, true)
RDMIO_WRAP(socket, EMFILE, true)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
