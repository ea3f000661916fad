#include <rdmio/verbs/work_request.hpp>

#include <rdmio/verbs/names.hpp>

#include <cerrno>
#include <new>

#include "verbs/failures.hpp"

namespace rdmio::detail {
namespace {

std::string_view operation_of(const ibv_send_wr& request) { return verbs::name_of(request.opcode); }
std::string_view operation_of(const ibv_recv_wr& /*request*/) { return "receive"; }

template <class Request>
std::string describe(const Request& chain, const Request& refused) {
  std::string text = "cannot post a work request (" + std::string(operation_of(refused));
  if (chain.next != nullptr) {
    std::size_t position = 1;
    for (auto* at = &chain; at != nullptr && at != &refused; at = at->next) ++position;
    text += ", number " + std::to_string(position) + " in its chain";
  }
  return text + ")";
}

std::unexpected<error> refusal(int number, std::string_view doing) {
  switch (number) {
    case 0:  // Soft-iWARP overwrites the reason with the result of ringing its doorbell.
      return explained(errc::io_error, doing, "the queue is full, or the request is invalid");
    case ENOMEM:
      return explained(errc::no_resources, doing,
                       "the queue is full, or the request has too many parts or inline bytes",
                       number);
    case EINVAL:
      return explained(errc::invalid_argument, doing,
                       "the queue pair's state does not allow it, the device lacks the operation, "
                       "or the request has too many parts or inline bytes",
                       number);
    default: return device_failure(number, doing);
  }
}

template <class Request>
error explain(int status, const Request& chain, const Request* refused) noexcept {
  try {
    // Soft-iWARP passes on the -1 of its doorbell's system call.
    const int number = status == -1 ? 0 : errno_in(status);
    if (refused != nullptr) return refusal(number, describe(chain, *refused)).error();
    return device_failure(number, "cannot start the work requests that were queued").error();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

}  // namespace

error post_failure(int status, const ibv_send_wr& chain, const ibv_send_wr* refused) noexcept {
  return explain(status, chain, refused);
}

error post_failure(int status, const ibv_recv_wr& chain, const ibv_recv_wr* refused) noexcept {
  return explain(status, chain, refused);
}

}  // namespace rdmio::detail
