// An owner refills its blocks the moment that their leases end, while the processes that read and
// write them are paused, killed and timed out at random.
//
//   lease_stress URL [LEASES [SEED]]

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <rdmio/engine.hpp>

#include <atomic>
#include <csignal>
#include <iostream>
#include <random>
#include <thread>

#include "engine/stamps.hpp"
#include "support/child_process.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;

constexpr std::size_t stress_regions = 2;
constexpr std::size_t stress_block_bytes = 8 << 10;
constexpr std::size_t longest_list = 48;
constexpr std::size_t workers = 3;
constexpr std::size_t worker_threads = 3;
constexpr std::size_t leases_at_once = 8;

/// In memory that all processes share, so that what a killed one has seen still counts.
struct tallies {
  std::atomic<std::uint64_t> reads, writes, timed_out, denied, wrong_reads, touched_late, other;
};

struct assignment {
  lease_token token;
  std::uint64_t stamp;
  std::uint32_t blocks;
  std::uint32_t reads;
};

tallies& map_tallies(int file) {
  void* const mapped =
      ::mmap(nullptr, sizeof(tallies), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) throw std::system_error(errno, std::system_category(), "mmap");
  return *static_cast<tallies*>(mapped);
}

/// Every `step`-th block from `first` on.
std::vector<std::int64_t> spaced(std::size_t first, std::size_t step, std::size_t count) {
  std::vector<std::int64_t> blocks;
  while (blocks.size() < count) blocks.push_back(std::int64_t(first + step * blocks.size()));
  return blocks;
}

void use_leases(const engine& own, const engine_peer& owner, tallies& seen, std::uint64_t seed) {
  std::mt19937_64 chance(seed);
  stamped_memory memory(stress_regions, 4 * longest_list, stress_block_bytes);
  const auto pool =
      own.register_pool({memory.regions.begin(), memory.regions.end()}, stress_block_bytes).wait();
  std::vector<std::int64_t> retired;
  for (std::size_t half = 0; const auto told = owner.receive().wait(); half ^= 1) {
    assignment job{};
    std::memcpy(&job, told->bytes().data(), sizeof job);
    const auto blocks = spaced(half * 2 * longest_list, 1 + chance() % 2, job.blocks);
    if (!job.reads) memory.stamp(blocks, job.stamp);
    const duration timeout = chance() % 8 == 0 ? microseconds(chance() % 300) : duration::max();
    const auto moved =
        (job.reads ? owner.read(*pool, blocks, job.token) : owner.write(*pool, blocks, job.token))
            .wait(timeout);
    if (moved && job.reads && !memory.has(blocks, job.stamp)) ++seen.wrong_reads;
    // A worker, too, reuses its blocks at once, and looks at them a transfer later.
    memory.stamp(blocks, 0);
    if (!memory.has(std::exchange(retired, blocks), 0)) ++seen.touched_late;
    ++(moved                                  ? (job.reads ? seen.reads : seen.writes)
       : moved.error() == errc::timed_out     ? seen.timed_out
       : moved.error() == errc::access_denied ? seen.denied
                                              : seen.other);
  }
}

int run_worker(const std::string& url, int file, std::uint64_t seed) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const engine own({.threads = 1});
  const engine_peer owner = own.connect(url, {.timeout = 60s}).wait().value();
  tallies& seen = map_tallies(file);
  std::array<std::jthread, worker_threads> threads;
  for (std::size_t i = 0; i < worker_threads; ++i)
    threads[i] = std::jthread([&, i] { use_leases(own, owner, seen, seed + i); });

  return 0;
}

class stress_owner {
 public:
  stress_owner(const std::string& url, std::uint64_t seed)
      : chance_(seed),
        listener_(engine_.listen(url).value()),
        address_(listener_.address() + url.substr(std::min(url.find('?'), url.size()))) {
    for (worker& each : workers_) start(each);
  }

  bool run(std::uint64_t leases) {
    for (std::size_t i = 0; i < leases_at_once; ++i) lend(i);
    for (std::uint64_t ended = 0; ended < leases;) {
      pollfd watched{queue_.fd(), POLLIN, 0};
      if (::poll(&watched, 1, 60'000) == 0) throw std::runtime_error("no lease ends");
      while (const auto tag = queue_.pop()) {
        const std::size_t index = *tag / 2;
        if (*tag % 2 == 0) {
          static_cast<void>(slots_[index].lease->revoke());
          continue;
        }
        take_back(slots_[index]);
        disturb(++ended);
        lend(index);
      }
    }
    return report(leases);
  }

 private:
  struct worker {
    std::optional<child_process> process;
    std::optional<engine_peer> peer;
    std::uint64_t paused_until = 0;
  };
  /// It lends the two halves of its blocks by turns, and checks each when it is due again.
  struct slot {
    std::optional<engine_lease> lease;
    assignment job{};
    std::size_t half = 0;
    std::vector<std::int64_t> lent, refilled;
  };

  static int make_file() {
    const int file = ::memfd_create("tallies", 0);
    if (::ftruncate(file, sizeof(tallies)) != 0) throw std::runtime_error("cannot share tallies");
    return file;
  }

  void start(worker& each) {
    each.process.emplace(std::vector<std::string>{
        "/proc/self/exe", "--worker", address_, std::to_string(file_), std::to_string(chance_())});
    each.peer = listener_.accept().wait(60s).value();
    each.paused_until = 0;
  }

  void lend(std::size_t index) {
    slot& own = slots_[index];
    own.half ^= 1;
    const std::size_t count = 1 + chance_() % (chance_() % 16 == 0 ? longest_list : 3);
    own.lent = spaced((2 * index + own.half) * 2 * longest_list, 1 + chance_() % 2, count);
    own.job = {{}, ++stamps_, std::uint32_t(count), std::uint32_t(chance_() % 2)};
    if (own.job.reads) memory_.stamp(own.lent, own.job.stamp);
    const worker& user = workers_[chance_() % workers];
    // Short ones end in the middle of their transfers.
    const bool is_short = chance_() % 4 == 0 || user.paused_until > 0;
    const microseconds ttl(1 + chance_() % (is_short ? 500 : patience_.count()));
    own.lease = pool_.lease(own.lent, own.job.reads ? rights::read : rights::write, ttl).value();
    own.job.token = own.lease->token();
    static_cast<void>(user.peer->send(std::as_bytes(std::span(&own.job, 1))));
    // The first of these is met before the second, and leads to a `revoke`.
    queue_.watch(own.lease->finished(), 2 * index);
    queue_.watch(own.lease->ended(), 2 * index + 1);
    // Or the owner changes its mind about another.
    if (const slot& other = slots_[chance_() % leases_at_once]; other.lease && chance_() % 8 == 0)
      static_cast<void>(other.lease->revoke());
  }

  void take_back(slot& own) {
    const bool was_used = own.lease->finished().wait().has_value();
    // A slow host needs longer leases, for any transfer to get through.
    patience_ = std::clamp<microseconds>(patience_ * (was_used ? 99 : 101) / 100, 2ms, 2s);
    if (was_used && !memory_.has(own.lent, own.job.stamp)) ++wrong_writes_;
    memory_.stamp(own.lent, 1);
    if (!memory_.has(std::exchange(own.refilled, own.lent), 1)) ++changed_;
  }

  void disturb(std::uint64_t now) {
    worker& victim = workers_[chance_() % workers];
    // Chance alone would spare a short run.
    if (chance_() % 2000 == 0 || now == 500) {
      ++kills_;
      start(victim);
    } else if (victim.paused_until == 0 && chance_() % 200 == 0) {
      ++pauses_;
      victim.process->pause();
      victim.paused_until = now + chance_() % 50;
    } else if (victim.paused_until > 0 && victim.paused_until <= now) {
      victim.process->resume();
      victim.paused_until = 0;
    }
  }

  bool report(std::uint64_t leases) const {
    const auto counters = engine_.counters().value();
    std::cout << leases << " leases (" << counters.at("leases_expired") << " expired), " << pauses_
              << " pauses, " << kills_ << " kills\n"
              << seen_.reads << " reads and " << seen_.writes << " writes succeeded, "
              << seen_.timed_out << " timed out, " << seen_.denied << " were denied, "
              << seen_.other << " failed otherwise\n"
              << seen_.wrong_reads << " wrong reads, " << wrong_writes_ << " wrong writes, "
              << changed_ + seen_.touched_late << " reused blocks changed\n";
    const bool has_tried_all =
        std::min({seen_.reads.load(), seen_.writes.load(), seen_.timed_out.load(),
                  seen_.denied.load(), pauses_, kills_}) > 0;
    return has_tried_all &&
           seen_.wrong_reads + wrong_writes_ + changed_ + seen_.touched_late + seen_.other == 0;
  }

  std::mt19937_64 chance_;
  const int file_ = make_file();
  tallies& seen_ = map_tallies(file_);
  stamped_memory memory_{stress_regions, leases_at_once * 4 * longest_list, stress_block_bytes};
  engine engine_;
  engine_pool pool_ =
      engine_.register_pool({memory_.regions.begin(), memory_.regions.end()}, stress_block_bytes)
          .wait()
          .value();
  engine_listener listener_;
  std::string address_;
  engine_queue queue_;
  std::array<worker, workers> workers_;
  std::array<slot, leases_at_once> slots_;
  microseconds patience_ = 2ms;
  std::uint64_t stamps_ = 1;
  std::uint64_t pauses_ = 0, kills_ = 0, wrong_writes_ = 0, changed_ = 0;
};

}  // namespace
}  // namespace rdmio::test

int main(int count, char** words) try {
  using namespace rdmio::test;
  const std::vector<std::string> given(words + 1, words + count);
  if (given.size() == 4 && given[0] == "--worker")
    return run_worker(given[1], std::stoi(given[2]), std::stoull(given[3]));
  if (given.empty() || given.size() > 3)
    throw std::invalid_argument("usage: lease_stress URL [LEASES [SEED]]");
  stress_owner owner(given[0], given.size() > 2 ? std::stoull(given[2]) : 1);
  return owner.run(given.size() > 1 ? std::stoull(given[1]) : 100'000) ? 0 : 1;
} catch (const std::exception& thrown) {
  std::cerr << "lease_stress: " << thrown.what() << '\n';
  return 1;
}
