#include <algorithm>
#include <deque>
#include <stop_token>

#include "connection/rma/exposed_windows.hpp"
#include "wire/decoder_checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {

using namespace detail;

namespace {

/// Fills all that the peer may not see. No script writes it, except with raw bytes.
constexpr char secret = '\xa7';

/// Bytes that an operation or a window uses, with secret ones around them.
class guarded {
 public:
  guarded(loop& owner, std::size_t size, char content, bool may_change)
      : all_(std::string(guard, secret) + std::string(size, content) + std::string(guard, secret)),
        pinned_(owner.pin(all_).value()),
        expected_(all_),
        may_change_(may_change) {}

  memory_view view() const { return pinned_.view(guard, all_.size() - 2 * guard); }

  /// The peer has no more right to any of it.
  void withdraw() {
    intact_ = intact();
    std::ranges::fill(all_, secret);
    expected_ = all_;
    may_change_ = false;
  }

  bool intact() const {
    if (!may_change_) return intact_ && all_ == expected_;
    return all_.starts_with(expected_.substr(0, guard)) &&
           all_.ends_with(expected_.substr(0, guard));
  }

  window exposed;

 private:
  static constexpr std::size_t guard = 16;

  std::string all_;
  memory pinned_;
  std::string expected_;
  bool may_change_;
  bool intact_ = true;
};

class frame_script {
 public:
  explicit frame_script(std::string_view input) : script_(view_of(input)) {}

  void play() {
    // Or few scripts would get a transfer under way.
    notices_[1] = {1, scripted_peer::max_message_size, {}, all_rights};
    peer_.say(expose_frame(notices_[1]));
    while (script_.good()) step();
    subject().abort();
    while (loop_.poll()) {
    }
    require(pending_ == 0, "an operation did not complete exactly once");
    require(!misbehaved_,
            "a receive gave a message that is too large, misaligned or not the peer's");
    require(std::ranges::all_of(lent_, &guarded::intact),
            "the peer has changed bytes that were not offered to it");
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
    independent_ = (choice & 0x40) != 0;
    follows_write_ = (choice & 0x20) != 0;
    if (choice % 32 >= 16)
      return choice % 32 < 24 ? say_one_sided(choice % 8, lend) : do_one_sided(choice % 8, lend);
    switch (choice % 16) {
      case 0:
        // From here on a payload may hold anything.
        raw_ = true;
        return peer_.say(script_.get_text(next_byte()), lend);
      case 1: return say_message(lend);
      case 2: return say_in_two(frame(frame_type::fragment, std::string(next_size(), 'x')), lend);
      case 3:
      case 4: {
        // Those that carry a number.
        const int which = next_byte() % 14;
        const auto type = static_cast<frame_type>(which < 9 ? 3 + which : 12 + which);
        const std::uint8_t flags = next_byte();
        return peer_.say(number_frame(type, next_size(), flags), lend);
      }
      case 5: return peer_.say(number_frame(frame_type::begin, next_size()), lend);
      case 6: return start(subject().receive());
      case 7: return start(subject().receive_into(new_buffer()));
      case 8:
        return start(read_operation(
            core()->input(),
            lend ? receive_request::kind::all_bytes : receive_request::kind::some_bytes,
            new_buffer()));
      case 9: return start_either_way(subject().send(std::string(next_size(), 'y')));
      case 10:
        return start(send_operation<std::string>(core()->output(), request::kind::stream_bytes,
                                                 std::string(next_size(), 'y')));
      case 11: return static_cast<void>(subject().try_send(std::string(next_size(), 'y')));
      case 12:
        return start(control_operation(
            core(), static_cast<request::kind>(std::to_underlying(request::kind::flush) +
                                               next_byte() % 5)));
      case 13: return peer_.set_blocked(lend);
      case 14:
        if (!stops_.empty()) stops_[next_byte() % stops_.size()].request_stop();
        [[fallthrough]];
      default: loop_.poll();
    }
  }

  void say_message(bool lend) {
    const std::uint8_t flags = !follows_write_ ? (independent_ ? message_passes : 0)
                               : !independent_ ? message_follows_write
                               : lend          ? message_is_void
                                               : next_byte() % 16;
    // A receive complains of anything but 'x'.
    const char content = (flags & message_is_void) != 0 ? 'v' : 'x';
    say_in_two(frame(frame_type::message, std::string(next_size(), content), flags), lend);
  }

  /// Mostly small, and now and then where a sum overflows.
  std::uint64_t next_offset() {
    const std::uint8_t choice = next_byte();
    return choice < 224 ? choice % 72 : std::uint64_t{0} - choice % 32;
  }

  guarded* next_window() {
    return windows_.empty() ? nullptr : windows_[next_byte() % windows_.size()];
  }

  /// Of a window that is or was open, or else a small number.
  std::uint64_t next_id() {
    return ids_.empty() || next_byte() >= 240 ? next_byte() % 24 : ids_[next_byte() % ids_.size()];
  }

  void say_one_sided(unsigned choice, bool flag) {
    const std::uint8_t lane = independent_ ? served_request::independent : 0;
    const std::uint8_t order = lane | (follows_write_ ? served_request::follows_write : 0);
    const std::uint8_t flags = order | (flag ? 1 : 0);
    switch (choice) {
      case 0: return say_expose(flag);
      case 1:
        return peer_.say(flag ? number_frame(frame_type::revoke, next_byte() % 4)
                              : number_frame(frame_type::released, next_id()));
      case 2: {
        const served_request asked{next_id(), next_offset()};
        const std::string bytes(std::max(next_byte() % 88 - 16, 0), 'x');
        return say_in_two(request_frame(frame_type::write, asked, flags, bytes), flag);
      }
      case 3:
        return peer_.say(request_frame(frame_type::read,
                                       {flag ? next_byte() % 24 : next_id(), next_offset(),
                                        flag ? next_size() : next_offset()},
                                       flags));
      case 4: {
        constexpr std::uint64_t each_byte = 0x0101'0101'0101'0101;
        return peer_.say(request_frame(
            flag ? frame_type::fetch_add : frame_type::compare_swap,
            {next_id(), next_offset(), flag ? 0 : 'w' * each_byte, 'x' * each_byte}, order));
      }
      case 5:
        if (follows_write_) {
          return peer_.say(frame(frame_type::answer, std::string(next_byte() / 240, 'x'),
                                 lane | served_request::refused));
        }
        return say_in_two(
            frame(frame_type::answer, std::string(flag ? next_byte() % 9 : next_size(), 'x'), lane),
            flag);
      case 6: return say_offer();
      default: return peer_.finish_fetch();
    }
  }

  void say_expose(bool renews) {
    window_record& said = notices_[next_byte() % notices_.size()];
    // A renewal is taken only if it repeats the size.
    if (!renews || follows_write_) {
      said = {static_cast<std::uint64_t>(&said - notices_.data()),
              next_size(),
              {},
              static_cast<rights>(next_byte() % 9)};
    }
    said.keyless = independent_;
    peer_.say(expose_frame(said, renews ? expose_renews : 0));
  }

  void say_offer() {
    std::vector<message_offer::piece> pieces(1 + next_byte() % 3);
    for (auto& each : pieces)
      each = {next_byte() % 4U, static_cast<std::uint32_t>(next_size()), {0, next_byte()}};
    peer_.say(offer_frame(pieces, next_byte() % 16));
  }

  void do_one_sided(unsigned choice, bool flag) {
    if (choice == 0) return expose();
    if (choice == 1) return take_back(next_window(), flag);
    const std::uint8_t id = flag ? next_byte() % 4 : 1;
    const remote_window there =
        window_access::name(id, 0, flag ? next_size() : notices_[id].size, all_rights);
    if (choice == 2) return start_either_way(subject().fetch_add(there, next_offset(), 1));
    if (choice == 3) return start_either_way(subject().compare_swap(there, next_offset(), 1, 2));
    guarded& local = lent_.emplace_back(loop_, next_size(), 'y', choice == 4 || choice == 7);
    const auto done = [&local](const auto& /*outcome*/) { local.withdraw(); };
    if (choice == 4)
      return start_either_way(subject().read(local.view(), there, next_offset()), done);
    if (choice == 5 && follows_write_) {
      const std::uint64_t offset = next_offset();
      return start(
          subject().write_then_send(local.view(), there, offset, std::string(next_size(), 'y')),
          done);
    }
    if (choice == 5)
      return start_either_way(subject().write(local.view(), there, next_offset()), done);
    if (choice == 6) return start_either_way(subject().send("y", local.view()), done);
    start(subject().receive_into(local.view()), done);
  }

  void expose() {
    const auto allowed = static_cast<rights>(1 + next_byte() % 7);
    guarded& bytes =
        lent_.emplace_back(loop_, 1 + next_byte() % 64, allowed == rights::write ? secret : 'w',
                           allowed != rights::read);
    start(subject().expose(bytes.view(), allowed), [this, &bytes](result<window>& opened) {
      if (!opened) return bytes.withdraw();
      ids_.push_back(window_access::id(opened->remote()));
      bytes.exposed = std::move(*opened);
      windows_.push_back(&bytes);
    });
    loop_.poll();
  }

  void take_back(guarded* bytes, bool at_once) {
    if (bytes == nullptr || !bytes->exposed.is_open()) return;
    if (!at_once)
      return start(bytes->exposed.revoke(),
                   [bytes](const auto& /*outcome*/) { bytes->withdraw(); });
    bytes->exposed = {};
    bytes->withdraw();
  }

  connection_core* core() { return &connection_access::core(subject()); }
  std::span<std::byte> new_buffer() { return buffers_.emplace_back(next_size()); }

  void say_in_two(std::string_view bytes, bool lend) {
    const std::size_t cut = std::min<std::size_t>(next_byte(), bytes.size());
    peer_.say(bytes.substr(0, cut), lend);
    peer_.say(bytes.substr(cut), lend);
  }

  template <class Operation>
  void start(Operation work) {
    start(std::move(work), [this](const auto& outcome) { this->inspect(outcome); });
  }

  template <class Operation, class Callback>
  void start(Operation work, Callback done) {
    ++pending_;
    std::move(work).stop_on(stops_.emplace_back().get_token()).then([this, done](auto outcome) {
      --pending_;
      done(outcome);
    });
  }

  template <class Operation, class... Callback>
  void start_either_way(Operation work, Callback... done) {
    if (independent_) return start(std::move(work).independent(), done...);
    start(std::move(work), done...);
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

  void require_whole_frames(std::string_view output) const {
    for (byte_reader frames(view_of(output)); !output.empty();) {
      const auto header = frame_header::decode(frames.get<std::uint64_t>());
      frames.get_bytes(frame_size(header.length) - frame_header_size);
      require(frames.good() && header.type <= frame_type::abort,
              "the connection wrote a broken frame");
      const std::string_view payload = output.substr(frame_header_size, header.length);
      require(raw_ || header.type != frame_type::answer || !payload.contains(secret),
              "the peer has been answered with bytes that were not offered to it");
      const bool write = header.type == frame_type::write;
      require(
          (!write && header.type != frame_type::message && header.type != frame_type::fragment) ||
              !payload.substr(write ? served_request::write_header_size : 0).contains(secret),
          "a send or a write has read bytes that were not its own");
      output.remove_prefix(frame_size(header.length));
    }
  }

  byte_reader script_;
  std::deque<std::vector<std::byte>> buffers_;
  std::deque<guarded> lent_;
  std::vector<guarded*> windows_;
  std::vector<std::uint64_t> ids_;
  std::array<window_record, 4> notices_{};
  std::vector<std::stop_source> stops_;
  manual_clock clock_;
  loop loop_{{.clock = &clock_}};
  scripted_peer peer_{loop_, true};
  int pending_ = 0;
  // Of the current step. Where one means nothing, it picks another variant.
  bool independent_ = false;
  bool follows_write_ = false;
  bool raw_ = false;
  bool misbehaved_ = false;
};

}  // namespace

void check_frames(std::string_view input) { frame_script(input).play(); }

}  // namespace rdmio::test
