#include "connection/rma/one_sided.hpp"

#include "base/failure.hpp"
#include "connection/connection_context.hpp"

namespace rdmio::detail {
namespace {

result<void> require(bool possible, const char* what) {
  if (possible) return {};
  return failure(protocol_violation(what));
}

}  // namespace

one_sided::one_sided(connection_context& owner, sender& messages)
    : context(owner),
      output(messages),
      ours(owner),
      theirs(owner.route()),
      requests(owner, *this),
      answers(owner, *this),
      bulk(owner, *this) {}

result<void> one_sided::on_frame(frame_header header, byte_view payload, bool keys_work) {
  const bool has_id = payload.size() == sizeof(std::uint64_t);
  switch (header.type) {
    case frame_type::expose: {
      const auto said = window_record::decode(payload);
      const bool renews = (header.flags & expose_renews) != 0;
      if (renews) requests.pump_soon();
      const bool sound = said && (renews ? theirs.on_renewed(*said, keys_work)
                                         : theirs.on_expose(*said, keys_work));
      if (sound && !renews && said->place.key == mapped_window::key && context.direct() != nullptr)
        theirs.map(said->id, context.direct()->take_shared(said->id));
      return require(sound, "exposed a malformed window, or too many");
    }
    case frame_type::revoke:
      // An operation may be waiting for a key that will not come now.
      requests.pump_soon();
      return require(has_id && theirs.on_revoke(load_frame_header(payload.data())),
                     "revoked a window that it had not exposed");
    case frame_type::released:
      return require(has_id && ours.on_released(load_frame_header(payload.data())),
                     "released a window that was not revoked");
    case frame_type::answer:
      return require(requests.on_answer(header.flags, payload), "answered what it was not asked");
    case frame_type::bulk:
    case frame_type::pull:
    case frame_type::push:
    case frame_type::landed: return keys_work ? bulk.on_frame(header, payload) : result<void>();
    default: return answers.on_request(header, payload);
  }
}

result<void> one_sided::pump() noexcept {
  bulk.pump();
  theirs.pump();
  if (auto keyed = ours.give_keys(); !keyed) return keyed;
  ours.pump();
  // By turns, so that a stream of either does not shut the other out.
  answers_first_ = !answers_first_;
  if (!answers_first_) requests.pump();
  auto answered = answers.pump();
  if (answers_first_ && answered) requests.pump();
  return answered;
}

void one_sided::on_path_lost() noexcept {
  stop_timer.stop();
  bulk.on_path_lost();
  theirs.forget_keys();
  ours.on_path_lost();
  requests.on_path_lost();
}

void one_sided::stop(const error& cause) noexcept {
  stop_timer.stop();
  pump_later.unlink();
  answers.stop();
  requests.stop(cause);
  ours.stop(cause);
  theirs.unmap_all();
}

}  // namespace rdmio::detail
