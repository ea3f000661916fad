#include "transport/shm/shm_link.hpp"

#include <sys/socket.h>

#include <array>

#include "base/failure.hpp"
#include "memory/heap_pool.hpp"
#include "transport/shm/shm_setup.hpp"

namespace rdmio::detail {
namespace {

/// Small frames are published in records of this size, so that the reader works beside the writer.
constexpr std::size_t packed_record = (std::size_t{16} << 10) - record_header_size;
/// The same for the fragments of a large message.
constexpr std::size_t bulk_record = (std::size_t{64} << 10) + ring_line - record_header_size;
/// Frames up to this size are packed in private memory first. One long copy into lines that the
/// peer has read is several times faster than many short ones.
constexpr std::size_t packed_frame = frame_size(4096);
/// A turn reads about as much as a task can receive in it. More would only go cold in our own
/// queue.
constexpr std::size_t bytes_per_turn = std::size_t{24} << 10;
/// Keeping to a ring's first page costs a few cache misses in each round of it.
constexpr int most_whole_rings = 16;

}  // namespace

result<link_ptr> shm_link::open(loop_core& loop, parts made, const link_settings& settings,
                                link_events& events) {
  auto opened = std::make_unique<shm_link>(loop, std::move(made), settings, events);
  const auto watching =
      opened->watch_.start(loop.io(), opened->socket_.get(), EPOLLIN,
                           continuation::to<&shm_link::socket_ready>(opened.get()));
  if (!watching) return failure(watching.error());
  loop.heat(*opened);
  return link_ptr(opened.release());
}

shm_link::shm_link(loop_core& loop, parts made, const link_settings& settings, link_events& events)
    : link(loop, events, std::move(made.description), settings.packing),
      socket_(std::move(made.socket)),
      inbound_(std::move(made.inbound)),
      outbound_(std::move(made.outbound)),
      reader_(inbound_.view()),
      writer_(outbound_.view()),

      path_(loop, *this) {
  direct_ = &path_;
  open_small_record();
}

void shm_link::open_record(std::byte* start, std::size_t wanted) noexcept {
  cursor_ = record_ = start;
  limit_ = cursor_ + std::min(writer_.room(), wanted);
}

bool shm_link::has_room_for(std::size_t wanted) noexcept {
  wanted = std::min(wanted, writer_.ring().longest_record());
  if (writer_.room() < wanted && !writer_.refresh()) lose_to_garbage();
  if (writer_.room() < wanted) transmit();
  if (usable() && writer_.room() < wanted && writer_.take_all_room()) {
    open_small_record();
    published_ = true;
    flush_later();
  }
  return usable() && writer_.room() >= wanted;
}

bool shm_link::make_room(std::size_t wanted) noexcept {
  push();
  if (!usable()) return false;
  const bool packs = holding_ && wanted <= packed_frame;
  wanted = std::clamp(wanted, packed_record, bulk_record);
  if (has_room_for(wanted)) {
    open_record(writer_.payload(), wanted);
    if (packs) pack_aside();
    return true;
  }
  if (std::exchange(awaited_room_, wanted) == 0) ++stats_.credit_stalls;
  stay_awake();
  return false;
}

void shm_link::pack_aside() noexcept {
  if (!aside_) aside_ = heap_pool::of(loop()).take(packed_record);
  if (!aside_) return;
  limit_ = aside_->data + room();
  cursor_ = record_ = aside_->data;
  // A whole line is copied, and must not have what the block held before.
  std::memset(record_, 0, ring_line);
}

void shm_link::transmit() noexcept {
  if (!usable() || cursor_ == record_) return;
  const auto length = static_cast<std::size_t>(cursor_ - record_);
  if (std::byte* const to = writer_.payload(); record_ != to) {
    // The first line last and in one go, or the reader that watches it takes it away in between.
    constexpr std::size_t first = ring_line - record_header_size;
    if (length > first) std::memcpy(to + first, record_ + first, length - first);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::memcpy(to, record_, first);
  }
  writer_.publish(length);
  ++stats_.packets_sent;
  published_ = true;
  open_small_record();
  wake_peer_if(writer_.ring().control->reader_sleeps);
}

void shm_link::end_turn() noexcept {
  transmit();
  if (aside_) [[unlikely]] {
    aside_.reset();
    if (usable()) open_small_record();
  }
  if (!std::exchange(published_, false)) return;
  // Without the fence, `transmit` can miss a reader that is just falling asleep. It is slow, so
  // there is one for the whole turn.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  wake_peer_if(writer_.ring().control->reader_sleeps);
  if (!usable()) return;
  writer_.prepare(loop().hot_pollers() > most_whole_rings);
  open_small_record();
  // A reply is likely.
  stay_awake();
}

void shm_link::wake_peer_if(std::atomic<std::uint32_t>& sleeps) noexcept {
  if (sleeps.load(std::memory_order_relaxed) == 0 || sleeps.exchange(0) == 0) [[likely]]
    return;
  ++stats_.doorbells;
  // A full socket wakes the peer as well, and a broken one shows when it is read.
  if (::send(socket_.get(), "", 1, MSG_NOSIGNAL) < 0 && (errno == ENOMEM || errno == ENOBUFS))
    lose(error::from_errno(errno, "cannot wake the peer"));
}

bool shm_link::poll() noexcept {
  if (!usable()) return false;
  // Looking for a second record means waiting for another line from the peer's cache. After a pause
  // there is hardly ever one, and the first should be answered meanwhile.
  bool worked = read(was_empty_ ? 1 : bytes_per_turn) > 0;
  was_empty_ = !worked;
  watched = reader_.next_line();
  if (awaited_room_ != 0 && usable() && has_room_for(awaited_room_)) [[unlikely]] {
    awaited_room_ = 0;
    events().on_room();
    worked = true;
  }
  if (path_.has_work()) [[unlikely]] {
    path_.work();
    worked = true;
  }
  return worked;
}

std::size_t shm_link::read(std::size_t enough) noexcept {
  std::size_t total = 0;
  byte_view record;
  while (total < enough) {
    const auto state = reader_.peek(record);
    if (state == ring_reader::state::empty) break;
    if (state == ring_reader::state::corrupt) {
      lose_to_garbage();
      break;
    }
    total += record_size(record.size());
    reading_ = true;
    if (!record.empty()) deliver(record);
    reading_ = false;
    if (closed()) {
      inbound_.reset();
      break;
    }
    if (reader_.consume(record)) {
      std::atomic_thread_fence(std::memory_order_seq_cst);
      wake_peer_if(reader_.ring().control->writer_sleeps);
    }
  }
  return total;
}

void shm_link::deliver(byte_view record) noexcept {
  if (events().on_input(record, nullptr) != record.size() && !closed()) {
    // Nothing behind the damage may be delivered.
    events().on_lost({errc::protocol, "the peer wrote a frame that overruns its record"});
  }
}

void shm_link::arm() noexcept {
  if (closed()) return;
  armed_ = true;
  reader_.ring().control->reader_sleeps.store(1, std::memory_order_relaxed);
  if (awaited_room_ != 0) writer_.ring().control->writer_sleeps.store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void shm_link::stay_awake() noexcept {
  if (std::exchange(armed_, false))
    reader_.ring().control->reader_sleeps.store(0, std::memory_order_relaxed);
  loop().heat(*this);
}

bool shm_link::pass_to_peer(const descriptor& arena) noexcept {
  std::array<std::byte, 1> carrier{};
  return send_with_file(socket_.get(), carrier, arena) > 0;
}

void shm_link::read_socket() noexcept {
  // More than a socket holds of wake-ups, however many a peer keeps sending.
  for (int reads = 64; reads > 0 && read_socket_once();) --reads;
}

bool shm_link::read_socket_once() noexcept {
  std::array<std::byte, 64> rings{};
  descriptor arena;
  const ssize_t size = receive_with_file(socket_.get(), rings, arena);
  if (size < 0 && (errno == ENOMEM || errno == ENOBUFS)) {
    lose(error::from_errno(errno, "cannot read the peer's wake-up"));
    return false;
  }
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
    lose({errc::peer_lost,
          "the peer let go of the shared memory without a goodbye: it has died or aborted"});
    return false;
  }
  if (arena) path_.adopt(std::move(arena));
  stay_awake();
  return size > 0;
}

void shm_link::lose_to_garbage() noexcept {
  lose({errc::protocol, "the peer wrote garbage into the shared ring"});
}

void shm_link::drain_input() noexcept { read(reader_.ring().size); }

void shm_link::disconnect() noexcept {
  watch_.stop();
  poller::unlink();
  // A child that is between its fork and its exec holds the descriptor too.
  ::shutdown(socket_.get(), SHUT_RDWR);
  socket_.reset();
  outbound_.reset();
  if (!reading_) inbound_.reset();
}

}  // namespace rdmio::detail
