#include "transport/rdma/card_trial.hpp"

#include <rdmio/verbs/completion_queue.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/memory_window.hpp>
#include <rdmio/verbs/protection_domain.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "memory/pages.hpp"
#include "transport/rdma/partition.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint32_t largest_inline_size = 256;
/// For a card that never answers. One that loses its packets gives up in half a second.
constexpr auto longest_wait = std::chrono::seconds(2);
constexpr auto longest_spin = std::chrono::milliseconds(1);

// Places in the trial's page.
constexpr std::size_t source_at = 0;
constexpr std::size_t sink_at = 1024;
constexpr std::size_t window_at = 2048 + 8;
constexpr std::size_t window_size = 8;

/// Whether a later trial may go better.
bool may_pass(const error& cause) noexcept {
  return cause == errc::no_resources || cause == errc::no_device;
}

/// From the first active port to itself. Nothing if no port is up.
result<std::optional<verbs::rtr_options>> loopback_path(const verbs::device& device,
                                                        std::uint8_t ports) {
  for (std::uint8_t number = 1; number <= ports; ++number) {
    const auto port = device.query_port(number);
    const auto gids = port ? device.query_gids(number) : failure(port.error());
    if (!gids) return failure(gids.error());
    if (port->state != IBV_PORT_ACTIVE || gids->empty()) continue;
    verbs::rtr_options path{.peer_lid = port->lid, .port = number, .mtu = port->active_mtu};
    if (port->link_layer == IBV_LINK_LAYER_ETHERNET || (port->flags & IBV_QPF_GRH_REQUIRED) != 0) {
      const auto& best = *std::ranges::max_element(*gids, {}, [](const verbs::gid_entry& entry) {
        const bool link_local = entry.gid.raw[0] == 0xfe;
        return std::tuple(!entry.netdev.empty(), entry.type == IBV_GID_TYPE_ROCE_V2, !link_local);
      });
      path.route = {.peer_gid = best.gid, .local_gid_index = static_cast<std::uint8_t>(best.index)};
    }
    return path;
  }
  return std::nullopt;
}

/// One queue pair, which a request that fails ends, and a registered page.
class loopback {
 public:
  /// A bind may still be waiting, and its window goes first.
  ~loopback() {
    if (pair_) static_cast<void>(pair_.to_error());
  }

  /// All that can be learnt on iWARP, where only the connection manager connects a queue pair.
  result<std::uint32_t> stated_inline_size(const verbs::device& device) {
    auto step = assign(domain_, verbs::protection_domain::create(device));
    if (step) step = assign(queue_, verbs::completion_queue::create(device, {.capacity = 8}));
    if (step) {
      step =
          assign(pair_, verbs::queue_pair::create(domain_, {.send_completions = &queue_,
                                                            .send_depth = 4,
                                                            .receive_depth = 1,
                                                            .inline_size = largest_inline_size}));
    }
    if (!step) return failure(step.error());
    return std::min(pair_.capacity().max_inline_data, largest_inline_size);
  }

  result<void> open(const verbs::device& device, verbs::rtr_options path, unsigned access) {
    auto step = assign(stated_, stated_inline_size(device));
    if (step) step = assign(page_, pages::allocate(page_size()));
    if (step) step = assign(region_, verbs::memory_region::create(domain_, page_.bytes(), access));
    if (!step) return step;
    const auto member = choose_partition(device, path.port);
    if (!member) return failure(member.error());
    // Two limited members cannot talk, and nor can one to itself.
    if ((member->pkey & full_member) == 0) return failure(errc::unsupported);
    path.peer_qp_number = pair_.number();
    step =
        pair_.to_init(path.port, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, member->index);
    if (step) step = pair_.to_rtr(path);
    return step ? pair_.to_rts() : step;
  }

  /// An inline request needs no key, and its buffer is free once it has been posted.
  result<std::uint32_t> find_inline_size() {
    const std::span source = page_.bytes().subspan(source_at, largest_inline_size);
    std::ranges::fill(source, std::byte{1});
    ibv_sge keyless = region_.slice(source_at, stated_);
    keyless.lkey = 0;
    while (keyless.length > 0 &&
           !pair_.write(0, keyless, region_.remote(sink_at), IBV_SEND_SIGNALED | IBV_SEND_INLINE))
      keyless.length = std::bit_ceil(keyless.length) / 2;
    if (keyless.length == 0) return 0;
    std::ranges::fill(source, std::byte{2});
    const auto done = succeeded({});
    if (!done) return failure(done.error());
    return *done && page_.bytes()[sink_at] == std::byte{1} ? keyless.length : 0;
  }

  /// Whether a window keeps its peer from the byte at `outside`.
  result<window_support> try_window(std::size_t outside) {
    const auto made = assign(window_, verbs::memory_window::create(pair_));
    if (!made && may_pass(made.error())) return failure(made.error());
    if (!made) return window_support::absent;
    const auto read = [this](std::size_t offset) {
      const auto posted = pair_.read(0, region_.slice(sink_at, 1),
                                     {region_.address() + offset, window_.remote().key});
      return posted ? succeeded(posted) : failure(posted.error());
    };
    auto works =
        succeeded(window_.bind(0, region_, window_at, window_size, IBV_ACCESS_REMOTE_READ));
    if (works && *works) works = read(window_at);
    if (!works) return failure(works.error());
    if (!*works) return window_support::unbindable;
    const auto reached = read(outside);
    if (!reached) return failure(reached.error());
    return *reached ? window_support::loose : window_support::bounded;
  }

 private:
  /// Fails if the card does not say.
  result<bool> succeeded(const result<void>& posted) const {
    if (!posted) return false;
    std::array<ibv_wc, 1> done{};
    for (const auto began = std::chrono::steady_clock::now();;) {
      const auto waited = std::chrono::steady_clock::now() - began;
      const auto count = queue_.poll(done);
      if (!count) return failure(count.error());
      if (*count > 0 && done.front().status != IBV_WC_RETRY_EXC_ERR)
        return done.front().status == IBV_WC_SUCCESS;
      if (*count > 0 || waited > longest_wait) return failure(errc::timed_out);
      // A software driver needs the processor.
      if (waited > longest_spin) std::this_thread::yield();
    }
  }

  std::uint32_t stated_ = 0;
  pages page_;
  verbs::protection_domain domain_;
  verbs::memory_region region_;
  verbs::completion_queue queue_;
  verbs::queue_pair pair_;
  verbs::memory_window window_;
};

result<void> run_trials(const verbs::device& device, const verbs::rtr_options& path,
                        card_findings& found) {
  {
    loopback trial;
    auto step = trial.open(device, path, IBV_ACCESS_REMOTE_WRITE);
    if (step) step = assign(found.inline_size, trial.find_inline_size());
    if (!step || found.windows == window_support::none) return step;
  }
  window_support shown{};
  for (const std::size_t outside : {window_at - 1, window_at + window_size}) {
    loopback trial;
    auto step = trial.open(device, path, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    if (step) step = assign(shown, trial.try_window(outside));
    if (!step) return step;
    if (shown != window_support::bounded) break;
  }
  found.windows = shown;
  return {};
}

struct known_cards {
  struct entry {
    /// A device may come back under its name as another.
    std::string identity;
    card_findings found;
  };

  std::mutex mutex;
  std::map<std::string, entry, std::less<>> by_name;
};

}  // namespace

std::string_view to_string(window_support found) noexcept {
  switch (found) {
    case window_support::none: return "none";
    case window_support::absent: return "advertised, but none can be made";
    case window_support::unbindable: return "advertised, but a bind fails";
    case window_support::untried: return "advertised, but could not be tried";
    case window_support::loose: return "work, but their bounds do not hold";
    case window_support::bounded: break;
  }
  return "work, and their bounds hold";
}

result<card_findings> try_card(const verbs::device& device) {
  const auto limits = device.query();
  if (!limits) return failure(limits.error());
  card_findings found;
  if ((limits->device_cap_flags &
       (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0)
    found.windows = window_support::untried;

  auto& known = process_wide<known_cards>();
  const std::scoped_lock lock(known.mutex);
  const std::string identity = std::to_string(limits->node_guid) + limits->fw_ver;
  const auto earlier = known.by_name.find(device.name());
  if (earlier != known.by_name.end() && earlier->second.identity == identity)
    return earlier->second.found;

  const auto path = loopback_path(device, limits->phys_port_cnt);
  if (!path) return failure(path.error());
  if (!*path && !device.is_iwarp()) return found;
  // A card that cannot talk to itself is used without what is left untried.
  const auto ran = device.is_iwarp()
                       ? assign(found.inline_size, loopback().stated_inline_size(device))
                       : run_trials(device, **path, found);
  if (!ran && may_pass(ran.error())) return failure(ran.error());
  // A busy host may have lost the packets.
  if (!ran && ran.error() == errc::timed_out) return found;
  known.by_name.insert_or_assign(std::string(device.name()), known_cards::entry{identity, found});
  return found;
}

}  // namespace rdmio::detail
