// The floor for latency over shared memory: two processes bounce 64 bytes through a pair of rings,
// with no checks, no loop and no way to sleep. It times them as `rdmio bench latency` does.
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

namespace {

using clock_type = std::chrono::steady_clock;
using message = std::array<std::byte, 64>;

/// The reader watches the line that brings it the start of the data.
struct alignas(128) slot {
  std::atomic<std::uint64_t> number;
  message bytes;
};

class ring {
 public:
  void put(std::uint64_t number, const message& bytes) {
    slot& next = slots_[number % slots_.size()];
    next.bytes = bytes;
    next.number.store(number, std::memory_order_release);
  }

  void take(std::uint64_t number, message& bytes) const {
    const slot& next = slots_[number % slots_.size()];
    while (next.number.load(std::memory_order_acquire) != number) {
    }
    bytes = next.bytes;
  }

 private:
  std::array<slot, 4096> slots_;
};

struct rings {
  ring out;
  ring back;
};

void require(bool done, const std::string& what) {
  if (!done) throw std::system_error(errno, std::generic_category(), "cannot " + what);
}

void run_on(unsigned long cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  require(::sched_setaffinity(0, sizeof only, &only) == 0, "use processor " + std::to_string(cpu));
}

[[noreturn]] void echo(rings& shared) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  message bytes{};
  for (std::uint64_t number = 1;; ++number) {
    shared.out.take(number, bytes);
    shared.back.put(number, bytes);
  }
}

/// Returns how many round trips took each number of nanoseconds. The last entry has all longer
/// ones.
std::vector<std::uint64_t> bounce(rings& shared, std::chrono::duration<double> length) {
  std::vector<std::uint64_t> counts(100'000);
  message bytes{};
  const auto start = clock_type::now();
  const auto warm = start + length / 10;
  const auto end = warm + length;
  auto previous = start;
  for (std::uint64_t number = 1; previous < end; ++number) {
    shared.out.put(number, bytes);
    const auto now = clock_type::now();
    if (now > warm) ++counts[std::min<std::size_t>((now - previous).count(), counts.size() - 1)];
    previous = now;
    shared.back.take(number, bytes);
  }
  return counts;
}

double half_of_quantile(const std::vector<std::uint64_t>& counts, double share) {
  double left = 0;
  for (const std::uint64_t count : counts) left += share * static_cast<double>(count);
  std::size_t time = 0;
  while (time + 1 < counts.size() && (left -= static_cast<double>(counts[time])) > 0) ++time;
  return static_cast<double>(time) / 2;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "Usage: bare_ring SERVER_CPU CLIENT_CPU SECONDS\n";
    return 2;
  }
  void* const memory =
      ::mmap(nullptr, sizeof(rings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "map the rings");
  rings& shared = *new (memory) rings;

  run_on(std::stoul(argv[1]));
  const pid_t server = ::fork();
  require(server >= 0, "start the server");
  if (server == 0) echo(shared);
  run_on(std::stoul(argv[2]));
  const auto counts = bounce(shared, std::chrono::duration<double>(std::stod(argv[3])));
  ::kill(server, SIGKILL);
  ::waitpid(server, nullptr, 0);
  std::cout << R"({"p50_ns":)" << half_of_quantile(counts, 0.5) << R"(,"p99_ns":)"
            << half_of_quantile(counts, 0.99) << "}\n";
} catch (const std::exception& thrown) {
  std::cerr << "bare_ring: " << thrown.what() << '\n';
  return 1;
}
