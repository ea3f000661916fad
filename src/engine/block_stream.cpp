#include "engine/block_stream.hpp"

#include <rdmio/when_all.hpp>

#include <algorithm>

namespace rdmio::detail {
namespace {

struct slice_limit {
  std::size_t bytes;
  std::size_t pieces;
};

/// Other transfers and messages wait for a slice. But a card idles for a round trip after each.
constexpr slice_limit usual_slice{std::size_t{4} << 20, 256};
constexpr slice_limit slice_on_card{std::size_t{16} << 20, 256};
/// A GPU's copies overlap with the wire within a slice, and between two the wire waits for a batch.
constexpr slice_limit long_slice{std::size_t{16} << 20, 1024};
/// The least that a connection stripes over its rails.
constexpr std::size_t most_piece_bytes = std::size_t{1} << 20;

/// The most runs that one piece is gathered from.
constexpr std::size_t most_runs = 256;

using piece_size = std::uint32_t;

static_assert(sizeof(engine_frame_header) + usual_slice.pieces * sizeof(piece_size) <=
              block_stream::least_message_size);
static_assert(sizeof(engine_frame_header) + long_slice.pieces * sizeof(piece_size) ==
              block_stream::longest_slice_frame);

slice_limit limit_for(const block_transfer& from, const connection& link) noexcept {
  const bool has_gpu = from.cursor.blocks().pool->gpu || from.ready_code == receives_on_gpu;
  if (has_gpu && link.max_message_size() >= block_stream::longest_slice_frame) return long_slice;
  return link.transport().kind == transport_kind::rdma ? slice_on_card : usual_slice;
}

/// A list of places is one message, so that small blocks go from GPU to GPU together.
using place_list = std::vector<memory_view>;

std::size_t size_of(const memory_view& piece) noexcept { return piece.size(); }
std::size_t size_of(const place_list& piece) noexcept {
  std::size_t size = 0;
  for (const memory_view& place : piece) size += place.size();
  return size;
}

memory_view as_argument(const memory_view& piece) noexcept { return piece; }
std::span<const memory_view> as_argument(const place_list& piece) noexcept { return piece; }

bool may_gather(const block_transfer& own, const connection& link) noexcept {
  return own.cursor.blocks().pool->gpu && link.transport().kind == transport_kind::shm;
}

place_list next_places(block_cursor& from, std::size_t bytes, std::size_t runs,
                       std::span<const std::byte> other_joins = {}) {
  place_list places;
  for (; bytes > 0 && places.size() < runs && !from.at_end(); bytes -= places.back().size())
    places.push_back(from.next(bytes, other_joins));
  return places;
}

}  // namespace

task<result<void>> block_stream::send(engine_frame_header header, memory_view body) {
  const auto turn = co_await turn_.acquire();
  if (!turn) co_return std::unexpected(turn.error());
  co_return co_await link_.send(wire_bytes(header), body).after(gpu_stream::none());
}

task<> block_stream::send_or_abort(engine_frame_header header, std::span<const std::byte> body) {
  const auto sent = co_await send(header, body);
  // Any other failure means that the connection is ending anyway.
  if (!sent && sent.error() == errc::no_resources) link_.abort();
}

task<result<void>> block_stream::close() {
  const auto turn = co_await turn_.acquire();
  if (!turn) co_return std::unexpected(turn.error());
  co_return co_await link_.close();
}

task<result<engine_frame>> block_stream::receive() {
  engine_frame next;
  // After a plain `receive`, a card would not wait for the receives of the pieces behind it.
  const auto size = co_await link_.receive_into(frame_);
  if (size) {
    next.body = std::span(frame_).first(*size);
  } else if (size.error() == errc::too_large) {
    auto large = co_await link_.receive();
    if (!large) co_return std::unexpected(large.error());
    next.owner = std::make_shared<const message>(std::move(*large));
    next.body = next.owner->bytes();
  } else {
    co_return std::unexpected(size.error());
  }
  if (next.body.size() < sizeof next.header) co_return std::unexpected(broken_engine_protocol());
  next.header = from_wire<engine_frame_header>(next.body);
  next.body = next.body.subspan(sizeof next.header);
  co_return next;
}

result<void> block_stream::on_ready(block_transfer* sender, const engine_frame& said) {
  if (sender == nullptr) return {};
  if (sender->ready.is_set() || said.body.size() > max_listed_blocks / 8)
    return std::unexpected(broken_engine_protocol());
  sender->other_joins.assign(said.body.begin(), said.body.end());
  sender->ready_code = said.header.code;
  sender->ready.set();
  return {};
}

task<result<void>> block_stream::receive_blocks(block_transfer& into, engine_frame_header ready) {
  std::vector<std::byte> joins = into.cursor.blocks().join_bits();
  // The bits that are left out count as 0, which costs only speed.
  joins.resize(std::min(joins.size(), link_.max_message_size() - sizeof ready));
  into.takes_slices = true;
  ready.code = into.cursor.blocks().pool->gpu ? receives_on_gpu : 0;
  auto step = co_await send(ready, joins);
  if (step && !into.cursor.at_end()) step = co_await into.landed.wait();
  co_return step ? into.received : step;
}

task<std::optional<error>> block_stream::send_blocks(block_transfer& from,
                                                     engine_frame_header slice) {
  const auto ready = co_await from.ready.wait();
  if (!ready) co_return ready.error();
  from.other_joins.resize(from.cursor.blocks().numbers.size() / 8 + 1);
  if (may_gather(from, link_) && from.ready_code == receives_on_gpu) {
    co_return co_await send_slices(from, slice, [&from](std::size_t most) {
      return next_places(from.cursor, most, most_runs, from.other_joins);
    });
  }
  // shm copies the host's pools anyway, and would spend a tenth of its time on finding that out.
  const bool is_copied =
      link_.transport().kind == transport_kind::shm && !from.cursor.blocks().pool->gpu;
  co_return co_await send_slices(from, slice, [&from, is_copied](std::size_t most) {
    const memory_view piece = from.cursor.next(most, from.other_joins);
    return is_copied ? memory_view(piece.bytes()) : piece;
  });
}

template <class Next>
task<std::optional<error>> block_stream::send_slices(block_transfer& from,
                                                     engine_frame_header slice, Next next_piece) {
  const std::size_t longest = std::min(most_piece_bytes, link_.max_message_size());
  const slice_limit most = limit_for(from, link_);
  const auto send_piece = [this](const auto& piece) {
    return link_.send(as_argument(piece)).after(gpu_stream::none());
  };
  while (!from.cursor.at_end()) {
    auto turn = co_await turn_.acquire();
    if (!turn) co_return turn.error();
    std::vector<piece_size> sizes;
    std::vector<decltype(send_piece(next_piece(0)))> sends;
    sends.reserve(most.pieces);
    for (std::size_t total = 0;
         !from.cursor.at_end() && total < most.bytes && sizes.size() < most.pieces;
         total += sizes.back()) {
      const auto piece = next_piece(longest);
      sizes.push_back(static_cast<piece_size>(size_of(piece)));
      sends.push_back(send_piece(piece));
    }
    const auto listed = co_await link_.send(wire_bytes(slice), std::as_bytes(std::span(sizes)));
    if (!listed) co_return listed.error();
    const auto sent = co_await when_all(std::move(sends));
    const auto has_failed = [](const result<void>& each) { return !each; };
    if (const auto failed = std::ranges::find_if(sent, has_failed); failed != sent.end()) {
      tasks_.spawn(pad(std::move(*turn), std::ranges::count_if(sent, has_failed)));
      co_return failed->error();
    }
  }
  co_return std::nullopt;
}

/// Stands in for the pieces that were cancelled, since the peer counts messages. It may have to
/// wait for the peer, but no blocks wait for it.
task<> block_stream::pad(permit /*turn*/, std::size_t missing) {
  for (; missing > 0; --missing) {
    auto sent = co_await link_.send("");
    // `qpid://` has no empty messages.
    if (!sent && sent.error() == errc::unsupported) sent = co_await link_.send("-");
    if (sent) continue;
    // What is sent next would be taken for a piece.
    if (sent.error() != errc::peer_closed) link_.abort();
    co_return;
  }
}

template <class Next>
task<result<std::size_t>> block_stream::receive_pieces(block_transfer& into,
                                                       std::span<const std::byte> listed,
                                                       Next next_piece) {
  const std::size_t count = listed.size() / sizeof(piece_size);
  const auto size_at = [listed](std::size_t i) {
    return from_wire<piece_size>(listed.subspan(i * sizeof(piece_size)));
  };
  const auto receive_piece = [this](const auto& piece) {
    return link_.receive_into(as_argument(piece)).after(gpu_stream::none());
  };
  std::vector<decltype(receive_piece(next_piece(0)))> receives;
  receives.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto piece = next_piece(size_at(i));
    if (size_at(i) == 0 || size_of(piece) != size_at(i))
      co_return std::unexpected(broken_engine_protocol());
    receives.push_back(receive_piece(piece));
  }
  const auto got = co_await when_all(std::move(receives)).stop_on(into.stop.get_token());
  std::size_t taken = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (got[i]) ++taken;
    // Either end has given up, and the sender will say why if it was the one.
    if (got[i] != size_at(i)) into.takes_slices = false;
    if (!got[i] && got[i].error() != errc::cancelled && got[i].error() != errc::end_of_stream)
      into.received = std::unexpected(got[i].error());
  }
  if (!into.received || (into.takes_slices && into.cursor.at_end())) into.landed.set();
  co_return taken;
}

task<std::optional<error>> block_stream::receive_slice(std::shared_ptr<block_transfer> into,
                                                       std::span<const std::byte> listed) {
  std::size_t left = listed.size() / sizeof(piece_size);
  if (left == 0 || left > long_slice.pieces || listed.size() % sizeof(piece_size) != 0)
    co_return broken_engine_protocol();
  if (into && into->takes_slices) {
    block_cursor& cursor = into->cursor;
    result<std::size_t> taken;
    if (may_gather(*into, link_)) {
      taken = co_await receive_pieces(*into, listed, [&cursor](std::size_t size) {
        return next_places(cursor, size, most_runs);
      });
    } else {
      taken = co_await receive_pieces(*into, listed,
                                      [&cursor](std::size_t size) { return cursor.next(size); });
    }
    if (!taken) co_return taken.error();
    left -= *taken;
  }
  into.reset();
  for (; left > 0; --left) {
    const auto dropped = co_await link_.receive();
    if (!dropped) co_return dropped.error();
  }
  co_return std::nullopt;
}

}  // namespace rdmio::detail
