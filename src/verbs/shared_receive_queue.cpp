#include <rdmio/verbs/shared_receive_queue.hpp>

#include <rdmio/verbs/protection_domain.hpp>

#include <cerrno>

#include "verbs/failures.hpp"
#include "verbs/ownership.hpp"

namespace rdmio::verbs {

using namespace detail;

result<shared_receive_queue> shared_receive_queue::create(
    const protection_domain& domain, const shared_receive_queue_options& options) {
  constexpr std::string_view doing = "cannot create a shared receive queue";
  if (!domain) return empty_parent(doing, "protection domain");

  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = options.depth;
  attributes.attr.max_sge = options.parts;
  errno = 0;
  ibv_srq* handle = ibv_create_srq(domain.native(), &attributes);
  if (handle == nullptr) {
    const int number = errno;
    ibv_device_attr most{};
    const bool lacking =
        ibv_query_device(domain.native()->context, &most) == 0 && most.max_srq == 0;
    if (lacking) return device_failure(EOPNOTSUPP, doing);
    return queue_failure(number, doing,
                         {{"a depth", options.depth, most.max_srq_wr},
                          {"a part count", options.parts, most.max_srq_sge}});
  }
  shared_receive_queue queue(handle, adopt(handle, ibv_destroy_srq, share(domain)));
  queue.capacity_ = {.depth = attributes.attr.max_wr, .parts = attributes.attr.max_sge};
  return queue;
}

result<> shared_receive_queue::arm_limit(std::uint32_t limit) const {
  constexpr std::string_view doing = "cannot arm a shared receive queue's limit";
  if (limit > capacity_.depth) {
    return explained(
        errc::too_large, doing,
        std::to_string(limit) + " is past its depth of " + std::to_string(capacity_.depth));
  }
  ibv_srq_attr attributes{};
  attributes.srq_limit = limit;
  if (const int status = ibv_modify_srq(native(), &attributes, IBV_SRQ_LIMIT)) {
    return device_failure(errno_in(status), doing);
  }
  return {};
}

}  // namespace rdmio::verbs
