// `rdmio pipe` with each kind of standard input and output.

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <thread>

#include "cli/fixture.hpp"

namespace rdmio::test {
namespace {

/// More than the windows and buffers between two ends hold.
constexpr std::size_t plenty = 16 * mib;

words listening() { return rdmio({"pipe", "--listen", any_tcp_port}); }
words connecting(const process& listener) { return rdmio({"pipe", listener.address()}); }

outcome send_to(const process& listener, std::string_view bytes) {
  return run(connecting(listener), {.in = make_file(bytes).get()});
}

/// Gives a wrong early exit the time to happen.
void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }

class terminal {
 public:
  terminal() : master_(open_file("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK)) {
    std::array<char, 64> name{};
    if (::unlockpt(master_.get()) != 0 ||
        ::ptsname_r(master_.get(), name.data(), name.size()) != 0) {
      throw std::runtime_error("cannot make a terminal");
    }
    device_ = open_file(name.data(), O_RDWR | O_NOCTTY);
  }

  int fd() const noexcept { return device_.get(); }
  void type(std::string_view keys) const { write_all(master_, keys); }

  /// Waits for `text`, and gives all that has been shown.
  std::string await(std::string_view text) {
    wait_until(text, [&] {
      std::array<char, 4096> piece{};
      const ssize_t size = ::read(master_.get(), piece.data(), piece.size());
      if (size > 0) screen_.append(piece.data(), size);
      return screen_.contains(text);
    });
    return screen_;
  }

 private:
  descriptor master_;
  descriptor device_;
  std::string screen_;
};

class pipe_on_host : public on_endpoint {};

TEST_P(pipe_on_host, carries_an_archive_intact) {
  const process receiver(shell(R"("$0" pipe --listen "$1" | sha256sum)", {url()}));
  const std::string script = R"(
    exec 3>&1
    archive | { tee /dev/fd/4 | sha256sum >&3; } 4>&1 | "$0" pipe "$1")";
  const outcome sent = with_archive(GetParam().archive_mib, script, receiver.address());
  ASSERT_TRUE(succeeded(sent));
  EXPECT_EQ(sent.out.find(' '), 64);
  EXPECT_TRUE(succeeded(receiver.wait(), sent.out));
}

TEST_P(pipe_on_host, carries_both_directions_at_once) {
  // Each is more than a window and the buffers on its way hold.
  const std::string there = random_bytes(6 * mib + 1, 1);
  const std::string back = random_bytes(6 * mib + 2, 2);
  const descriptor listener_output = make_file();
  const process listener(rdmio({"pipe", "--listen", url()}),
                         {.in = make_file(back).get(), .out = listener_output.get()});
  const outcome client = run(rdmio({"pipe", listener.address()}), {.in = make_file(there).get()});
  EXPECT_EQ(client.status, 0) << client.err;
  EXPECT_EQ(client.err, "");
  EXPECT_TRUE(succeeded(listener.wait()));
  EXPECT_TRUE(same_bytes(client.out, back));
  EXPECT_TRUE(same_bytes(contents_of(listener_output), there));
}

TEST_P(pipe_on_host, a_full_disk_fails_both_ends) {
  const process receiver(rdmio({"pipe", "--listen", url()}),
                         {.out = open_file("/dev/full", O_WRONLY).get()});
  const outcome sent = run(rdmio({"pipe", receiver.address()}), {.in = make_file("x").get()});
  EXPECT_TRUE(failed(sent, "the peer failed: cannot write to standard output: No space left"));
  EXPECT_TRUE(failed(receiver.wait(), "cannot write to standard output: No space left"));
}

INSTANTIATE_ON_ENDPOINTS(pipe_on_host);

TEST(pipe_ending, needs_no_data) {
  const process listener(listening(), {.in = streams::closed});
  EXPECT_TRUE(succeeded(run(connecting(listener))));
  const outcome ended = listener.wait();
  EXPECT_TRUE(succeeded(ended));
  EXPECT_EQ(ended.out, "");
  EXPECT_EQ(ended.err, "listening on " + listener.address() + '\n');
}

TEST(pipe_ending, comes_by_itself_at_a_terminal) {
  for (const std::string data : {"data", ""}) {
    const terminal keyboard;
    const process listener(listening(), {.in = keyboard.fd(), .controlling = true});
    EXPECT_TRUE(succeeded(send_to(listener, data)));
    EXPECT_TRUE(succeeded(listener.wait()));
    EXPECT_EQ(listener.out(), data);
  }
}

TEST(pipe_ending, comes_by_itself_in_a_background_job_which_takes_no_keys) {
  const terminal keyboard;
  keyboard.type("for the shell\n");
  const process job(shell(R"(exec 3>&2 2>&0; set -m; "$0" pipe --listen "$1" 2>&3 &
                             wait $! && read -r line && echo ", $line")",
                          {any_tcp_port}),
                    {.in = keyboard.fd(), .controlling = true});
  const outcome sent = send_to(job, "data");
  EXPECT_TRUE(succeeded(sent));
  EXPECT_EQ(sent.out, "");
  EXPECT_TRUE(succeeded(job.wait(), "data, for the shell\n"));
}

TEST(pipe_ending, waits_for_someone_who_has_come_to_type) {
  const terminal screen;
  const process listener(listening());
  const process typist(connecting(listener),
                       {.in = screen.fd(), .out = screen.fd(), .controlling = true});
  screen.type("first\n");
  wait_until("the first line", [&] { return listener.out() == "first\n"; });
  linger();
  screen.type("second\n\x04");
  EXPECT_TRUE(succeeded(typist.wait()));
  EXPECT_TRUE(succeeded(listener.wait(), "first\nsecond\n"));
}

TEST(pipe_ending, of_one_direction_shows_while_the_other_goes_on) {
  channel input = make_pipe();
  channel output = make_pipe();
  const process listener(listening(), {.in = input.reader.get(), .out = output.writer.get()});
  output.writer.reset();
  const process client(connecting(listener), {.in = make_file("question").get()});
  EXPECT_EQ(read_up_to(output.reader), "question");
  linger();
  write_all(input.writer, "answer");
  input.writer.reset();
  EXPECT_TRUE(succeeded(client.wait(), "answer"));
  EXPECT_TRUE(succeeded(listener.wait()));
}

TEST(pipe_ending, waits_until_the_peer_has_written_everything) {
  // Small enough for the peer's library to hold, and too large for its output to take.
  const std::string data = random_bytes(mib + mib / 2, 1);
  const channel output = make_pipe();
  const process listener(listening(), {.out = output.writer.get()});
  const process client(connecting(listener), {.in = make_file(data).get()});
  std::string received = read_up_to(output.reader, 1);
  linger();
  EXPECT_TRUE(client.running());
  received += read_up_to(output.reader, data.size() - 1);
  EXPECT_TRUE(same_bytes(received, data));
  EXPECT_TRUE(succeeded(client.wait()));
  EXPECT_TRUE(succeeded(listener.wait()));
}

TEST(pipe_streams, a_blocked_output_does_not_stall_the_other_direction) {
  const std::string there = random_bytes(plenty, 1);
  const std::string back = random_bytes(plenty, 2);
  const channel input = make_pipe();
  const channel stuck = make_pipe();
  const channel flowing = make_pipe();
  const process listener(listening(), {.in = input.reader.get(), .out = stuck.writer.get()});
  const process client(connecting(listener),
                       {.in = make_file(there).get(), .out = flowing.writer.get()});
  const std::string start = read_up_to(stuck.reader, 1);
  const process feeder({"cat"}, {.in = make_file(back).get(), .out = input.writer.get()});
  EXPECT_TRUE(same_bytes(read_up_to(flowing.reader, plenty), back));

  for (const descriptor* shared : {&input.reader, &stuck.writer, &flowing.writer}) {
    EXPECT_EQ(::fcntl(shared->get(), F_GETFL) & O_NONBLOCK, 0);
  }
  EXPECT_TRUE(same_bytes(start + read_up_to(stuck.reader, plenty - 1), there));
}

TEST(pipe_streams, one_non_blocking_socket_serves_as_both) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  const descriptor ours(ends[0]);
  const descriptor theirs(ends[1]);
  ASSERT_EQ(::fcntl(theirs.get(), F_SETFL, O_NONBLOCK), 0);

  const std::string data = random_bytes(2 * mib, 1);
  const process listener(listening(), {.in = theirs.get(), .out = theirs.get()});
  const process client(connecting(listener), {.in = make_file(data).get()});
  EXPECT_TRUE(same_bytes(read_up_to(ours), data));
  write_all(ours, "thanks");
  ::shutdown(ours.get(), SHUT_WR);
  EXPECT_TRUE(succeeded(client.wait(), "thanks"));
  EXPECT_TRUE(succeeded(listener.wait()));
  EXPECT_NE(::fcntl(theirs.get(), F_GETFL) & O_NONBLOCK, 0);
}

TEST(pipe_failure, an_output_that_closes_fails_both_ends) {
  channel output = make_pipe();
  const process listener(listening(), {.out = output.writer.get()});
  const process client(connecting(listener), {.in = open_file("/dev/zero", O_RDONLY).get()});
  EXPECT_EQ(read_up_to(output.reader, mib).size(), mib);
  output.reader.reset();
  EXPECT_TRUE(failed(listener.wait(), "cannot write to standard output: Broken pipe"));
  EXPECT_TRUE(failed(client.wait(), "the peer failed: cannot write to standard output"));
}

TEST(pipe_failure, a_missing_output_is_reported_while_the_sender_is_idle) {
  const channel input = make_pipe();
  write_all(input.writer, "x");
  const process listener(listening(), {.out = streams::closed});
  EXPECT_TRUE(failed(run(connecting(listener), {.in = input.reader.get()}), "the peer failed"));
  EXPECT_TRUE(failed(listener.wait(), "cannot write to standard output"));
}

TEST(pipe_failure, an_unreadable_input_fails_both_ends) {
  const process listener(listening());
  EXPECT_TRUE(failed(run(connecting(listener), {.in = open_file("/", O_RDONLY).get()}),
                     "cannot read standard input: Is a directory"));
  EXPECT_TRUE(failed(listener.wait(), "the peer failed: cannot read standard input"));
}

TEST(pipe_failure, a_sender_killed_between_writes_is_not_taken_for_the_end) {
  const channel input = make_pipe();
  write_all(input.writer, "half");
  const process listener(listening());
  const process client(connecting(listener), {.in = input.reader.get()});
  wait_until("the first half", [&] { return listener.out() == "half"; });
  client.signal(SIGKILL);
  EXPECT_TRUE(failed(listener.wait(), "the transfer is incomplete"));
}

TEST(pipe_failure, a_stranger_is_turned_away_and_the_listener_waits_on) {
  const process listener(listening());
  EXPECT_TRUE(failed(run(rdmio({"ping", listener.address()})), "talks only to `rdmio pipe`"));
  EXPECT_TRUE(succeeded(send_to(listener, "data")));
  EXPECT_TRUE(succeeded(listener.wait(), "data"));
}

TEST(pipe_progress, is_redrawn_on_a_terminal_and_left_with_the_totals) {
  terminal screen;
  channel input = make_pipe();
  const process listener(listening());
  const process client(connecting(listener), {.in = input.reader.get(), .err = screen.fd()});
  write_all(input.writer, std::string(1024, 'x'));
  EXPECT_FALSE(screen.await("\rsent 1.00 KiB, received 0 B in ").contains('\n'));
  write_all(input.writer, std::string(1024, 'x'));
  input.writer.reset();
  EXPECT_TRUE(succeeded(client.wait()));
  EXPECT_TRUE(screen.await("\n").contains("\rsent 2.00 KiB, received 0 B in "));
}

TEST(pipe_progress, stays_out_of_data_on_the_same_terminal) {
  terminal screen;
  const process listener(listening(), {.in = make_file("a line\n").get()});
  EXPECT_TRUE(succeeded(run(connecting(listener), {.out = screen.fd(), .err = screen.fd()})));
  ASSERT_EQ(::write(screen.fd(), "$", 1), 1);
  EXPECT_TRUE(screen.await("$").ends_with("a line\r\n$"));
}

}  // namespace
}  // namespace rdmio::test
