#include "verbs/failures.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <rdmio/verbs/process.hpp>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

std::uint64_t pinned_bytes() {
  constexpr std::string_view label = "VmPin:";
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::strtoull(&line[label.size()], nullptr, 10) * 1024;
  }
  return 0;
}

std::string describe_limit(std::uint64_t limit, std::optional<std::uint64_t> size) {
  std::string text = "the locked-memory limit is " + format_size(limit);
  if (limit == 0 || (size && *size > limit)) return text;

  const std::uint64_t pinned = pinned_bytes();
  if (pinned > 0) text += ", with " + format_size(pinned) + " in use";
  // An unaligned range is charged for a part of a page at each end.
  const auto slack = 2 * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  if (size && pinned + *size + slack > limit) return text;
  return "the host or the device is out of memory, or " + text;
}

}  // namespace

int errno_in(int status) noexcept { return status == -1 ? EIO : std::abs(status); }

std::unexpected<error> explained(errc kind, std::string_view doing, std::string_view cause,
                                 int number) noexcept {
  return failure(
      worded(kind, [&] { return std::string(doing).append(": ").append(cause); }, number));
}

std::unexpected<error> device_failure(int number, std::string_view doing) noexcept {
  switch (number) {
    case 0: return explained(errc::io_error, doing, "the driver gave no reason");
    case EIO:
    case ENXIO:
    case ENODEV:
      return explained(errc::no_device, doing, "the RDMA device was removed or has failed", number);
    case EACCES:
      return explained(errc::access_denied, doing,
                       "permission denied (a device or channel stops working after a change of "
                       "user or capabilities: open it afterwards)",
                       number);
    case ENOSYS:
    case EOPNOTSUPP:
    case EPROTONOSUPPORT:
      return explained(errc::unsupported, doing, "the device or its driver does not support that",
                       number);
    default: return failure(error::from_errno(number, doing));
  }
}

std::unexpected<error> pinning_failure(int number, std::string_view doing,
                                       std::optional<std::uint64_t> size) {
  const auto limit = verbs::locked_memory_limit();
  if (limit && (number == ENOMEM || (number == EPERM && *limit == 0))) {
    return explained(errc::no_resources, doing,
                     describe_limit(*limit, size) + " (raise `ulimit -l`)", number);
  }
  return device_failure(number, doing);
}

std::unexpected<error> queue_failure(int number, std::string_view doing,
                                     std::initializer_list<device_limit> limits) {
  for (const auto& [what, asked, most] : limits) {
    if (most > 0 && std::cmp_greater(asked, most)) {
      return explained(errc::too_large, doing,
                       std::string(what) + " of " + std::to_string(asked) +
                           " is past the device's limit of " + std::to_string(most),
                       number);
    }
  }
  return pinning_failure(number, doing);
}

bool is_forbidden(const std::string& device_file) noexcept {
  const int opened = ::open(device_file.c_str(), O_RDWR | O_CLOEXEC);
  if (opened < 0) return errno == EACCES || errno == EPERM;
  ::close(opened);
  return false;
}

std::unexpected<error> no_rdma_on_host(std::string_view doing) {
  return explained(errc::no_device, doing,
                   "this host has no RDMA device (to add Soft-RoCE: `modprobe rdma_rxe && "
                   "rdma link add rxe0 type rxe netdev INTERFACE`)",
                   ENODEV);
}

std::unexpected<error> empty_parent(std::string_view doing, std::string_view parent) {
  return explained(errc::invalid_argument, doing,
                   "its " + std::string(parent) + " is missing or was moved from");
}

}  // namespace rdmio::detail
