#include "connection/control_outbox.hpp"

#include <algorithm>
#include <bit>

namespace rdmio::detail {

void write_number_frame(link& out, frame_type type, std::uint64_t number,
                        std::uint8_t flags) noexcept {
  store(start_frame(out.cursor(), {sizeof number, type, flags}), number);
}

bool send_number_frame(link& out, frame_type type, std::uint64_t number) noexcept {
  if (!out.reserve(number_frame_size)) return false;
  write_number_frame(out, type, number);
  out.commit(number_frame_size);
  return true;
}

void control_outbox::post(frame_type type, std::uint64_t number, std::uint8_t flags) noexcept {
  const auto index = static_cast<std::size_t>(std::ranges::find(types, type) - types.begin());
  numbers_.at(index) = number;
  flags_.at(index) = flags;
  due_ |= static_cast<std::uint16_t>(1U << index);
  drain();
}

bool control_outbox::drain() noexcept {
  if (empty()) return true;
  link& out = path_.carrier();
  for (; !empty() && out.reserve(number_frame_size); due_ &= static_cast<std::uint16_t>(due_ - 1)) {
    const int index = std::countr_zero(due_);
    write_number_frame(out, types[index], numbers_[index], flags_[index]);
    out.append(number_frame_size);
  }
  // The peer may be stalled on these, and the turn may be long.
  out.push();
  return empty();
}

}  // namespace rdmio::detail
