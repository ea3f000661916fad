#pragma once

#include <rdmio/listener.hpp>

#include "campaign/locked_limit.hpp"
#include "campaign/stage.hpp"
#include "support/checks.hpp"

namespace rdmio::campaign {

inline constexpr const char* server_url = "rdma://192.0.2.1:7471";
/// Its socket is a real one.
inline constexpr const char* verbs_url = "verbs://127.0.0.1:0";

struct named_profile {
  const char* name;
  sim::profile card;
};

/// connectx, iwarp and minimal.
std::vector<named_profile> all_profiles();
/// Those that are named after a card.
std::vector<named_profile> real_profiles();

bool holds(memory_view bytes, std::string_view content);

/// A listener and both ends of a connection on simulated cards. The server is on the last loop.
/// It fails the test if a rule of the simulator is broken, or anything outlives the loops.
class rig {
 public:
  explicit rig(const sim::fabric_options& cards = {}, const loop_options& loops = {},
               std::size_t loop_count = 1);
  explicit rig(const sim::profile& both, std::uint64_t seed = 1, std::size_t loop_count = 1)
      : rig({.seed = seed, .devices = sim::two_devices(both)}, {}, loop_count) {}
  ~rig();

  /// Listens, connects and accepts.
  result<> open(const connection_options& options = {});
  /// Sends `count` messages at once, then receives and compares them.
  result<> transfer(connection& from, connection& to, std::size_t size, std::size_t count = 1);
  /// Has the client send from read-only memory, for which every card opens a queue pair for bulk
  /// data.
  result<> open_for_bulk();
  /// The server exposes `bytes`, and the client hears of it.
  window offer(memory_view bytes, rights allowed);
  /// On the client's loop.
  buffer buffer_of(std::string_view content);
  /// A small message each way.
  result<> exchange();
  /// Runs the loops until it has completed, or for a minute.
  result<> run(detail::control_operation work);
  /// Closes the listener and destroys both ends.
  void drop();

  sim::fabric& fabric() { return scene.fabric(); }
  std::size_t locked_bytes() { return fabric().live().locked_bytes; }

  stage scene;
  /// Where `open` listens.
  std::string url = server_url;
  listener door;
  connection client;
  connection server;

  /// Runs the loops until it has completed, or for a minute.
  template <class Operation>
  typename Operation::result_type finish(Operation work) {
    std::optional<typename Operation::result_type> outcome;
    std::move(work).timeout(1min).then([&](auto given) { outcome.emplace(std::move(given)); });
    if (!scene.run_until([&] { return outcome.has_value(); }, 1h) || !outcome)
      throw std::runtime_error(scene.problem().value_or("an operation ignores its deadline"));
    return std::move(*outcome);
  }
};

}  // namespace rdmio::campaign
