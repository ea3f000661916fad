// What `rdmio bench write --working-set` does, with `memcpy` in one process.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

/// With huge pages, as rdmio's buffers have.
char* filled(std::size_t size, int value) {
  void* const start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  ::madvise(start, size, MADV_HUGEPAGE);
  return static_cast<char*>(std::memset(start, value, size));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: bare_copy BLOCK_BYTES TOTAL_BYTES SECONDS");
  const std::size_t size = std::max(1UL, std::stoul(argv[1]));
  const std::size_t total = std::stoul(argv[2]) / size * size;
  const std::chrono::duration<double> length(std::stod(argv[3]));
  const char* const from = filled(total, 1);
  char* const to = filled(total, 2);
  std::vector<std::size_t> offsets;
  for (std::size_t offset = 0; offset < total; offset += size) offsets.push_back(offset);
  std::ranges::shuffle(offsets, std::minstd_rand(std::random_device()()));

  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  double blocks = 0;
  for (; elapsed < length; elapsed = std::chrono::steady_clock::now() - start) {
    for (const std::size_t offset : offsets) std::memcpy(to + offset, from + offset, size);
    blocks += static_cast<double>(offsets.size());
  }
  if (std::memcmp(to, from, total) != 0) throw std::runtime_error("the copy differs");
  std::cout << "{\"messages_per_s\":" << blocks / elapsed.count() << "}\n";
} catch (const std::exception& thrown) {
  std::cerr << "bare_copy: " << thrown.what() << '\n';
  return 1;
}
