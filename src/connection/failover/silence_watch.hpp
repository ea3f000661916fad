#pragma once

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class connection_context;

/// Gives up a path that has fallen silent, long before `peer_timeout`, where another could take
/// over. A path that carries nothing is left to the link's own probes.
class silence_watch {
 public:
  explicit silence_watch(connection_context& owner) noexcept;

  /// The path that it gave up was only slow.
  void be_more_patient() noexcept;

 private:
  void look_later() noexcept;
  void look() noexcept;

  connection_context& context_;
  timer timer_;
  int silent_looks_ = 0;
  int most_silent_looks_;
};

}  // namespace rdmio::detail
