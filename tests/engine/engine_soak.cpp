// The engine's random campaign: three engines on simulated cards, which a seed repeats.
//
//   engine_soak SEEDS [FIRST]

#include <rdmio/engine.hpp>
#include <rdmio/sim.hpp>

#include <deque>
#include <iostream>
#include <list>
#include <random>

#include "campaign/fake_host.hpp"
#include "campaign/two_hosts.hpp"
#include "engine/stamps.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;

constexpr std::size_t soak_engines = 3;
/// The default `grace_period`, and some slack.
constexpr duration longest_release = 1500ms;

void require(bool holds, std::string_view otherwise) {
  if (!holds) throw std::runtime_error(std::string(otherwise));
}

struct soak_totals {
  std::uint64_t succeeded = 0, denied = 0, cancelled = 0, lost = 0, messages = 0, failovers = 0;
  std::uint64_t with_rails = 0;
};

/// An engine, and its blocks. Each block that is not in use holds the stamp 0.
struct soak_node {
  soak_node(sim::fabric& fabric, std::size_t regions, std::size_t blocks, std::size_t block_bytes)
      : memory(regions, blocks, block_bytes),
        own({.threads = 0, .loop = {.clock = &fabric.clock(), .worker_threads = 0}}),
        pool(own.register_pool({memory.regions.begin(), memory.regions.end()}, block_bytes)
                 .wait()
                 .value()) {}

  void give_back(const std::vector<std::int64_t>& blocks) {
    for (const std::int64_t each : blocks) {
      memory.stamp({&each, 1}, 0);
      spare.push_back(each);
    }
  }
  void check_spare(std::int64_t block) {
    require(memory.has({&block, 1}, 0), "a block has changed after it was taken back");
  }

  stamped_memory memory;
  engine own;
  engine_pool pool;
  std::deque<std::int64_t> spare;
  bool is_stopped = false;
};

/// One end of a connection.
struct soak_end {
  soak_node* at;
  soak_node* other;
  engine_peer peer;
  engine_operation<engine_message> receiving = peer.receive();
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// Blocks that an operation has, and since when it has been asked to let go.
struct soak_hold {
  soak_node* at;
  std::vector<std::int64_t> blocks;
  engine_operation<> work;
  std::optional<duration> asked_at = {};
};

struct soak_lease {
  soak_hold hold;
  engine_lease lease;
  bool reads;
  std::uint64_t stamp;
  /// A write that is cut off may spoil an earlier one.
  int writers = 0;
  bool has_ended = false;
};

struct soak_transfer {
  soak_hold hold;
  soak_lease* lease;
  bool started_late;
};

class soak_run {
 public:
  soak_run(std::uint64_t seed, soak_totals& totals)
      : chance_(seed),
        totals_(totals),
        has_rails_(seed % 16 == 0),
        cards_(campaign::cards_of_two_hosts(has_rails_ ? 2 : 1, pick_card())),
        fabric_({.seed = seed, .devices = cards_}) {
    // Only large pieces are striped.
    const std::size_t regions = has_rails_ ? 1 : 1 + below(3);
    const std::int64_t blocks = has_rails_ ? 8 : 64;
    const auto block_bytes =
        has_rails_ ? 1 << 20 : pick<std::size_t>({8, 1000, 4096, 16 << 10, 40 << 10});
    const auto tuning = pick<std::string>({"", "&zero_copy_threshold=4k", "&receive_window=16k",
                                           "&zero_copy_threshold=4k&shared_keys=on",
                                           has_rails_ ? "" : "&max_message_size=6k&queue_depth=4"});
    const auto query = [&](char host) {
      return "?rails=2&device=" + campaign::device_list(host, cards_.size() / 2) + tuning;
    };
    for (std::size_t i = 0; i < soak_engines; ++i) {
      soak_node& added = nodes_.emplace_back(fabric_, regions, blocks, block_bytes);
      for (std::int64_t each = 0; each < blocks; ++each) added.give_back({each});
    }
    const auto listener = nodes_[0].own.listen("rdma://*:7471" + query('s')).value();
    for (std::size_t i = 1; i < soak_engines; ++i) {
      const auto dialling = nodes_[i].own.connect("rdma://198.18.0.1:7471" + query('c'));
      run_until([&] { return dialling.done(); });
      ends_.push_back({&nodes_[i], &nodes_.front(), dialling.wait().value()});
      ends_.push_back({&nodes_.front(), &nodes_[i], listener.accept().wait().value()});
    }
  }

  void play() {
    const bool has_faults = below(2) == 0;
    for (int steps = 150; steps > 0; --steps) {
      act(has_faults);
      for (auto turns = below(pick({2, 20, 200})); turns > 0; --turns) turn();
    }
    for (soak_node& each : nodes_) each.is_stopped = false;
    run_until([&] { return transfers_.empty(); });
    for (soak_lease& each : leases_) revoke(each);
    run_until([&] {
      for (std::size_t i = 0; i < ends_.size() && !may_lose_; ++i) {
        if (ends_[i].sent != ends_[i ^ 1].received) return false;
      }
      return std::ranges::all_of(leases_, &soak_lease::has_ended);
    });
    for (soak_node& each : nodes_) {
      for (const std::int64_t block : each.spare) each.check_spare(block);
      totals_.failovers += each.own.counters()->at("failovers");
    }
    if (nodes_.back().own.counters()->at("rails") > 1) ++totals_.with_rails;
  }

 private:
  std::uint64_t below(std::uint64_t limit) { return chance_() % limit; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  sim::profile pick_card() {
    using card = sim::profile;
    return pick({card::connectx(), card::connectx_vf(), card::broadcom(), card::e810_roce(),
                 card::e810_iwarp(), card::mana(), card::iwarp(), card::minimal()});
  }

  void act(bool has_faults) {
    const std::uint64_t choice = below(100);
    soak_lease* const lease =
        leases_.empty() ? nullptr
                        : &leases_.rbegin()[long(below(std::min<std::size_t>(leases_.size(), 3)))];
    if (choice < 22) return lend(nodes_[below(soak_engines)]);
    if (choice < 52 && lease != nullptr) return use(*lease);
    if (choice < 64 && lease != nullptr) return revoke(*lease);
    if (choice < 67 && lease != nullptr)
      return static_cast<void>(lease->lease.renew(microseconds(1 + below(500))));
    if (choice < 76 && !transfers_.empty()) return ask_back(transfers_.back().hold).cancel();
    if (choice < 84) return send(ends_[below(ends_.size())]);
    if (choice < 92) {
      nodes_[below(soak_engines)].is_stopped = below(3) == 0;
    } else if (choice < 95) {
      // Long enough for whatever has been asked to let go, although its peer may be stopped.
      run_until([&] { return !has_overdue_hold(0s); });
    } else if (has_faults && choice < 98) {
      if (queue_pair_faults_++ < 3) fabric_.fail_queue_pair(cards_[below(cards_.size())].name);
    } else if (has_faults && below(4) == 0) {
      const std::uint64_t kind = below(3);
      // A connection must outlive one of two links.
      may_lose_ |= kind != 0 || !has_rails_;
      if (kind == 0) fabric_.cut_link(cards_.back().name);
      if (kind == 1) fabric_.kill("c0");
      if (kind == 2) static_cast<void>(ends_[below(ends_.size())].peer.close());
    }
  }

  std::vector<std::int64_t> take_blocks(soak_node& from, std::size_t count) {
    if (below(2) == 0) std::ranges::sort(from.spare);
    if (below(4) == 0) std::ranges::shuffle(from.spare, chance_);
    std::vector<std::int64_t> blocks;
    for (; blocks.size() < count; from.spare.pop_front()) {
      from.check_spare(from.spare.front());
      blocks.push_back(from.spare.front());
    }
    return blocks;
  }

  void lend(soak_node& owner) {
    const auto blocks =
        take_blocks(owner, below(std::min<std::size_t>(owner.spare.size(), 16) + 1));
    const bool reads = below(2) == 0;
    const std::uint64_t stamp = leases_.size() + 1;
    if (reads) owner.memory.stamp(blocks, stamp);
    const auto ttl = pick<duration>({microseconds(1 + below(300)), 20ms, 1h});
    const auto lease = owner.pool.lease(blocks, reads ? rights::read : rights::write, ttl).value();
    leases_.push_back({{&owner, blocks, lease.ended()}, lease, reads, stamp});
  }

  void use(soak_lease& lease) {
    const soak_end* end = &ends_[below(ends_.size())];
    while (end->other != lease.hold.at) end = &ends_[below(ends_.size())];
    soak_node& user = *end->at;
    if (user.spare.size() < lease.hold.blocks.size()) return;
    const auto blocks = take_blocks(user, lease.hold.blocks.size());
    if (!lease.reads) user.memory.stamp(blocks, lease.stamp);
    lease.writers += lease.reads ? 0 : 1;
    const auto work = lease.reads ? end->peer.read(user.pool, blocks, lease.lease.token())
                                  : end->peer.write(user.pool, blocks, lease.lease.token());
    transfers_.push_back({{&user, blocks, work}, &lease, lease.has_ended});
  }

  void send(soak_end& from) {
    std::string text = std::to_string(++from.sent);
    text.resize(pick<std::size_t>({8, 3000, 6000}), ' ');
    static_cast<void>(from.peer.send(text));
  }

  const engine_operation<>& ask_back(soak_hold& hold) {
    if (!hold.asked_at) hold.asked_at = fabric_.elapsed();
    return hold.work;
  }
  void revoke(soak_lease& lease) {
    ask_back(lease.hold);
    static_cast<void>(lease.lease.revoke());
  }

  /// Only time in which its own engine runs counts.
  bool has_overdue_hold(duration allowed) {
    const auto is_overdue = [&](soak_hold& hold) {
      if (!hold.asked_at || hold.work.done()) return false;
      if (hold.at->is_stopped) hold.asked_at = fabric_.elapsed();
      return !hold.at->is_stopped && fabric_.elapsed() - *hold.asked_at >= allowed;
    };
    bool any = false;
    for (soak_lease& each : leases_) any |= !each.has_ended && is_overdue(each.hold);
    for (soak_transfer& each : transfers_) any |= is_overdue(each.hold);
    return any;
  }

  bool turn() {
    bool worked = false;
    for (soak_node& each : nodes_) worked |= !each.is_stopped && each.own.poll();
    for (soak_lease& each : leases_) {
      if (!each.has_ended && each.hold.work.done()) take_back(each);
    }
    std::erase_if(transfers_, [this](soak_transfer& each) {
      return each.hold.work.done() && (take_back(each), true);
    });
    for (soak_end& each : ends_) take_messages(each);
    require(!has_overdue_hold(longest_release), "blocks have not come back in time");
    return worked;
  }

  template <class Test>
  void run_until(Test happened) {
    const duration deadline = fabric_.elapsed() + 2min;
    for (duration pause = 1us; !happened();) {
      require(fabric_.elapsed() < deadline, "something hangs");
      pause = turn() ? 1us : std::min<duration>(pause * 2, 20ms);
      fabric_.run_for(pause);
    }
  }

  void take_back(soak_lease& ended) {
    ended.has_ended = true;
    const bool was_used = ended.lease.finished().wait().has_value();
    if (ended.reads || (was_used && ended.writers == 1))
      require(ended.hold.at->memory.has(ended.hold.blocks, ended.stamp), "a lease has wrong bytes");
    ended.hold.at->give_back(ended.hold.blocks);
  }

  void take_back(soak_transfer& done) {
    const auto outcome = done.hold.work.wait();
    if (outcome) {
      ++totals_.succeeded;
      require(!done.started_late, "a lease that had ended was used");
      require(done.hold.at->memory.has(done.hold.blocks, done.lease->stamp), "a read is wrong");
    } else if (outcome.error() == errc::cancelled && done.hold.asked_at) {
      ++totals_.cancelled;
    } else if (outcome.error() == errc::access_denied) {
      ++totals_.denied;
      require(!done.lease->lease.renew(1h), "a lease that holds has denied a transfer");
    } else {
      ++totals_.lost;
      require(may_lose_, outcome.error().message());
    }
    done.hold.at->give_back(done.hold.blocks);
  }

  void take_messages(soak_end& end) {
    for (; end.receiving.done(); end.receiving = end.peer.receive()) {
      const auto got = end.receiving.wait();
      if (!got) return require(may_lose_, got.error().message());
      ++totals_.messages;
      require(std::stoull(std::string(got->text())) == ++end.received, "a message is out of order");
    }
  }

  std::mt19937_64 chance_;
  soak_totals& totals_;
  const bool has_rails_;
  const std::vector<sim::device> cards_;
  const campaign::fake_host host_{cards_};
  sim::fabric fabric_;
  std::deque<soak_node> nodes_;
  /// In pairs.
  std::vector<soak_end> ends_;
  std::deque<soak_lease> leases_;
  std::list<soak_transfer> transfers_;
  int queue_pair_faults_ = 0;
  bool may_lose_ = false;
};

}  // namespace
}  // namespace rdmio::test

int main(int count, char** words) {
  if (count < 2 || count > 3) {
    std::cerr << "usage: engine_soak SEEDS [FIRST]\n";
    return 2;
  }
  const std::uint64_t first = count > 2 ? std::strtoull(words[2], nullptr, 10) : 1;
  const std::uint64_t seeds = std::strtoull(words[1], nullptr, 10);
  rdmio::test::soak_totals totals;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    try {
      rdmio::test::soak_run(seed, totals).play();
    } catch (const std::exception& thrown) {
      std::cerr << thrown.what() << "\nTo repeat it: engine_soak 1 " << seed << '\n';
      return 1;
    }
  }
  std::cout << seeds << " seeds: " << totals.succeeded << " transfers succeeded, " << totals.denied
            << " were denied, " << totals.cancelled << " cancelled and " << totals.lost
            << " lost with their connection; " << totals.messages << " messages, "
            << totals.failovers << " failovers; " << totals.with_rails
            << " seeds ended on two rails\n";
  // Only every 16th seed has rails, and faults take one from about half of those. So only the first
  // seeds, which are known, or a long run can be held to it.
  if (seeds >= (first == 1 ? 100 : 500) && totals.with_rails == 0) {
    std::cerr << "no seed has ended on two rails\n";
    return 1;
  }
}
