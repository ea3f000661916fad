#include "harness.hpp"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>
#include <thread>

namespace peers {
namespace {

using seconds = std::chrono::duration<double>;

/// Longer than rdmio's in a short run, since gRPC's threads and windows grow with use.
constexpr seconds warm_up{0.1};

double rate_of(const workload& work, seconds length, rdmio::cli::histogram& round_trips) {
  std::atomic<bool> over = false;
  const std::jthread alarm([&] {
    std::this_thread::sleep_for(length);
    over = true;
  });
  const auto start = std::chrono::steady_clock::now();
  const auto count = static_cast<double>(work(over, round_trips));
  return count / seconds(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::byte> varied_bytes(std::size_t size) {
  std::vector<std::byte> made(size);
  std::ranges::generate(
      made, [next = std::minstd_rand()]() mutable { return static_cast<std::byte>(next()); });
  return made;
}

}  // namespace

void announce() { std::cout << "listening\n" << std::flush; }

void require(bool holds, const char* complaint) {
  if (holds) return;
  std::cerr << complaint << '\n';
  std::_Exit(1);
}

void verify_echo(const settings& given, bytes echo) {
  require(echo.size() == given.payload.size() &&
              std::memcmp(echo.data(), given.payload.data(), echo.size()) == 0,
          "the bytes differ from those that were sent");
}

void measure(const settings& given, const workload& work) {
  rdmio::cli::histogram ignored;
  rdmio::cli::histogram round_trips;
  rate_of(work, warm_up, ignored);
  const double rate = rate_of(work, seconds(given.seconds), round_trips);
  std::cout << R"({"messages_per_s":)" << rate;
  if (!round_trips.empty()) {
    std::cout << R"(,"p50_ns":)" << round_trips.quantile(0.5) / 2 << R"(,"p99_ns":)"
              << round_trips.quantile(0.99) / 2;
  }
  std::cout << "}\n";
}

}  // namespace peers

int main(int argc, char** argv) try {
  using namespace peers;
  const std::vector<std::string> words(argv, argv + argc);
  if (argc != 8 || (words[1] != "serve" && words[1] != "run")) {
    std::cerr << "Usage: " << words[0] << " serve|run ADDRESS SIZE SECONDS TEST STYLE IN_FLIGHT\n";
    return 2;
  }
  const settings given{.test = words[5],
                       .address = words[2],
                       .style = words[6],
                       .payload = varied_bytes(std::stoul(words[3])),
                       .in_flight = std::stoul(words[7]),
                       .seconds = std::stod(words[4])};
  require(std::ranges::count(tests, given.test) == 1, "this peer has no such test");
  require(std::ranges::count(styles, given.style) == 1, "this peer has no such style");
  require(given.payload.size() > 1 && given.in_flight > 0, "SIZE or IN_FLIGHT is too small");

  // Or glibc would give large messages back to the kernel, and fault their pages in again.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  ::mallopt(M_TOP_PAD, 64 << 20);
  (words[1] == "serve" ? serve : run)(given);
} catch (const std::exception& thrown) {
  std::cerr << argv[0] << ": " << thrown.what() << '\n';
  return 1;
}
