#include "loop/log_queue.hpp"

#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t most_records_per_turn = 4096;

/// Most of a peer's text has been escaped already, and its backslashes should stay as they are.
std::string one_printable_line(std::string_view text) {
  std::string line;
  for (const char& each : text) line += each == '\\' ? "\\" : printable({&each, 1});
  return line;
}

}  // namespace

log_queue::log_queue(scheduler& loop, const loop_options& options) noexcept
    : loop_(loop), listener_(options.log) {
  delivery_.next = continuation::to<&log_queue::deliver>(this);
}

void log_queue::add_text(log_level level, std::string_view text) {
  if (waiting_.size() < most_records_per_turn) {
    waiting_.emplace_back(level, one_printable_line(text));
  } else {
    ++dropped_;
  }
}

void log_queue::deliver() noexcept {
  auto records = std::exchange(waiting_, {});
  if (dropped_ > 0) {
    had_memory([&] {
      records.emplace_back(log_level::warning,
                           std::to_string(dropped_) + " more records were dropped");
      dropped_ = 0;
    });
  }
  for (const auto& [level, text] : records) {
    try {
      listener_({level, text});
    } catch (...) {
      loop_.report(std::current_exception());
    }
  }
}

}  // namespace rdmio::detail
