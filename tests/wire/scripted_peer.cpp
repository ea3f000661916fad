#include "wire/scripted_peer.hpp"

#include <array>
#include <deque>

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

std::string expose_frame(const window_record& said, std::uint8_t flags) {
  std::array<std::byte, window_record::wire_size> payload{};
  said.encode(payload.data());
  return frame(frame_type::expose, as_text(payload), flags);
}

std::string request_frame(frame_type type, const served_request& asked, std::uint8_t flags,
                          std::string_view bytes) {
  std::vector<std::byte> fields(type == frame_type::write ? served_request::write_header_size
                                                          : served_request::wire_size);
  asked.encode(fields.data(), fields.size());
  return frame(type, std::string(as_text(fields)).append(bytes), flags);
}

std::string offer_frame(std::span<const message_offer::piece> pieces, std::size_t enclosed) {
  message_offer table{.count = pieces.size()};
  std::ranges::copy(pieces, table.pieces.begin());
  std::vector<std::byte> payload(table.table_size() + enclosed, std::byte{'x'});
  table.encode(payload.data());
  return frame(frame_type::offer, as_text(payload));
}

class scripted_peer::script final : public link, private link_events, private direct_path {
 public:
  script(loop_core& loop, bool direct) : link(loop, *this, {}, true) {
    if (direct) direct_ = this;
  }

  void finish_fetch() {
    if (fetches_.empty()) return;
    direct_job& job = *fetches_.front();
    fetches_.pop_front();
    const transfer all = job.next_piece(SIZE_MAX);
    std::memset(job.local.data + all.local_offset, 'x', all.size);
    job.piece_done();
  }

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

  bool is_card() const noexcept override { return false; }
  bool can_lend(const memory_part& /*bytes*/) const noexcept override { return true; }
  std::size_t most_exposures() const noexcept override { return SIZE_MAX; }
  bool may_expose(std::size_t /*count*/) noexcept override { return true; }
  void cut(bool /*orderly*/) noexcept override { fetches_.clear(); }

  result<std::unique_ptr<exposure>> prepare_message(
      const memory_part& /*bytes*/) noexcept override {
    return std::make_unique<exposure>();
  }

  result<void> prepare(direct_job& /*job*/) noexcept override { return {}; }

  result<bool> issue(direct_job& job) noexcept override {
    if (job.remote.key % 2 != 0) return std::unexpected(errc::no_resources);
    job.started = true;
    job.in_flight = 1;
    fetches_.push_back(&job);
    return true;
  }

  // Only until the connection takes the link over.
  std::size_t on_input(byte_view /*bytes*/, block* /*holder*/) noexcept override { return 0; }
  void on_room() noexcept override {}
  void on_lost(error /*cause*/) noexcept override {}

  std::array<std::byte, assured_room> area_{};
  std::string leftover_;
  std::deque<direct_job*> fetches_;
  bool blocked_ = false;
};

scripted_peer::scripted_peer(loop& owner, bool direct) {
  auto made = std::make_unique<script>(core_of(owner), direct);
  link_ = made.get();
  link_settings settings;
  settings.receive_window = window;
  settings.zero_copy_threshold = zero_copy_threshold;
  link_ptr carrier(made.release());
  subject_ = connection_access::wrap(
      std::make_unique<connection_core>(carrier, settings, hello{max_message_size, window, {}},
                                        connection_opening{window_claim(window)}));
}

scripted_peer::~scripted_peer() = default;

void scripted_peer::say(std::string_view bytes, bool lend) { link_->say(bytes, lend); }
void scripted_peer::set_blocked(bool blocked) { link_->set_blocked(blocked); }
void scripted_peer::finish_fetch() { link_->finish_fetch(); }
const std::string& scripted_peer::heard() const noexcept { return link_->heard; }

}  // namespace rdmio::test
