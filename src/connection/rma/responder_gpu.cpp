// The part of `responder` for windows and offers on a GPU.

#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/gpu/message_runs.hpp"
#include "connection/rma/responder.hpp"

namespace rdmio::detail {

result<arrived_bytes> responder::bytes_of(const answer& write, byte_view payload) const noexcept {
  if ((write.flags & served_request::in_slot) == 0) return arrived_bytes{payload};
  const auto found =
      context_.has_staging() ? context_.started_staging().find_slot(payload) : std::nullopt;
  if (!found) return failure(malformed_request());
  return *found;
}

result<void> responder::place_on_gpu(answer& write, const exposed_bytes& target,
                                     std::span<const transfer> ranges, const arrived_bytes& bytes) {
  gpu_staging& staging = context_.started_staging();
  if (write.refused) {
    staging.ring.release(1U << *bytes.slot);
    return {};
  }
  if (bytes.slot && target.device != &staging.ring.device()) return failure(malformed_request());
  if (bytes.bytes.empty()) return {};
  for (; !landing_.empty() && staging.sink.has_landed(landing_.front().last_copy);
       landing_.pop_front())
    landing_charge_ -= landing_.front().charge;
  // Each lane may pass its share by the frames for one answer.
  if (landing_charge_ > 2 * most_staged_writes * due_.size())
    return failure(protocol_violation("wrote more to a GPU at once than it may"));
  remote_cursor places{ranges};
  const landing_write added{write.asked.id,
                            bytes.bytes.size() + ranges.size() * staged_range_charge,
                            staging.sink.scatter(target.device, target.data, places, bytes)};
  if (staging.failure()) return failure(*staging.failure());
  landing_charge_ += added.charge;
  if (landing_.empty() || landing_.back().window != added.window ||
      landing_.back().last_copy != added.last_copy) {
    landing_.push_back(added);
  } else {
    landing_.back().charge += added.charge;
  }
  return {};
}

void responder::stage(answer& read, const exposed_bytes& source) const {
  if (source.device == nullptr) return;
  std::vector<byte_view> ranges;
  for (const transfer& each : read.ranges)
    add_places(ranges, source.data, source.runs, each.remote_offset, each.size);
  if (const served_request& asked = read.asked; read.ranges.empty())
    add_places(ranges, source.data - asked.offset, source.runs, asked.offset, asked.operand);
  read.staged =
      std::make_unique<staged_source>(context_.staging(), *source.device, std::move(ranges),
                                      (read.flags & served_request::in_slot) != 0);
}

bool responder::drop_copies(std::optional<std::uint64_t> window) noexcept {
  bool may_run = std::ranges::any_of(landing_, [&](const landing_write& each) {
    return each.window == window && !context_.started_staging().sink.has_ended(each.last_copy);
  });
  for (std::deque<answer>& lane : due_) {
    for (answer& each : lane) {
      if (!each.staged || source_of(each).value_or(exposed_bytes()).device != nullptr) continue;
      each.staged.reset();
      may_run = true;
      context_.started_staging().wake();
    }
  }
  return may_run;
}

}  // namespace rdmio::detail
