// A key-value store whose clients read its table with one-sided reads, so a look-up costs the
// server nothing on RDMA. Changes go to the server as messages.
//   key_value rdma://192.0.2.7:0      (an address of this host)

#include <rdmio/rdmio.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <optional>

// `value()` throws on failure, and `loop.run` passes that on.

constexpr std::size_t slot_count = 1024;
/// A key lies in one of this many slots in a row, which one read fetches together.
constexpr std::size_t neighbourhood = 4;

std::uint64_t hash(std::string_view text, std::uint64_t state = 0xcbf29ce484222325) {
  for (const unsigned char letter : text) state = (state ^ letter) * 0x100000001b3;
  return state;
}

struct slot {
  static slot holding(std::string_view key, std::string_view value) {
    slot made;
    if (key.empty() || key.size() >= made.key.size() || value.size() >= made.value.size())
      throw std::length_error("a key takes 1 to 23 bytes, and a value up to 95");
    key.copy(made.key.data(), key.size());
    value.copy(made.value.data(), value.size());
    made.checksum = made.expected_checksum();
    return made;
  }

  std::string_view name() const { return {key.data(), strnlen(key.data(), key.size())}; }
  std::uint64_t expected_checksum() const {
    return hash({value.data(), value.size()}, hash({key.data(), key.size()}));
  }
  /// A read can overlap a change, and then brings a part of each state.
  bool torn() const { return !name().empty() && checksum != expected_checksum(); }

  std::array<char, 24> key{};
  std::array<char, 96> value{};
  std::uint64_t checksum = 0;
};

std::size_t home_of(std::string_view key) { return hash(key) % (slot_count - neighbourhood + 1); }

bool store(std::span<slot> table, const slot& entry) {
  const auto near = table.subspan(home_of(entry.name()), neighbourhood);
  const auto place = std::ranges::find_if(
      near, [&](const slot& held) { return held.name().empty() || held.name() == entry.name(); });
  if (place != near.end()) *place = entry;
  return place != near.end();
}

rdmio::task<> serve(rdmio::loop& loop, rdmio::connection peer, std::span<slot> table) {
  const rdmio::memory pinned = loop.pin(table).value();
  rdmio::window offered = (co_await peer.expose(pinned, rdmio::rights::read)).value();
  (co_await peer.send(offered.remote().encode())).value();
  slot entry;
  while (const auto size =
             co_await peer.receive_into(std::as_writable_bytes(std::span(&entry, 1)))) {
    const bool stored = *size == sizeof entry && !entry.torn() && store(table, entry);
    if (!co_await peer.send(stored ? "stored" : "refused")) break;
  }
  (void)co_await offered.revoke();
  (void)co_await peer.close();
}

class client {
 public:
  client(rdmio::connection peer, rdmio::remote_window table, rdmio::buffer scratch)
      : peer_(std::move(peer)), table_(table), scratch_(std::move(scratch)) {}

  rdmio::task<bool> put(std::string_view key, std::string_view value) {
    const slot entry = slot::holding(key, value);
    (co_await peer_.send(std::as_bytes(std::span(&entry, 1)))).value();
    const rdmio::message answer = (co_await peer_.receive()).value();
    co_return answer.text() == "stored";
  }

  rdmio::task<std::optional<std::string>> get(std::string_view key) {
    std::array<slot, neighbourhood> near;
    do {
      (co_await peer_.read(scratch_, table_, home_of(key) * sizeof(slot))).value();
      std::memcpy(near.data(), scratch_.data(), sizeof near);
    } while (std::ranges::any_of(near, &slot::torn));
    for (const slot& held : near) {
      if (held.name() == key) co_return std::string(held.value.data());
    }
    co_return std::nullopt;
  }

  rdmio::connection& peer() { return peer_; }

 private:
  rdmio::connection peer_;
  rdmio::remote_window table_;
  rdmio::buffer scratch_;
};

rdmio::task<> use(rdmio::loop& loop, std::string url) {
  rdmio::connection peer = (co_await rdmio::connect(loop, url)).value();
  const rdmio::message offer = (co_await peer.receive()).value();
  client table(std::move(peer), rdmio::remote_window::decode(offer.bytes()).value(),
               loop.allocate(neighbourhood * sizeof(slot)).value());

  const bool stored = co_await table.put("colour", "green");
  if (!stored) throw std::runtime_error("the table has no room for that key");
  const auto colour = co_await table.get("colour");
  const auto shape = co_await table.get("shape");
  std::cout << "colour: " << colour.value_or("(none)") << ", shape: " << shape.value_or("(none)")
            << ", by " << table.peer().stats().reads << " reads\n";
  (co_await table.peer().close()).value();
}

int main(int argc, char** argv) try {
  std::vector<slot> table(slot_count);
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:0").value();
  loop.spawn(use(loop, listener.address()));
  loop.spawn(serve(loop, loop.run(listener.accept()).value(), table));
  loop.run();  // until both tasks have finished
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
