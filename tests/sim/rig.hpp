#pragma once

#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>
#include <rdmio/sim.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

// Two ends on a fabric, made of raw verbs so that the tests can misuse them.
namespace rdmio::sim::test {

using namespace std::chrono_literals;

inline constexpr int all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
                                  IBV_ACCESS_MW_BIND;
inline constexpr std::uint16_t service_port = 7471;

/// Ends the test if a step of its set-up fails.
void require(bool done, const char* step);
bool readable(int fd);
sockaddr_storage socket_address(const char* host, std::uint16_t port);
inline sockaddr* raw(sockaddr_storage& address) { return reinterpret_cast<sockaddr*>(&address); }
/// The errno of a call that returns -1, or zero if it succeeded.
inline int errno_of(int result) { return result == 0 ? 0 : errno; }

struct shape {
  std::uint32_t depth = 8;
  int completions = 64;
  std::uint32_t sges = 1;
  std::uint32_t inline_size = 0;
  bool shared_receives = false;
  std::uint8_t reads = 1;
  std::uint8_t rnr_retries = 0;
  std::size_t memory = 16384;
};

/// The peer's memory, as a one-sided request names it.
struct target {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

struct cm_event {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  std::string private_data;
};

struct side {
  side() = default;
  side(const side&) = delete;
  side& operator=(const side&) = delete;
  ~side();

  void make_id();
  /// Makes everything up to the queue pair: on the id's device, or else on device `index`.
  void build(const shape& wanted, int index = 0);
  void destroy_qp();

  ibv_sge at(std::size_t offset, std::uint32_t length) const;
  target remote(std::size_t offset = 0) const { return {at(offset, 0).addr, mr->rkey}; }
  ibv_sge put(std::size_t offset, std::string_view text);
  std::string text(std::size_t offset, std::size_t length) const;

  int post(ibv_send_wr request) const;
  int post(ibv_wr_opcode opcode, ibv_sge part, target where = {},
           unsigned flags = IBV_SEND_SIGNALED, std::uint64_t wr_id = 0) const;
  int send(ibv_sge part, unsigned flags = IBV_SEND_SIGNALED) const;
  int receive(ibv_sge part, std::uint64_t wr_id = 0) const;
  /// Binds `window` to 16 bytes at `offset`, and gives what the peer needs.
  target bind(ibv_mw* window, std::size_t offset, unsigned access) const;
  int move_to(ibv_qp_state state) const;
  ibv_qp_state state() const;

  std::optional<ibv_wc> poll() const;
  /// Polls until there is a completion.
  ibv_wc wait() const;
  /// Blocks for the next event, passing over TIMEWAIT_EXIT.
  cm_event next_event() const;
  /// All asynchronous events that are pending.
  std::multiset<ibv_event_type> async_events() const;

  std::vector<char> memory;
  rdma_event_channel* events = nullptr;
  rdma_cm_id* id = nullptr;
  ibv_context* context = nullptr;
  bool owns_context = false;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_mr* mr = nullptr;
  ibv_qp* qp = nullptr;
};

/// What the client's queue pair is told when it is connected by hand. The defaults are right.
struct hand_settings {
  ibv_mtu mtu = IBV_MTU_256;
  std::uint32_t send_psn = 100;
  int gid_index = 4;
  std::uint8_t reads = 1;
};

/// Fails the test if a violation is reported and never asked for.
struct violation_log {
  ~violation_log();
  std::vector<violation> found;
};

/// The server is on sim0 and the client on sim1.
struct rig {
  explicit rig(const profile& both = profile::connectx(), std::uint64_t seed = 1);
  explicit rig(const fabric_options& options);

  void listen(const char* host = "192.0.2.1", int backlog = 8);
  void resolve(side& active, const char* host = "192.0.2.1");
  /// Goes as far as the server's CONNECT_REQUEST.
  cm_event request(const shape& wanted = {}, std::string_view private_data = {});
  /// Builds the server's end, and accepts.
  void accept(const shape& wanted = {}, std::string_view private_data = {});
  void connect(const shape& wanted = {});
  void connect_by_hand(const hand_settings& of_client = {});
  /// Long enough for everything but a timeout.
  void settle() { net.run_for(10ms); }

  /// Whether just this rule was broken since the last question, with `words` in its message.
  testing::AssertionResult broke(rule expected, std::string_view words = {});

  violation_log log;
  fabric net;
  side listener;
  side server;
  side client;
};

rdma_conn_param parameters(const shape& wanted, std::string_view private_data = {});
std::vector<profile> all_profiles();

/// The different results of `run(seed)` over enough seeds to show whatever is left to chance.
template <class Run>
auto outcomes(Run run) {
  std::set<decltype(run(1))> seen;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) seen.insert(run(seed));
  return seen;
}

inline const std::set<bool> sometimes = {false, true};
inline const std::set<bool> always = {true};
inline const std::set<bool> never = {false};

}  // namespace rdmio::sim::test
