#include <deque>

#include "path/path.hpp"
#include "wire/decoder_checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {

using namespace detail;

namespace {

/// One direction between two links.
struct byte_stream {
  std::string written;
  std::size_t arrived = 0;
  std::size_t used = 0;
};

class scripted_link final : public link {
 public:
  scripted_link(rdmio::loop& owner, link_events& events, byte_stream& out, byte_stream& in)
      : link(core_of(owner), events, {}, true), out_(out), in_(in) {}

  /// Whether there was anything to deliver.
  bool deliver(std::size_t most) {
    const std::size_t size = std::min(most, in_.written.size() - in_.arrived);
    if (size == 0 || closed()) return false;
    in_.arrived += size;
    const std::string packet = in_.written.substr(in_.used, in_.arrived - in_.used);
    in_.used += events().on_input(view_of(packet), nullptr);
    return true;
  }

  void allow(std::size_t packets) {
    credits_ += packets;
    if (!closed()) events().on_room();
  }

  const byte_stream& input() const { return in_; }
  const byte_stream& output() const { return out_; }

  // For `suspend`: what arrives at the last moment, and how much of the output it has let go of.
  std::size_t late = 0;
  std::size_t forgotten = 0;

 private:
  link_remains suspend() noexcept override {
    deliver(late);
    close();
    const byte_view kept = view_of(out_.written).subspan(std::min(forgotten, out_.written.size()));
    return {{kept.begin(), kept.end()}, {}};
  }

  std::uint64_t bytes_written() const noexcept override { return out_.written.size(); }
  std::uint64_t bytes_received() const noexcept override { return in_.used; }

  bool make_room(std::size_t /*wanted*/) noexcept override {
    transmit();
    if (closed() || credits_ == 0) return false;
    --credits_;
    cursor_ = area_.begin();
    limit_ = area_.end();
    return true;
  }

  void transmit() noexcept override {
    if (cursor_ != nullptr) out_.written += as_text({area_.begin(), cursor_});
    cursor_ = limit_ = nullptr;
  }

  void drain_input() noexcept override {}
  void disconnect() noexcept override {}

  byte_stream& out_;
  byte_stream& in_;
  std::array<std::byte, assured_room> area_{};
  std::size_t credits_ = 0;
};

/// A path's owner, which knows what its peer has written.
struct path_end final : path_events {
  struct awaited {
    std::string bytes;
    std::uint64_t position;
    const byte_stream* written_to;
  };

  path_end(loop& owner, byte_stream& out, byte_stream& in)
      : newest(std::make_unique<scripted_link>(owner, *this, out, in).release()),
        route(*newest, *this) {
    route.take_over(link_ptr(newest));
    newest->allow(16);
  }

  std::size_t on_input(byte_view bytes, block* /*holder*/) noexcept override {
    std::string_view rest = as_text(bytes);
    while (!misled && rest.size() >= (begun.empty() ? frame_header_size : 1)) {
      const auto header =
          frame_header::decode(load_frame_header(view_of(begun.empty() ? rest : begun).data()));
      const std::size_t lacking = frame_size(header.length) - begun.size();
      // Frames of odd length are used as they come, as fragments are.
      if (lacking > rest.size() && header.length % 2 == 0) break;
      begun += rest.substr(0, lacking);
      rest.remove_prefix(std::min(lacking, rest.size()));
      if (begun.size() < frame_size(header.length)) break;
      if (header.type != frame_type::nothing) take(begun);
      begun.clear();
    }
    return misled ? bytes.size() : bytes.size() - rest.size();
  }

  void take(std::string_view whole) {
    garbled |= due.empty() || due.front().bytes != whole;
    if (garbled) return;
    mislabelled |= route.input_is_replayed() == (due.front().written_to == &newest->input());
    due.pop_front();
  }

  void on_room() noexcept override {}
  void on_path_restored() noexcept override {}
  void on_lost(error cause) noexcept override { on_broken(cause); }
  void on_broken(const error& /*cause*/) noexcept override {
    broken = true;
    route.close();
  }

  scripted_link* newest;
  path route;
  std::deque<awaited> due;
  std::string begun;
  /// A false count of what it has got was taken, so that its input may be anything.
  bool misled = false;
  bool garbled = false;
  bool mislabelled = false;
  bool broken = false;
};

class path_script {
 public:
  explicit path_script(std::string_view input) : script_(view_of(input)) {}
  path_script(const path_script&) = delete;
  ~path_script() {
    client_.route.close();
    server_.route.close();
  }

  void play() {
    while (script_.good() && !broken()) step();
    if (client_.route.suspended() || server_.route.suspended()) join(true);
    for (bool moved = true; moved && !broken();) {
      for (path_end* end : {&client_, &server_}) end->newest->allow(1U << 20);
      moved = client_.newest->deliver(SIZE_MAX) || server_.newest->deliver(SIZE_MAX);
    }
    require(!broken() || lied_ || lost_, "a path has failed without a cause");
    for (const path_end* end : {&client_, &server_}) {
      require(!end->garbled, "a frame has changed, come twice or come out of order");
      require(broken() || end->misled || end->due.empty(), "a frame has not arrived");
      require(lied_ || !end->mislabelled,
              "a replayed frame was taken for a new one, or the reverse");
    }
  }

 private:
  std::uint8_t next_byte() { return script_.get<std::uint8_t>(); }
  std::size_t next_size() {
    const std::size_t size =
        script_.get<std::uint16_t>() % (link::assured_room - frame_header_size);
    return size >> next_byte() % 8;
  }
  bool broken() const { return client_.broken || server_.broken; }
  path_end& peer_of(const path_end& end) { return &end == &client_ ? server_ : client_; }

  void step() {
    const std::uint8_t choice = next_byte();
    path_end& end = choice % 2 == 0 ? client_ : server_;
    const int action = choice / 2 % 16;
    if (action < 5) return write(end);
    if (action < 10) return static_cast<void>(end.newest->deliver(next_size()));
    if (action < 13) return end.newest->allow(1 + choice / 32);
    if (action == 13) return suspend(end);
    join(choice < 192);
  }

  void write(path_end& end) {
    std::string payload(next_size(), 0);
    std::uint8_t next = ++frames_;
    for (char& each : payload) each = static_cast<char>(next++);
    const std::string bytes = frame(frame_type::message, payload);
    link& out = end.route.carrier();
    if (!out.reserve(bytes.size())) return;
    peer_of(end).due.push_back({bytes, end.route.written(), &end.newest->output()});
    copy_bytes(out.cursor(), view_of(bytes));
    out.append(bytes.size());
    out.push();
  }

  void suspend(path_end& end) {
    if (broken() || end.route.suspended()) return;
    const std::uint8_t choice = next_byte();
    const bool loses = choice == 255;
    lost_ |= loses;
    end.newest->forgotten =
        loses ? next_size() : end.newest->output().used >> choice % 4 & ~std::size_t{7};
    end.newest->late = choice % 8 < 4 ? next_size() : 0;
    end.route.suspend();
  }

  /// The client dials, so the server goes on first. Its answer may be lost.
  void join(bool answered) {
    suspend(client_);
    suspend(server_);
    if (broken()) return;
    byte_stream& up = streams_.emplace_back();
    byte_stream& down = streams_.emplace_back();
    resume(server_, down, up);
    if (answered && !broken()) resume(client_, up, down);
  }

  void resume(path_end& end, byte_stream& out, byte_stream& in) {
    path_end& peer = peer_of(end);
    if (!peer.due.empty() && peer.due.back().position >= peer.route.received() &&
        next_byte() < 64) {
      end.route.flag_frame(peer.due.back().position, message_is_void);
      peer.due.back().bytes[frame_flags_offset] = message_is_void;
    }
    const std::uint64_t received = now_and_then_false(peer.route.received());
    const std::uint64_t written = now_and_then_false(peer.route.written());
    peer.misled |= received != peer.route.received();
    const bool possible = received < end.route.written() && written > end.route.received();

    auto next = std::make_unique<scripted_link>(loop_, end, out, in);
    scripted_link* const made = next.get();
    const auto resumed =
        end.route.resume(link_ptr(next.release()), received, written, &end == &client_);
    require(possible || !resumed, "impossible counts were taken");
    if (!resumed) return end.on_broken(resumed.error());
    end.newest = made;
    made->allow(next_byte() % 4);
  }

  std::uint64_t now_and_then_false(std::uint64_t count) {
    const std::uint8_t choice = next_byte();
    if (choice < 252) return count;
    lied_ = true;
    if (choice == 255) return script_.get<std::uint64_t>();
    return choice == 254 ? count + next_size() : count - next_size();
  }

  byte_reader script_;
  loop loop_;
  std::deque<byte_stream> streams_{2};
  path_end client_{loop_, streams_[0], streams_[1]};
  path_end server_{loop_, streams_[1], streams_[0]};
  std::uint8_t frames_ = 0;
  bool lied_ = false;
  /// A link may have let go of bytes that had not arrived.
  bool lost_ = false;
};

}  // namespace

void check_path(std::string_view input) { path_script(input).play(); }

}  // namespace rdmio::test
