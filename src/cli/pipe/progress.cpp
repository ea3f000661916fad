#include "cli/pipe/progress.hpp"

#include "cli/console.hpp"
#include "cli/pipe/terminal.hpp"

namespace rdmio::cli {
namespace {

constexpr duration redraw_interval = std::chrono::milliseconds(250);
constexpr std::string_view erase_rest_of_line = "\x1b[K";

}  // namespace

progress_line::progress_line(loop& owner)
    : loop_(owner),
      start_(owner.now()),
      output_on_screen_(is_terminal(STDOUT_FILENO)),
      shown_(is_terminal(STDERR_FILENO) && !(output_on_screen_ && is_terminal(STDIN_FILENO))),
      painter_(owner) {
  if (shown_) painter_.spawn(keep_drawing());
}

progress_line::~progress_line() {
  draw();
  if (drawn_) put(stderr, "\n");
}

void progress_line::add_received(std::size_t bytes) {
  received_ += bytes;
  if (!output_on_screen_) return;
  shown_ = false;
  if (std::exchange(drawn_, false)) put(stderr, fmt::format("\r{}", erase_rest_of_line));
}

task<> progress_line::keep_drawing() {
  while (shown_) {
    const auto slept = co_await loop_.sleep(redraw_interval);
    if (!slept) break;
    draw();
  }
}

void progress_line::draw() {
  if (!shown_ || in_background(STDERR_FILENO)) return;
  const std::chrono::duration<double> elapsed = std::max(loop_.now() - start_, duration(1));
  const auto sent = static_cast<double>(sent_);
  const auto received = static_cast<double>(received_);
  const std::string line = fmt::format(
      "sent {}, received {} in {:.1f} s ({}/s)", rounded_bytes(sent), rounded_bytes(received),
      elapsed.count(), rounded_bytes((sent + received) / elapsed.count()));
  // A line that wraps cannot be drawn over.
  put(stderr,
      fmt::format("\r{}{}", line.substr(0, columns_of(STDERR_FILENO) - 1), erase_rest_of_line));
  drawn_ = true;
}

}  // namespace rdmio::cli
