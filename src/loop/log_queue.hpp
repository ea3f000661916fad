#pragma once

#include <rdmio/loop.hpp>

#include <string>
#include <utility>
#include <vector>

namespace rdmio::detail {

/// Takes records from anywhere in the library, and calls the user's log from the ready queue.
class log_queue {
 public:
  log_queue(scheduler& loop, const loop_options& options) noexcept;

  /// `describe` gives the text. It is called only if somebody listens.
  template <class Describe>
  void add(log_level level, Describe describe) {
    if (listener_) add_text(level, describe());
  }

  bool empty() const noexcept { return waiting_.empty(); }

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
