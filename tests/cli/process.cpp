#include "cli/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <ostream>
#include <random>
#include <system_error>
#include <thread>

namespace rdmio::test {
namespace {

template <class Number>
Number checked(Number outcome, const char* call) {
  if (outcome < 0) throw std::system_error(errno, std::generic_category(), call);
  return outcome;
}

descriptor make_log() {
  descriptor log = make_file();
  checked(::fcntl(log.get(), F_SETFL, O_APPEND), "fcntl");
  return log;
}

void attach(int target, int given, int usual) {
  if (given == streams::closed) {
    ::close(target);
  } else {
    ::dup2(given == streams::usual ? usual : given, target);
  }
}

// The child is left unreaped, so that its id stays ours until the destructor.
siginfo_t peek(pid_t id) {
  siginfo_t info{};
  checked(::waitid(P_PID, id, &info, WEXITED | WNOHANG | WNOWAIT), "waitid");
  return info;
}

}  // namespace

void wait_until(std::string_view what, const std::function<bool()>& condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) throw std::runtime_error("gave up waiting for " + std::string(what));
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>(waited / 8, std::chrono::milliseconds(50)) +
        std::chrono::milliseconds(1));
  }
}

std::ostream& operator<<(std::ostream& out, const outcome& ended) {
  constexpr std::size_t longest = 4000;
  return out << "status " << ended.status << "\nstdout: " << ended.out.substr(0, longest)
             << "\nstderr: " << ended.err.substr(0, longest);
}

process::process(const words& command, const streams& given) : out_(make_log()), err_(make_log()) {
  const descriptor nothing = open_file("/dev/null", O_RDONLY);
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  id_ = checked(::fork(), "fork");
  if (id_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setsid();
  attach(STDIN_FILENO, given.in, nothing.get());
  attach(STDOUT_FILENO, given.out, out_.get());
  attach(STDERR_FILENO, given.err, err_.get());
  if (given.controlling) ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  ::execvp(arguments[0], arguments.data());
  std::perror(arguments[0]);
  ::_exit(127);
}

process::~process() {
  ::kill(id_, SIGKILL);
  ::kill(-id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

void process::signal(int number) const { checked(::kill(id_, number), "kill"); }
bool process::running() const { return peek(id_).si_pid == 0; }
std::string process::out() const { return contents_of(out_); }
std::string process::err() const { return contents_of(err_); }

outcome process::wait() const {
  try {
    wait_until("a process to end", [this] { return !running(); });
  } catch (const std::runtime_error& failure) {
    throw std::runtime_error(failure.what() + ("; its stderr: " + err()));
  }
  const siginfo_t info = peek(id_);
  return {info.si_status + (info.si_code == CLD_EXITED ? 0 : 128), out(), err()};
}

std::string process::address() const {
  constexpr std::string_view label = "listening on ";
  std::string url;
  wait_until("a server to listen", [&] {
    const bool alive = running();
    const std::string text = err() + out();
    const auto start = text.find(label);
    const auto end = text.find('\n', start);
    if (end == std::string::npos) {
      if (!alive) throw std::runtime_error("the server ended before it listened: " + text);
      return false;
    }
    url = text.substr(start + label.size(), end - start - label.size());
    return true;
  });
  return url;
}

words rdmio(words arguments) {
  arguments.insert(arguments.begin(), RDMIO_COMMAND);
  return arguments;
}

words shell(std::string script, const words& arguments) {
  words command{"bash", "-o", "pipefail", "-c", std::move(script), RDMIO_COMMAND};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

outcome run(const words& command, const streams& given) { return process(command, given).wait(); }

channel make_pipe() {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "pipe2");
  return {descriptor(ends[0]), descriptor(ends[1])};
}

descriptor make_file(std::string_view contents) {
  descriptor file(checked(::memfd_create("test", MFD_CLOEXEC), "memfd_create"));
  write_all(file, contents);
  checked(::lseek(file.get(), 0, SEEK_SET), "lseek");
  return file;
}

descriptor open_file(const char* path, int flags) {
  return descriptor(checked(::open(path, flags | O_CLOEXEC), path));
}

std::string contents_of(const descriptor& file) {
  std::string text;
  std::array<char, 65536> piece;
  while (const auto size = checked(
             ::pread(file.get(), piece.data(), piece.size(), static_cast<off_t>(text.size())),
             "pread")) {
    text.append(piece.data(), size);
  }
  return text;
}

void write_all(const descriptor& target, std::string_view bytes) {
  while (!bytes.empty()) {
    bytes.remove_prefix(checked(::write(target.get(), bytes.data(), bytes.size()), "write"));
  }
}

std::string read_up_to(const descriptor& source, std::size_t size) {
  constexpr auto limit = static_cast<int>(std::chrono::milliseconds(patience).count());
  std::string text;
  std::array<char, 65536> piece;
  while (text.size() < size) {
    pollfd watched{.fd = source.get(), .events = POLLIN, .revents = 0};
    if (::poll(&watched, 1, limit) == 0) throw std::runtime_error("gave up waiting for data");
    const auto wanted = std::min(piece.size(), size - text.size());
    const auto count = checked(::read(source.get(), piece.data(), wanted), "read");
    if (count == 0) break;
    text.append(piece.data(), count);
  }
  return text;
}

std::string random_bytes(std::size_t size, unsigned seed) {
  std::mt19937_64 generator(seed);
  std::string bytes(size, '\0');
  for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = generator();
    std::memcpy(&bytes[offset], &word, std::min(sizeof word, size - offset));
  }
  return bytes;
}

}  // namespace rdmio::test
