#include "cli/verify/verify_service.hpp"

#include <fmt/format.h>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "cli/json.hpp"
#include "cli/verify/order.hpp"
#include "cli/verify/test_memory.hpp"
#include "wire/transfer_codec.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// It fits any MTU, so that the report has both hosts even where larger messages are lost.
constexpr std::size_t description_piece = 192;

struct order_follower {
  task<result<std::string>> follow(order asked) {
    if (asked.what == verb::describe) co_return describe(asked.offset);
    if (!room) co_return failure(room.error());
    if (!fits_within(asked.offset, asked.size, room->bytes().size()))
      co_return failure(errc::invalid_argument, "the range is outside the server's memory");
    const std::span bytes = room->bytes().subspan(asked.offset, asked.size);
    const memory_view range = room->view(asked.offset, asked.size);

    result<void> done;
    switch (asked.what) {
      case verb::fill: fill_pattern(bytes, asked.seed); break;
      case verb::check: done = check_pattern(bytes, asked.seed); break;
      case verb::take: done = co_await take(range, asked.seed); break;
      case verb::give: done = co_await peer.send(range); break;
      case verb::expose: co_return co_await expose(range, asked.offset % 8 == 0);
      case verb::revoke: done = co_await offered.revoke(); [[fallthrough]];
      case verb::destroy:
        offered = window();
        fill_pattern(bytes, asked.seed);
        break;
      case verb::read: done = co_await peer.read(range, asked.far); break;
      case verb::write: done = co_await peer.write(range, asked.far); break;
      default: done = failure(errc::unsupported, "the order is unknown (update rdmio there)");
    }
    if (!done) co_return failure(done.error());
    co_return std::string();
  }

  std::string describe(std::uint64_t offset) {
    if (offset == 0) description = as_json(inspect_host(owner, url, peer.transport().device));
    return offset < description.size() ? description.substr(offset, description_piece) : "";
  }

  task<result<void>> take(memory_view range, std::uint64_t seed) {
    const auto size = co_await peer.receive_into(range);
    if (!size) co_return failure(size.error());
    if (*size == range.size()) co_return check_pattern(range.bytes(), seed);
    co_return failure(errc::io_error, fmt::format("{} bytes arrived", *size));
  }

  task<result<std::string>> expose(memory_view range, bool aligned) {
    const rights allowed = rights::read_write | (aligned ? rights::atomic : rights::none);
    auto made = co_await peer.expose(range, allowed);
    if (!made) co_return failure(made.error());
    offered = std::move(*made);
    co_return std::string(as_text(offered.remote().encode()));
  }

  loop& owner;
  connection& peer;
  std::string_view url;
  result<test_memory> room;
  window offered = {};
  std::string description = {};
};

}  // namespace

task<> follow_orders(loop& owner, connection& peer, service_request request, std::string_view url) {
  const bool in_buffer = request.kind == service_kind::buffer_verify;
  order_follower follower{owner, peer, url, test_memory::make(peer, request.size, in_buffer)};
  order::encoded bytes{};
  while (const auto size = co_await peer.receive_into(std::span<std::byte>(bytes))) {
    const auto asked = order::decode(std::span(bytes).first(*size));
    if (!asked) break;
    const auto done = co_await follower.follow(*asked);
    const std::string answer = done ? '+' + *done : '-' + done.error().message();
    if (!co_await peer.send(answer)) break;
  }
}

}  // namespace rdmio::cli
