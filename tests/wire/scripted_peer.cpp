#include "wire/scripted_peer.hpp"

#include <array>

namespace rdmio::test {

using namespace detail;

std::string frame(frame_type type, std::string_view payload, std::uint8_t flags) {
  std::string bytes(frame_size(payload.size()), '\0');
  const frame_header header{static_cast<std::uint32_t>(payload.size()), type, flags};
  copy_bytes(start_frame(reinterpret_cast<std::byte*>(bytes.data()), header), view_of(payload));
  return bytes;
}

std::string number_frame(frame_type type, std::uint64_t number, std::uint8_t flags) {
  return frame(type, as_text(byte_writer().put(number).take()), flags);
}

class scripted_peer::script final : public link, private link_events {
 public:
  explicit script(loop_core& loop) : link(loop, *this, {}, true) {}

  void say(std::string_view bytes, bool lend) {
    if (closed()) return;
    leftover_ += bytes;
    // A block of its own each time, so that a sanitizer sees a message that outlives its bytes.
    const block_ptr input = heap_pool::of(loop()).take(leftover_.size());
    copy_bytes(input->data, view_of(leftover_));
    leftover_.erase(
        0, events().on_input({input->data, leftover_.size()}, lend ? input.get() : nullptr));
  }

  void set_blocked(bool blocked) {
    if (std::exchange(blocked_, blocked) && !blocked && !closed()) events().on_room();
  }

  std::string heard;

 private:
  bool make_room(std::size_t /*wanted*/) noexcept override {
    transmit();
    if (blocked_) return false;
    cursor_ = area_.begin();
    limit_ = area_.end();
    return true;
  }

  void transmit() noexcept override {
    if (cursor_ != nullptr) heard += as_text({area_.begin(), cursor_});
    cursor_ = limit_ = nullptr;
  }

  void drain_input() noexcept override {}
  void disconnect() noexcept override {}

  // Only until the connection takes the link over.
  std::size_t on_input(byte_view /*bytes*/, block* /*lender*/) override { return 0; }
  void on_room() override {}
  void on_lost(error /*cause*/) override {}

  std::array<std::byte, assured_room> area_{};
  std::string leftover_;
  bool blocked_ = false;
};

scripted_peer::scripted_peer(loop& owner) {
  auto made = std::make_unique<script>(core_of(owner));
  link_ = made.get();
  link_settings settings;
  settings.window = window;
  subject_ =
      connection_core::open(link_ptr(made.release()), settings, {max_message_size, window, {}});
}

scripted_peer::~scripted_peer() = default;

void scripted_peer::say(std::string_view bytes, bool lend) { link_->say(bytes, lend); }
void scripted_peer::set_blocked(bool blocked) { link_->set_blocked(blocked); }
const std::string& scripted_peer::heard() const noexcept { return link_->heard; }

}  // namespace rdmio::test
