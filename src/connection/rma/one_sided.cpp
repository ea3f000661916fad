#include "connection/rma/one_sided.hpp"

#include "base/failure.hpp"
#include "connection/connection_core.hpp"

namespace rdmio::detail {
namespace {

result<void> require(bool possible, const char* what) {
  if (possible) return {};
  return failure(protocol_violation(what));
}

}  // namespace

one_sided::one_sided(connection_core& owner)
    : ours(owner), theirs(owner.carrier()), requests(owner), answers(owner) {}

result<void> one_sided::on_frame(frame_header header, byte_view payload) {
  const bool has_id = payload.size() == sizeof(std::uint64_t);
  switch (header.type) {
    case frame_type::expose: {
      const auto said = window_notice::decode(payload);
      return require(said && theirs.on_expose(*said), "exposed a malformed window, or too many");
    }
    case frame_type::revoke:
      return require(has_id && theirs.on_revoke(load_frame_header(payload.data())),
                     "revoked a window that it had not exposed");
    case frame_type::released:
      return require(has_id && ours.on_released(load_frame_header(payload.data())),
                     "released a window that was not revoked");
    case frame_type::answer:
      return require(requests.on_answer(payload), "answered what it was not asked");
    default: return answers.on_request(header, payload);
  }
}

result<void> one_sided::pump() noexcept {
  theirs.pump();
  ours.pump();
  // By turns, so that a stream of either does not shut the other out.
  answers_first_ = !answers_first_;
  if (!answers_first_) requests.pump();
  auto answered = answers.pump();
  if (answers_first_ && answered) requests.pump();
  return answered;
}

void one_sided::stop(const error& cause) noexcept {
  answers.stop();
  requests.stop(cause);
  ours.stop(cause);
}

}  // namespace rdmio::detail
