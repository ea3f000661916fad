#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/sim/profile.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

/// Simulated RDMA cards. Linking `rdmio::sim` replaces libibverbs and librdmacm in a program.
/// docs/simulator.md describes the profiles, rules, quirks and faults.
namespace rdmio::sim {

/// A card with one port. Its address, IPv4 or IPv6, exists only inside the simulator.
struct device {
  std::string name;
  std::string address;
  sim::profile profile = {};
  /// The connection manager knows these too. They have no GIDs.
  std::vector<std::string> more_addresses = {};
  /// The port's partition table, which matters on InfiniBand.
  std::vector<std::uint16_t> pkeys = {0xffff};
  /// The real host has its addresses too, so on iWARP it can take ports from real TCP. Otherwise an
  /// iWARP card gives Soft-iWARP's vendor id, so that a program claims no real ports for it.
  bool on_host = false;
  /// Stands for its folder in /sys/class/infiniband.
  std::string sysfs_folder = {};
};

/// "sim0" at 192.0.2.1 and "sim1" at 192.0.2.2.
std::vector<device> two_devices(const profile& both);

struct fabric_options {
  std::uint64_t seed = 1;
  std::vector<device> devices = two_devices({});
  /// In bytes, for all devices together. Registrations and queues are charged in whole pages.
  std::size_t locked_memory_limit = std::numeric_limits<std::size_t>::max();
};

enum class rule {
  send_queue_overrun,
  receive_queue_overrun,
  completion_queue_overrun,
  no_receive,
  receive_too_small,
  bad_local_key,
  bad_remote_key,
  bad_window,
  bad_request,
  message_too_large,
  read_depth,
  client_sends_first,
  buffer_changed,
  region_in_use,
  wrong_state,
  bad_attributes,
  path_mismatch,
  destruction_order,
  unacknowledged_events,
  use_after_destroy,
  blocks_for_ever,
  tcp_port_taken,
  leak,
};

std::string_view to_string(rule broken);

/// A mistake of the program under test.
struct violation {
  sim::rule rule;
  std::string message;  ///< starts with the rule's name and ends with the seed
};

/// Objects that the program has created and not yet destroyed.
struct object_counts {
  std::size_t contexts = 0;
  std::size_t protection_domains = 0;
  std::size_t memory_regions = 0;
  std::size_t memory_windows = 0;
  std::size_t completion_channels = 0;
  std::size_t completion_queues = 0;
  std::size_t queue_pairs = 0;
  std::size_t shared_receive_queues = 0;
  std::size_t event_channels = 0;
  std::size_t connection_ids = 0;
  std::size_t connection_events = 0;  ///< fetched and not acknowledged
  std::size_t locked_bytes = 0;

  bool operator==(const object_counts&) const = default;
};

/// Totals since the fabric was made.
struct work_counts {
  std::uint64_t work_requests = 0;  ///< posted to send queues
  std::uint64_t signalled = 0;
  std::uint64_t inlined = 0;
  std::uint64_t doorbells = 0;      ///< calls of ibv_post_send that posted something
  std::uint64_t receives = 0;       ///< posted to receive queues, shared or not
  std::uint64_t rnr_events = 0;     ///< times that a message found no receive
  std::uint64_t lost_receives = 0;  ///< shared ones that were taken and will never complete

  bool operator==(const work_counts&) const = default;
};

/// A GPU's memory as a card reaches it.
struct gpu_range {
  /// Null if there is none. A region holds it for as long as it is registered.
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
  int gpu = 0;
  /// Whether the GPU sees a card's writes with no flush.
  bool orders_writes = false;
};

/// How the cards find the memory of a simulated GPU. These must not call the fabric or the verbs.
struct gpu_memory {
  /// From a device address to the end of what is mapped there.
  std::function<gpu_range(std::uint64_t address)> at_address;
  /// All that a descriptor exports.
  std::function<gpu_range(int fd)> in_dma_buf;
};

class world;

/// The simulated cards and the network between them. While none is alive the host has no RDMA
/// devices. Every verbs object must be destroyed before its fabric.
///
/// Any thread may call its members and the verbs. A run repeats exactly from its seed as long as
/// the calls come in the same order. A mistake in setting up a test (a second live fabric, an
/// unknown device or call, a bad address) throws `std::logic_error`.
class fabric {
 public:
  explicit fabric(const fabric_options& options = {});
  /// Two devices of one kind: see `two_devices`.
  explicit fabric(const profile& both, std::uint64_t seed = 1);
  fabric(const fabric&) = delete;
  fabric& operator=(const fabric&) = delete;
  /// Reports what is still alive as `rule::leak`.
  ~fabric();

  /// Simulated time, for `loop_options::clock`. The cards work while it passes: a little in each
  /// verbs call and each `now()`, and up to their next step in `idle_until`.
  rdmio::clock& clock();
  /// The time since the fabric was made. Asking does not advance it.
  duration elapsed() const;
  /// Lets the cards work while the program does nothing.
  void run_for(duration span);
  /// Called when a loop goes idle with no timer while the cards have nothing left to do, so that
  /// only another thread could wake it. Without a handler the loop sleeps.
  void on_hang(std::function<void()> handler);

  /// Replaces the default, which prints the violation and aborts. The handler runs at the end of
  /// the call that found the violation, and must not throw.
  void on_violation(std::function<void(const violation&)> handler);
  /// Stops reporting a rule. The card still reacts as a real one would.
  void allow(rule broken);

  /// Unbound connection ids start from this device from now on. By default, and after an empty
  /// name, they start from the first other device that can reach their destination.
  void connect_from(std::string_view device);

  /// Lets the cards register the memory of simulated GPUs.
  void attach_gpus(gpu_memory memory);
  /// Lands what all cards have written to that GPU, as its driver's flush does.
  void flush_gpu_writes(int gpu);

  /// Fails the `nth` fallible call from now (1 is the next) with the errno value `error`.
  /// A destroy call that is failed still takes effect, and may be repeated.
  void fail_call(std::uint64_t nth, int error);
  /// The same, counting only calls of one function, such as "ibv_reg_mr".
  void fail_call(std::string_view name, int error, std::uint64_t nth = 1);
  /// The function that was last made to fail, or nothing.
  std::string_view failed_call() const;
  std::uint64_t calls() const;
  std::uint64_t calls(std::string_view name) const;

  /// Drops everything to and from the device, and tells nobody.
  void cut_link(std::string_view device);
  void restore_link(std::string_view device);
  /// As a cut link, but the port's state changes and an asynchronous event says so.
  void port_down(std::string_view device);
  void port_up(std::string_view device);
  /// Peers see what they would if the process using this device were killed. Its own queue pairs
  /// fail and its connections and listeners end, so that its code can unwind. The device stays
  /// usable.
  void kill(std::string_view device);
  /// Fails one of the device's connected queue pairs, chosen by the seed, as a fault in the card
  /// would. False if it has none.
  bool fail_queue_pair(std::string_view device);
  /// Unplugs the device for good. Its pending work never completes.
  void remove(std::string_view device);
  /// Raises RDMA_CM_EVENT_ADDR_CHANGE and IBV_EVENT_GID_CHANGE, as a bond's failover does.
  void fail_over(std::string_view device);
  /// The device rejects the next `count` connection requests as stale, as it does when a peer has
  /// rebooted and uses its old queue-pair numbers again. iWARP has no such thing.
  void reject_as_stale(std::string_view device, unsigned count = 1);

  object_counts live() const;
  work_counts work() const;

 private:
  std::unique_ptr<world> world_;
};

}  // namespace rdmio::sim
