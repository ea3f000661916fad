#pragma once

#include <rdmio/detail/scheduler.hpp>
#include <rdmio/loop_options.hpp>

#include <string>
#include <utility>
#include <vector>

#include "base/failure.hpp"

namespace rdmio::detail {

/// Takes records from anywhere in the library, and calls the user's log from the ready queue.
class log_queue {
 public:
  log_queue(scheduler& loop, const loop_options& options) noexcept;

  /// `describe` gives the text. It is called only if somebody listens.
  template <class Describe>
  void add(log_level level, Describe describe) noexcept {
    if (!listener_) return;
    if (!delivery_.linked()) loop_.make_ready(delivery_);
    if (!had_memory([&] { add_text(level, describe()); })) ++dropped_;
  }

  bool empty() const noexcept { return !delivery_.linked(); }

 private:
  void add_text(log_level level, std::string_view text);
  void deliver() noexcept;

  scheduler& loop_;
  const decltype(loop_options::log)& listener_;
  std::vector<std::pair<log_level, std::string>> waiting_;
  std::size_t dropped_ = 0;
  operation_node delivery_;
};

}  // namespace rdmio::detail
