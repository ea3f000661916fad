#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/task_group.hpp>

#include <cstdint>

namespace rdmio::cli {

/// Keeps a line on standard error up to date, if that is a terminal on which no data appears.
class progress_line {
 public:
  explicit progress_line(loop& owner);
  progress_line(const progress_line&) = delete;
  /// Leaves the totals on the screen.
  ~progress_line();

  void add_sent(std::size_t bytes) noexcept { sent_ += bytes; }
  /// Call it before the bytes are written.
  void add_received(std::size_t bytes);

 private:
  task<> keep_drawing();
  void draw();

  loop& loop_;
  time_point start_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  bool output_on_screen_;
  bool shown_;
  bool drawn_ = false;
  task_group painter_;
};

}  // namespace rdmio::cli
