// Plays seeds of the random workload in child processes, so that a crash or an endless loop is
// reported with its seed too.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <string_view>
#include <vector>

#include "campaign/rail_workload.hpp"
#include "campaign/services.hpp"
#include "campaign/workload.hpp"
#include "gpu/fake_supply.hpp"

namespace {

constexpr std::uint64_t most_jobs = 256;
constexpr unsigned most_failures = 10;
constexpr unsigned seconds_for_a_seed = 120;

constexpr const char* usage =
    "Usage: soak COUNT [--first SEED] [--jobs N]   play COUNT seeds, from 1 unless told\n"
    "       soak --replay SEED                     play one seed and print every step\n"
    "With --rails, either plays the workload for rails, and with --gpu the same on GPU memory.\n";

/// The option that chooses it, if any.
using workload = std::string_view;
constexpr std::array<workload, 2> workloads{"--rails", "--gpu"};

struct request {
  std::uint64_t count = 0;
  std::uint64_t first = 1;
  std::uint64_t jobs = 1;
  std::uint64_t replay = 0;
  workload played;
};

/// In memory that the children share.
struct progress {
  workload played;
  std::atomic<std::uint64_t> next;
  std::atomic<std::uint64_t> passed;
  std::atomic<unsigned> failures;
  /// The seed that each child is playing, or 0.
  std::array<std::atomic<std::uint64_t>, most_jobs> playing;
};

std::optional<request> parse(const std::vector<std::string_view>& words) {
  request asked;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (std::ranges::find(workloads, *word) != workloads.end()) {
      asked.played = *word;
      continue;
    }
    std::uint64_t* const target = *word == "--first"    ? &asked.first
                                  : *word == "--jobs"   ? &asked.jobs
                                  : *word == "--replay" ? &asked.replay
                                                        : &asked.count;
    if (target != &asked.count && ++word == words.end()) return {};
    const char* const end = std::to_address(word->end());
    const auto [stop, problem] = std::from_chars(std::to_address(word->begin()), end, *target);
    if (problem != std::errc() || stop != end || *target == 0) return {};
  }
  if ((asked.count == 0) == (asked.replay == 0) || asked.jobs > most_jobs) return {};
  return asked;
}

void report(progress& shared, std::uint64_t seed, const std::string& problem) {
  ++shared.failures;
  std::cout << "seed " << seed << ": " << problem << "\n  replay: scripts/soak --replay " << seed
            << ' ' << shared.played << '\n'
            << std::flush;
}

/// Every fourth seed has RPC services besides.
std::optional<std::string> run_seed(std::uint64_t seed, bool tracing, workload played) {
  if (!played.empty()) {
    return rdmio::campaign::run_rails(seed, tracing,
                                      played == "--gpu" ? rdmio::test::fake_supply::make : nullptr);
  }
  auto problem = rdmio::campaign::run_workload(seed, tracing);
  return problem || seed % 4 != 0 ? problem : rdmio::campaign::run_services(seed / 4, tracing);
}

auto open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

int play(progress& shared, std::size_t job, std::uint64_t end) {
  const auto descriptors = open_descriptors();
  for (std::uint64_t seed = 0; shared.failures < most_failures && (seed = shared.next++) < end;) {
    shared.playing[job] = seed;
    ::alarm(seconds_for_a_seed);
    if (const auto problem = run_seed(seed, false, shared.played)) {
      report(shared, seed, *problem);
    } else {
      ++shared.passed;
    }
  }
  shared.playing[job] = 0;
  if (open_descriptors() == descriptors) return 0;
  std::puts("file descriptors have leaked");
  return 1;
}

int replay(std::uint64_t seed, workload played) {
  const auto problem = run_seed(seed, true, played);
  std::cout << "seed " << seed << ": " << problem.value_or("passed") << '\n';
  return problem ? 1 : 0;
}

int soak(const request& asked) {
  void* const memory =
      ::mmap(nullptr, sizeof(progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return std::perror("soak: mmap"), 1;
  progress& shared = *new (memory) progress{asked.played, asked.first, 0, 0, {}};

  std::vector<pid_t> children;
  while (children.size() < asked.jobs) {
    const pid_t child = ::fork();
    if (child == 0) return play(shared, children.size(), asked.first + asked.count);
    if (child < 0) break;
    children.push_back(child);
  }
  bool clean = true;
  for (std::size_t job = 0; job < children.size(); ++job) {
    int status = 0;
    if (::waitpid(children[job], &status, 0) > 0 && status == 0) continue;
    clean = false;
    if (const std::uint64_t seed = shared.playing[job])
      report(shared, seed, WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status)) : "crashed");
  }
  std::cout << shared.passed << " of " << asked.count << " seeds passed\n";
  return clean && shared.passed == asked.count ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
  const auto asked = parse({words + 1, words + count});
  if (!asked) return std::fputs(usage, stderr), 2;
  // Giving the heap back after each seed, and faulting it in again, would take most of the time.
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  ::mallopt(M_MMAP_THRESHOLD, 16 << 20);
  return asked->replay != 0 ? replay(asked->replay, asked->played) : soak(*asked);
}
