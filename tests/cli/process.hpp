#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace rdmio::test {

using detail::descriptor;
using words = std::vector<std::string>;

/// Only a fault makes a test wait this long.
inline constexpr std::chrono::seconds patience{90};

/// Throws, naming `what`, if `condition` does not come true in time.
void wait_until(std::string_view what, const std::function<bool()>& condition);

struct outcome {
  /// The exit status, or 128 plus the signal.
  int status = 0;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& out, const outcome& ended);

/// Descriptors for a child. By default it reads /dev/null and its output is captured.
struct streams {
  static constexpr int usual = -1;
  static constexpr int closed = -2;

  int in = usual;
  int out = usual;
  int err = usual;
  /// Makes `in` the child's controlling terminal.
  bool controlling = false;
};

/// A child in a session of its own, whose process group is killed with this object.
class process {
 public:
  explicit process(const words& command, const streams& given = {});
  process(const process&) = delete;
  ~process();

  pid_t id() const noexcept { return id_; }
  void signal(int number) const;
  bool running() const;
  outcome wait() const;

  std::string out() const;
  std::string err() const;
  /// Waits for the line "listening on URL" in either output, and gives the URL.
  std::string address() const;

 private:
  descriptor out_;
  descriptor err_;
  pid_t id_ = 0;
};

/// The built command with these arguments.
words rdmio(words arguments);
/// A bash script with pipefail. $0 is the built command, and the arguments are $1 and up.
words shell(std::string script, const words& arguments = {});
outcome run(const words& command, const streams& given = {});

struct channel {
  descriptor reader;
  descriptor writer;
};

channel make_pipe();
/// Without a name, and positioned at its start.
descriptor make_file(std::string_view contents = {});
descriptor open_file(const char* path, int flags);
std::string contents_of(const descriptor& file);
void write_all(const descriptor& target, std::string_view bytes);
/// Reads `size` bytes, or up to the end.
std::string read_up_to(const descriptor& source, std::size_t size = std::string::npos);
std::string random_bytes(std::size_t size, unsigned seed);

}  // namespace rdmio::test
