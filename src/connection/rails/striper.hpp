#pragma once

#include <array>

#include "connection/rails/rail_load.hpp"
#include "connection/rails/stripe.hpp"
#include "wire/rail_codec.hpp"

namespace rdmio::detail {

class striper_events {
 public:
  /// The rail in `slot` has finished a slice of so many bytes.
  virtual void on_moved(unsigned slot, std::size_t bytes) noexcept = 0;
  virtual void on_job_ended() noexcept = 0;
  /// Ends the rail now, because a cancelled job needs its memory back.
  virtual void stop_rail(unsigned slot) noexcept = 0;

 protected:
  ~striper_events() = default;
};

/// Cuts large jobs into slices, and hands those to the rails so that all finish together.
///
/// A slice whose rail fails goes to another. If it is a write, it first waits until the peer has
/// stopped its end of that rail: otherwise its bytes could land after the job has completed.
class striper {
 public:
  /// Slot 0 has the connection's own path.
  striper(one_sided& on_path, striper_events& events) noexcept;

  void attach(unsigned slot, one_sided& on_rail) noexcept;
  /// After the rail's slices have failed.
  void detach(unsigned slot) noexcept { rails_[slot] = {}; }
  /// The connection's path takes other cards now.
  void on_path_moved() noexcept;
  /// The peer has stopped its end of the slot's last rail.
  void on_fenced(unsigned slot) noexcept;

  /// Ends the job's one piece when all slices have ended. It completes nothing before it returns.
  void add(stripe& job) noexcept;
  /// For a job that has got its `failure`.
  void cut_short(stripe& job) noexcept;
  /// Stops the rails that are in the way of cancelled jobs.
  void stop_cancelled() noexcept;
  /// Tells the jobs what has become of them, and hands out what the rails have room for.
  void pump() noexcept;
  void pump_soon() noexcept;

  /// Its rail is `lost`, or it has completed there.
  void on_slice_ended(slice& ended, bool lost) noexcept;

 private:
  struct rail {
    one_sided* parts = nullptr;
    rail_load load;
  };

  bool settle(stripe& job) noexcept;
  unsigned nearest(const stripe& job, unsigned slots) const noexcept;
  void hand_out(stripe& job);
  peer_window* window_on(unsigned slot, const stripe& job) const noexcept;
  double rate_of(unsigned slot) const noexcept;
  bool give(stripe& job, unsigned slot) noexcept;
  static void take_back(slice& failed) noexcept;

  connection_context& context_;
  striper_events& events_;
  std::array<rail, most_rails> rails_;
  /// Oldest first.
  list<stripe> jobs_;
  operation_node pump_later_;
};

}  // namespace rdmio::detail
