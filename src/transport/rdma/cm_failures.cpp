#include "transport/rdma/cm_failures.hpp"

#include <rdmio/verbs/names.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "wire/rdma_codec.hpp"

namespace rdmio::detail {
namespace {

error nobody_listens() {
  return {errc::refused, "connection refused: nobody is listening there", ECONNREFUSED};
}

/// With EAGAIN, `connect` tries again.
error turned_down(int system_errno = 0) {
  return {errc::refused,
          "connection refused: the server is closing, overloaded, or does not speak rdmio "
          "on this kind of fabric",
          system_errno};
}

error no_device_leads_there() {
  return {errc::no_device,
          "no RDMA device leads to that address (see `rdmio devices` and `ip route get`)"};
}

std::string status_text(const verbs::cm_event& event) {
  std::string text(verbs::name_of(event.type));
  if (event.status < 0) text += ", " + std::generic_category().message(-event.status);
  return text;
}

error rejection(const verbs::cm_event& event) {
  if (const auto reason = decode_rdma_refusal(event.private_data)) return *reason;
  if (event.status == verbs::reject_no_listener || event.status == -ECONNREFUSED)
    return nobody_listens();
  // The kernel says no more than this when its queue of requests is full.
  if (event.status == verbs::reject_by_peer || event.status == -ECONNRESET)
    return turned_down(EAGAIN);
  if (event.status <= 0) return turned_down();
  return {errc::refused,
          "connection refused: " + std::string(verbs::name_of_reject_reason(event.status)),
          event.status == verbs::reject_stale_connection ? ESTALE : 0};
}

}  // namespace

error device_gone() { return {errc::no_device, "the RDMA device has been removed or has failed"}; }

std::optional<error> dial_failure(const verbs::cm_event& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_REJECTED: return rejection(event);
    case RDMA_CM_EVENT_DISCONNECTED: return turned_down();
    case RDMA_CM_EVENT_ADDR_ERROR:
      if (event.status == -ENODEV) return no_device_leads_there();
      return error(errc::unreachable, "the address cannot be reached (" + status_text(event) + ")");
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return error(errc::unreachable, "the fabric has no path there (" + status_text(event) +
                                          "; is the subnet manager running?)");
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      if (event.status == -ECONNRESET || event.status == -ECONNREFUSED) return rejection(event);
      // The server has accepted, and has left before our confirmation.
      if (event.type == RDMA_CM_EVENT_CONNECT_ERROR && event.status == -EINVAL)
        return turned_down();
      return error(errc::unreachable, "no RDMA device answers there (" + status_text(event) + ")");
    default: return connection_failure(event);
  }
}

bool is_bare_rejection(const verbs::cm_event& event) {
  return (event.status == verbs::reject_by_peer || event.status == -ECONNRESET ||
          event.status == -ECONNREFUSED) &&
         !decode_rdma_refusal(event.private_data);
}

error dial_failure(const error& cause) {
  switch (cause.system_errno()) {
    case ECONNREFUSED: return nobody_listens();
    case ECONNRESET: return turned_down(EAGAIN);
    case ENODEV: return no_device_leads_there();
    default: return cause;
  }
}

std::optional<error> connection_failure(const verbs::cm_event& event) noexcept {
  switch (event.type) {
    case RDMA_CM_EVENT_DISCONNECTED: return peer_disconnected();
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return worded(errc::peer_lost,
                    [&] { return "the connection has failed (" + status_text(event) + ")"; });
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return device_gone();
    // A bond has failed over. The queue pair either survives that or says so itself.
    case RDMA_CM_EVENT_ADDR_CHANGE:
    // The first packet has told us already, or will.
    case RDMA_CM_EVENT_ESTABLISHED:
    // Queue pairs are never used again.
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    // These come only to other kinds of id, or while connecting.
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
    case RDMA_CM_EVENT_CONNECT_REQUEST:
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_MULTICAST_JOIN:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
    default: return std::nullopt;
  }
}

error completion_failure(ibv_wc_status status) noexcept {
  const auto reported = [status](errc kind, std::string_view what, int system_errno = 0) {
    return worded(
        kind, [&] { return std::string(what) + " (" + std::string(verbs::name_of(status)) + ")"; },
        system_errno);
  };
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return {
          errc::peer_lost,
          "the queue pair has been shut down: the peer has died or aborted, or the link is cut"};
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return reported(errc::peer_lost,
                      "the peer's card does not answer: the peer has died or the link is cut",
                      ETIMEDOUT);
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
      return reported(errc::peer_lost, "the peer's card has refused a request");
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return reported(errc::protocol, "the peer gave a credit without a receive behind it");
    case IBV_WC_LOC_LEN_ERR:
      return reported(errc::protocol, "the peer sent more than a receive holds");
    default: return reported(errc::io_error, "the card has failed a request");
  }
}

result<void> check_device(const verbs::cm_id& id, const std::string& wanted) {
  const ibv_context* const context = id.device_context();
  if (wanted.empty() || context == nullptr ||
      std::ranges::count(split_list(wanted), context->device->name) > 0)
    return {};
  return failure(errc::no_device, "the address belongs to " + std::string(context->device->name) +
                                      ", and the device option asks for " + quote(wanted));
}

}  // namespace rdmio::detail
