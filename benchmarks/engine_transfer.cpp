// A model cache's transfer: 64 regions of 16 KiB blocks, in random order at both ends, once, over a
// new connection. It prints GiB/s.
//
//   engine_transfer URL|memcpy [BLOCKS]

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmio/engine.hpp>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <random>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t regions = 64;
constexpr std::size_t block_bytes = 16 << 10;

/// Its pages are present, and huge where they can be, as NumPy's are.
class cache {
 public:
  cache(std::size_t blocks, unsigned seed) : order(blocks) {
    std::ranges::copy(std::views::iota(0, int(blocks)), order.begin());
    std::ranges::shuffle(order, std::mt19937(seed));
    const std::size_t size = regions * blocks * block_bytes;
    void* const mapped =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    ::madvise(mapped, size, MADV_HUGEPAGE);
    bytes_ = {static_cast<char*>(mapped), size};
    for (std::size_t i = 0; i < pieces(); ++i) std::memset(piece(i), mark(i, seed), block_bytes);
  }

  std::size_t pieces() const { return regions * order.size(); }
  char* piece(std::size_t i) const {
    return &bytes_[(i - i % order.size() + order[i % order.size()]) * block_bytes];
  }
  bool is_filled_as(unsigned seed) const {
    for (std::size_t i = 0; i < pieces(); ++i) {
      if (*piece(i) != mark(i, seed) || std::memcmp(piece(i), piece(i) + 1, block_bytes - 1) != 0)
        return false;
    }
    return true;
  }

  rdmio::engine_pool register_with(const rdmio::engine& engine) const {
    std::vector<rdmio::pool_region> all;
    const std::size_t size = bytes_.size() / regions;
    while (all.size() < regions) all.emplace_back(bytes_.subspan(all.size() * size, size));
    return engine.register_pool(all, block_bytes).wait().value();
  }

  std::vector<std::int64_t> order;

 private:
  static char mark(std::size_t i, unsigned seed) { return static_cast<char>(i % 251 + seed); }

  std::span<char> bytes_;
};

template <class Transfer>
void report(const cache& filled, Transfer transfer) {
  const auto start = std::chrono::steady_clock::now();
  transfer();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  if (!filled.is_filled_as(1)) throw std::runtime_error("the bytes are wrong");
  std::cout << double(filled.pieces() * block_bytes) / (1 << 30) / took.count() << '\n';
}

void copy(std::size_t blocks) {
  const cache from(blocks, 1);
  const cache to(blocks, 2);
  report(to, [&] {
    for (std::size_t i = 0; i < to.pieces(); ++i)
      std::memcpy(to.piece(i), from.piece(i), block_bytes);
  });
}

void lend(const std::string& address, std::size_t blocks) {
  const cache from(blocks, 1);
  const rdmio::engine engine;
  const auto pool = from.register_with(engine);
  const auto lease = pool.lease(from.order, rdmio::rights::read, 1h).value();
  const auto reader = engine.connect(address).wait().value();
  reader.send(lease.token()).wait().value();
  static_cast<void>(reader.receive().wait());
}

void pull(const std::string& url, std::size_t blocks) {
  const rdmio::engine engine;
  const auto listener = engine.listen(url).value();
  const pid_t owner = ::fork();
  if (owner == 0) {
    lend(listener.address() + url.substr(std::min(url.find('?'), url.size())), blocks);
    ::_exit(0);
  }
  const cache to(blocks, 2);
  const auto pool = to.register_with(engine);
  const auto peer = listener.accept().wait(5min).value();
  const auto token = peer.receive().wait().value();
  report(to, [&] { peer.read(pool, to.order, token.bytes()).wait().value(); });
  engine.close();
  ::waitpid(owner, nullptr, 0);
}

}  // namespace

int main(int count, char** words) try {
  if (count < 2 || count > 3) throw std::invalid_argument("usage: URL|memcpy [BLOCKS]");
  const std::size_t blocks = count > 2 ? std::stoul(words[2]) : 1024;
  words[1] == std::string_view("memcpy") ? copy(blocks) : pull(words[1], blocks);
} catch (const std::exception& thrown) {
  std::cerr << "engine_transfer: " << thrown.what() << '\n';
  return 1;
}
