// A model's figure, not a card's: the share of a simulated 400 Gb/s, at a round trip of 5 µs, that
// one connection with default options reaches with four operations in flight. With --rails, the
// same of eight such cards at each end.

#include <sys/resource.h>

#include <rdmio/rdmio.hpp>
#include <rdmio/sim.hpp>

#include <array>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

using namespace rdmio;

constexpr std::uint32_t gigabits = 400;
constexpr std::size_t in_flight = 4;

enum class work { receive, receive_into, read, write };
constexpr std::array work_names{"receive", "receive_into", "read", "write"};

struct card {
  const char* name;
  sim::profile (*profile)();
  /// Exposed memory never has relaxed ordering, so writes have no target on such a host.
  bool needs_relaxed_ordering = false;
};

constexpr auto cards = std::to_array<card>({{"connectx", sim::profile::connectx},
                                            {"connectx_vf", sim::profile::connectx_vf},
                                            {"broadcom", sim::profile::broadcom},
                                            {"e810_roce", sim::profile::e810_roce},
                                            {"e810_iwarp", sim::profile::e810_iwarp},
                                            {"mana", sim::profile::mana},
                                            {"connectx_amd", sim::profile::connectx, true}});

sim::profile timed(const card& chosen) {
  sim::profile kind = chosen.profile();
  kind.gigabits_per_second = gigabits;
  kind.timing = sim::timing{.needs_relaxed_ordering = chosen.needs_relaxed_ordering};
  return kind;
}

/// The server has the even ones.
sim::fabric_options pairs_of(const card& chosen, std::size_t pairs) {
  sim::fabric_options all{.devices = {}};
  for (std::size_t i = 0; i < 2 * pairs; ++i)
    all.devices.push_back(
        {"sim" + std::to_string(i), "192.0.2." + std::to_string(i + 1), timed(chosen)});
  return all;
}

std::string query_for(std::size_t first, std::size_t pairs) {
  std::string query = "?device=";
  for (std::size_t i = 0; i < pairs; ++i) query += "sim" + std::to_string(first + 2 * i) + ',';
  return pairs > 1 ? query : "";
}

/// Both ends on one loop, so that their processor time adds up.
class run {
 public:
  run(const card& kind, std::size_t size, std::size_t rails)
      : fabric_(pairs_of(kind, rails)), size_(size), rails_(rails) {
    // The host does not have the simulated cards' addresses, which only verbs:// does without.
    listener door = listen(loop_, (rails > 1 ? "verbs://127.0.0.1:0" : "rdma://192.0.2.1:0") +
                                      query_for(0, rails))
                        .value();
    client_ = loop_.run(connect(loop_, door.address() + query_for(1, rails))).value();
    server_ = loop_.run(door.accept()).value();
    there_ = loop_.allocate_for_overwrite(in_flight * size).value();
    here_ = loop_.allocate_for_overwrite(in_flight * size).value();
  }

  double share_of_line_rate(work what) {
    if (what >= work::read) {
      window_ = loop_.run(server_.expose(there_, rights::read_write)).value();
      loop_.run(server_.send(window_.remote().encode())).value();
      remote_ = remote_window::decode(loop_.run(client_.receive()).value().bytes()).value();
    }
    const std::size_t measured =
        std::max<std::size_t>(2, (std::size_t{32} << 20) * (rails_ > 1 ? 16 : 1) / size_);
    // The first rounds register memory, and may open queue pairs.
    const std::size_t warm_up = measured * (rails_ > 1 ? 2 : 1);
    rounds_ = warm_up + measured + 1;
    std::vector<task<void>> all;
    all.reserve(2 * in_flight);
    for (std::size_t lane = 0; lane < in_flight; ++lane) all.push_back(issue(what, lane));
    if (what == work::receive) all.push_back(receive());
    for (std::size_t lane = 0; what == work::receive_into && lane < in_flight; ++lane)
      all.push_back(receive_into(lane));
    loop_.run(when_all(std::move(all)));
    const duration took =
        done_at_[(warm_up + measured) * in_flight] - done_at_[warm_up * in_flight];
    return static_cast<double>(measured * in_flight * size_ * 8) /
           static_cast<double>(took.count() * gigabits * rails_);
  }

 private:
  task<void> issue(work what, std::size_t lane) {
    const memory_view own = here_.view(lane * size_, size_);
    for (std::size_t round = 0; round < rounds_; ++round) {
      if (what == work::read) {
        (co_await client_.read(own, remote_, lane * size_)).value();
      } else if (what == work::write) {
        (co_await client_.write(own, remote_, lane * size_)).value();
      } else {
        (co_await client_.send(own)).value();
      }
      done_at_.push_back(fabric_.elapsed());
    }
  }

  /// One at a time, as the simplest program would.
  task<void> receive() {
    for (std::size_t left = rounds_ * in_flight; left > 0; --left)
      (co_await server_.receive()).value();
  }

  task<void> receive_into(std::size_t lane) {
    for (std::size_t round = 0; round < rounds_; ++round)
      (co_await server_.receive_into(there_.view(lane * size_, size_))).value();
  }

  sim::fabric fabric_;
  loop loop_{{.clock = &fabric_.clock(), .worker_threads = 0}};
  std::size_t size_;
  std::size_t rails_;
  connection client_;
  connection server_;
  buffer here_;
  buffer there_;
  window window_;
  remote_window remote_;
  std::size_t rounds_ = 0;
  std::vector<duration> done_at_;
};

}  // namespace

/// A simulated card pins nothing, so the host's locked-memory limit must not decide the result.
extern "C" int getrlimit(__rlimit_resource_t resource, rlimit* rlimits) noexcept {
  *rlimits = {RLIM_INFINITY, RLIM_INFINITY};
  return resource == RLIMIT_MEMLOCK
             ? 0
             : ::prlimit(0, static_cast<__rlimit_resource>(resource), nullptr, rlimits);
}

int main(int count, char** words) try {
  std::vector<std::size_t> sizes;
  const std::size_t rails = count > 1 && std::string_view(words[1]) == "--rails" ? 8 : 1;
  const double target = rails > 1 ? 0.9 : 0.95;
  for (int index = rails > 1 ? 2 : 1; index < count; ++index)
    sizes.push_back(std::stoul(words[index]) << 10);
  if (sizes.empty() && rails > 1) sizes = {16 << 20, 64 << 20};
  if (sizes.empty()) sizes = {256 << 10, 1 << 20, 4 << 20, 5 << 20, 16 << 20, 64 << 20};
  std::printf("Simulated: %% of %zu x %u Gb/s, by size in KiB\n%-25s", rails, gigabits, "");
  for (const std::size_t size : sizes) std::printf("%8zu", size >> 10);
  double least = 1;
  for (const card& each : cards) {
    // One with memory windows, and one without.
    if (rails > 1 && &each - cards.data() > 1) break;
    for (const work what : {work::receive, work::receive_into, work::read, work::write}) {
      std::printf("\n%-12s %-12s", each.name, work_names[static_cast<std::size_t>(what)]);
      for (const std::size_t size : sizes) {
        const double share = run(each, size, rails).share_of_line_rate(what);
        if (!each.needs_relaxed_ordering || what != work::write) least = std::min(least, share);
        std::printf("%8.1f", 100 * share);
      }
    }
  }
  std::printf("\nOf the rows with a target of %.0f%%, the least is %.1f%%.\n", 100 * target,
              100 * least);
  return least >= target ? 0 : 1;
} catch (const std::exception& thrown) {
  std::fprintf(stderr, "line_rate [--rails] [KIB...]: %s\n", thrown.what());
  return 2;
}
