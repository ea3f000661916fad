// A model cache's transfer: 64 regions of 16 KiB blocks, in random order at both ends, once, over a
// new connection. It prints GiB/s.
//
//   engine_transfer URL [BLOCKS] [--gpu N]
//   engine_transfer memcpy [BLOCKS]
//
// With --gpu, both caches lie on that GPU. It then also prints the same transfer on the host's
// memory, a pinned cudaMemcpy of as many bytes, and the ratio to the lesser of those two.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmio/engine.hpp>

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <random>
#include <thread>

#include "memory/gpu/gpu.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t regions = 64;
constexpr std::size_t block_bytes = 16 << 10;

template <class Work>
double speed_of(std::size_t bytes, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  return double(bytes) / (1 << 30) / took.count();
}

/// A copy of some of the host's bytes on a GPU.
class gpu_mirror {
 public:
  gpu_mirror(int number, std::span<std::byte> host)
      : gpu_(*rdmio::detail::gpu::open(number).value()),
        host_(host),
        pages_(gpu_.allocate(host.size()).value()),
        stream_(gpu_.open_stream().value()) {
    gpu_.lock_pages(host_).value();
    upload();
  }
  gpu_mirror(const gpu_mirror&) = delete;
  ~gpu_mirror() { gpu_.unlock_pages(host_); }

  std::span<std::byte> bytes() const { return pages_->bytes.first(host_.size()); }
  void upload() const { copy({bytes().data(), host_.data(), host_.size()}); }
  void download() const { copy({host_.data(), bytes().data(), host_.size()}); }

 private:
  void copy(const rdmio::detail::gpu_copy& all) const {
    const auto end = stream_->start({&all, 1}).value();
    while (!end->has_passed().value()) std::this_thread::yield();
  }

  rdmio::detail::gpu& gpu_;
  std::span<std::byte> host_;
  std::unique_ptr<rdmio::detail::gpu_pages> pages_;
  std::unique_ptr<rdmio::detail::copy_stream> stream_;
};

/// Its pages are present, and huge where they can be, as NumPy's are.
class cache {
 public:
  cache(std::size_t blocks, unsigned seed, std::optional<int> gpu = {}) : order(blocks) {
    std::ranges::copy(std::views::iota(0, int(blocks)), order.begin());
    std::ranges::shuffle(order, std::mt19937(seed));
    const std::size_t size = regions * blocks * block_bytes;
    void* const mapped =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    ::madvise(mapped, size, MADV_HUGEPAGE);
    bytes_ = {static_cast<char*>(mapped), size};
    for (std::size_t i = 0; i < pieces(); ++i) std::memset(piece(i), mark(i, seed), block_bytes);
    if (gpu) mirror.emplace(*gpu, std::as_writable_bytes(bytes_));
  }
  cache(const cache&) = delete;
  ~cache() {
    mirror.reset();
    ::munmap(bytes_.data(), bytes_.size());
  }

  std::size_t size() const { return bytes_.size(); }
  std::size_t pieces() const { return regions * order.size(); }
  char* piece(std::size_t i) const {
    return &bytes_[(i - i % order.size() + order[i % order.size()]) * block_bytes];
  }
  bool is_filled_as(unsigned seed) const {
    if (mirror) mirror->download();
    for (std::size_t i = 0; i < pieces(); ++i) {
      if (*piece(i) != mark(i, seed) || std::memcmp(piece(i), piece(i) + 1, block_bytes - 1) != 0)
        return false;
    }
    return true;
  }

  rdmio::engine_pool register_with(const rdmio::engine& engine) const {
    std::vector<rdmio::pool_region> all;
    const auto whole = mirror ? mirror->bytes() : std::as_writable_bytes(bytes_);
    const std::size_t size = whole.size() / regions;
    while (all.size() < regions) all.emplace_back(whole.subspan(all.size() * size, size));
    return engine.register_pool(all, block_bytes).wait().value();
  }

  std::vector<std::int64_t> order;
  std::optional<gpu_mirror> mirror;

 private:
  static char mark(std::size_t i, unsigned seed) { return static_cast<char>(i % 251 + seed); }

  std::span<char> bytes_;
};

template <class Transfer>
double measure(const cache& filled, Transfer transfer) {
  const double speed = speed_of(filled.size(), transfer);
  if (!filled.is_filled_as(1)) throw std::runtime_error("the bytes are wrong");
  return speed;
}

double copy(std::size_t blocks) {
  const cache from(blocks, 1);
  const cache to(blocks, 2);
  return measure(to, [&] {
    for (std::size_t i = 0; i < to.pieces(); ++i)
      std::memcpy(to.piece(i), from.piece(i), block_bytes);
  });
}

/// It connects first, so that the reader learns at once if it fails.
void lend(const std::string& address, std::size_t blocks, std::optional<int> gpu) {
  const rdmio::engine engine;
  const auto reader = engine.connect(address).wait().value();
  const cache from(blocks, 1, gpu);
  const auto pool = from.register_with(engine);
  const auto lease = pool.lease(from.order, rdmio::rights::read, 1h).value();
  reader.send(lease.token()).wait().value();
  static_cast<void>(reader.receive().wait());
}

/// This process must not have used CUDA yet, or its child could not.
double pull(const std::string& url, std::size_t blocks, std::optional<int> gpu = {}) {
  const rdmio::engine engine;
  const auto listener = engine.listen(url).value();
  const pid_t owner = ::fork();
  if (owner == 0) {
    lend(listener.address() + url.substr(std::min(url.find('?'), url.size())), blocks, gpu);
    ::_exit(0);
  }
  const cache to(blocks, 2, gpu);
  const auto pool = to.register_with(engine);
  const auto peer = listener.accept().wait(5min).value();
  const auto token = peer.receive().wait().value();
  const double speed =
      measure(to, [&] { peer.read(pool, to.order, token.bytes()).wait().value(); });
  if (gpu) {
    const auto counted = engine.counters().value();
    for (const std::string way : {"direct", "staged", "shared"})
      std::cout << way << " bytes: " << counted.at("gpu_" + way + "_bytes") << '\n';
  }
  engine.close();
  ::waitpid(owner, nullptr, 0);
  return speed;
}

/// The slower direction's, since a staged transfer takes both.
double pinned_copy(std::size_t blocks, int gpu) {
  const cache both(blocks, 1, gpu);
  const gpu_mirror& mirror = both.mirror.value();
  return std::min(speed_of(both.size(), [&] { mirror.download(); }),
                  speed_of(both.size(), [&] { mirror.upload(); }));
}

void compare(const std::string& url, std::size_t blocks, int gpu) {
  const double on_host = pull(url, blocks);
  const double on_gpu = pull(url, blocks, gpu);
  const double pinned = pinned_copy(blocks, gpu);
  std::cout << std::fixed << std::setprecision(2) << "GPU memory: " << on_gpu << " GiB/s\n"
            << "host memory: " << on_host << " GiB/s\n"
            << "pinned cudaMemcpy: " << pinned << " GiB/s\n"
            << "ratio: " << on_gpu / std::min(on_host, pinned) << " (target 0.9)\n";
}

}  // namespace

int main(int count, char** given) try {
  std::vector<std::string> words(given + 1, given + count);
  std::optional<int> gpu;
  if (const auto at = std::ranges::find(words, "--gpu"); words.end() - at >= 2) {
    gpu = std::stoi(at[1]);
    words.erase(at, at + 2);
  }
  if (words.empty() || words.size() > 2 || words.back() == "--gpu" || (gpu && words[0] == "memcpy"))
    throw std::invalid_argument("usage: URL [BLOCKS] [--gpu N], or memcpy [BLOCKS]");
  const std::size_t blocks = words.size() > 1 ? std::stoul(words[1]) : 1024;
  if (gpu) {
    compare(words[0], blocks, *gpu);
  } else {
    std::cout << (words[0] == "memcpy" ? copy(blocks) : pull(words[0], blocks)) << '\n';
  }
} catch (const std::exception& thrown) {
  std::cerr << "engine_transfer: " << thrown.what() << '\n';
  return 1;
}
