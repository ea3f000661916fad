#include <deque>
#include <stop_token>

#include "wire/decoder_checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {

using namespace detail;

namespace {

class frame_script {
 public:
  explicit frame_script(std::string_view input) : script_(view_of(input)) {}

  void play() {
    while (script_.good()) step();
    subject().abort();
    while (loop_.poll()) {
    }
    require(pending_ == 0, "an operation did not complete exactly once");
    require(!misbehaved_,
            "a receive gave a message that is too large, misaligned or not the peer's");
    require_whole_frames(peer_.heard());
  }

 private:
  connection& subject() { return peer_.subject(); }
  std::uint8_t next_byte() { return script_.get<std::uint8_t>(); }
  /// Small, or around the window and the largest message.
  std::size_t next_size() {
    return script_.get<std::uint16_t>() % (scripted_peer::max_message_size + 64) >> next_byte() % 8;
  }

  void step() {
    const std::uint8_t choice = next_byte();
    const bool lend = (choice & 0x80) != 0;
    switch (choice % 16) {
      case 0:
        // From here on a payload may hold anything.
        raw_ = true;
        return peer_.say(script_.get_text(next_byte()), lend);
      case 1: return say_in_two(frame(frame_type::message, std::string(next_size(), 'x')), lend);
      case 2: return say_in_two(frame(frame_type::fragment, std::string(next_size(), 'x')), lend);
      case 3:
      case 4: {
        const auto type = static_cast<frame_type>(3 + next_byte() % 8);
        const std::uint8_t flags = next_byte();
        return peer_.say(number_frame(type, next_size(), flags), lend);
      }
      case 5: return peer_.say(number_frame(frame_type::begin, next_size()), lend);
      case 6: return start(subject().receive());
      case 7: return start(subject().receive_into(new_buffer()));
      case 8:
        return start(read_operation(
            core(), lend ? receive_request::kind::all_bytes : receive_request::kind::some_bytes,
            new_buffer()));
      case 9: return start(subject().send(std::string(next_size(), 'y')));
      case 10:
        return start(send_operation<std::string>(core(), request::kind::stream_bytes,
                                                 std::string(next_size(), 'y')));
      case 11: return static_cast<void>(subject().try_send(std::string(next_size(), 'y')));
      case 12:
        return start(control_operation(core(), static_cast<request::kind>(3 + next_byte() % 5)));
      case 13: return peer_.set_blocked(lend);
      case 14:
        if (!stops_.empty()) stops_[next_byte() % stops_.size()].request_stop();
        [[fallthrough]];
      default: loop_.poll();
    }
  }

  connection_core* core() { return &connection_core::of(subject()); }
  std::span<std::byte> new_buffer() { return buffers_.emplace_back(next_size()); }

  void say_in_two(std::string_view bytes, bool lend) {
    const std::size_t cut = std::min<std::size_t>(next_byte(), bytes.size());
    peer_.say(bytes.substr(0, cut), lend);
    peer_.say(bytes.substr(cut), lend);
  }

  template <class Operation>
  void start(Operation work) {
    ++pending_;
    std::move(work).stop_on(stops_.emplace_back().get_token()).then([this](const auto& outcome) {
      --pending_;
      inspect(outcome);
    });
  }

  void inspect(const result<message>& got) {
    if (!got) return;
    const bool foreign = !raw_ && got->text().find_first_not_of('x') != std::string_view::npos;
    // Stream reads leave the rest of a message anywhere.
    const bool misaligned =
        buffers_.empty() && reinterpret_cast<std::uintptr_t>(got->bytes().data()) % 8 != 0;
    misbehaved_ |= foreign || misaligned ||
                   (buffers_.empty() && got->size() > scripted_peer::max_message_size);
  }
  void inspect(const auto& /*other*/) {}

  static void require_whole_frames(std::string_view output) {
    for (byte_reader frames(view_of(output)); !output.empty();) {
      const auto header = frame_header::decode(frames.get<std::uint64_t>());
      frames.get_bytes(frame_size(header.length) - frame_header_size);
      require(frames.good() && header.type <= frame_type::goodbye,
              "the connection wrote a broken frame");
      output.remove_prefix(frame_size(header.length));
    }
  }

  byte_reader script_;
  std::deque<std::vector<std::byte>> buffers_;
  std::vector<std::stop_source> stops_;
  manual_clock clock_;
  loop loop_{{.clock = &clock_}};
  scripted_peer peer_{loop_};
  int pending_ = 0;
  bool raw_ = false;
  bool misbehaved_ = false;
};

}  // namespace

void check_frames(std::string_view input) { frame_script(input).play(); }

}  // namespace rdmio::test
