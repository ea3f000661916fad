// Kernels that have yet to run, copies that are late, and a driver that fails.

#include <thread>

#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/gpu_case.hpp"

namespace rdmio::test {
namespace {

constexpr long until_released = -1;
constexpr int out_of_memory = 2;

class gpu_waits : public gpu_case {
 protected:
  void SetUp() override { open(); }
  void TearDown() override {
    fake_cuda_hold_copies(0);
    fake_cuda_release_kernels();
    gpu_case::TearDown();
  }

  void launch_fill(const memory_view& bytes, char with) {
    fake_cuda_launch_fill(stream_, address_of(bytes).data(), with, bytes.size(), until_released);
  }
  /// `into` gets what the kernel finds.
  void launch_read(const memory_view& bytes, std::string& into) {
    into.resize(bytes.size());
    fake_cuda_launch_read(stream_, into.data(), address_of(bytes).data(), bytes.size(),
                          until_released);
  }

  void* stream_ = fake_cuda_stream(0, 1);
  void* other_stream_ = fake_cuda_stream(0, 1);
};
INSTANTIATE_TEST_SUITE_P(, gpu_waits, testing::ValuesIn(subjects()), subject_name);

TEST_P(gpu_waits, nothing_is_sent_that_a_kernel_has_yet_to_write) {
  for (const gpu_stream work : {gpu_stream(), gpu_stream(stream_)}) {
    const memory source = blank(200 * kib);
    std::string owned(source.size(), '.');
    const offer shared = share(owned, rights::write);
    launch_fill(source, 'k');
    auto sending = start(client_.send(source).after(work));
    auto writing = start(client_.write_then_send(source, shared.remote, 0, "written").after(work));
    auto exposing = start(client_.expose(source, rights::read).after(work));
    idle();
    EXPECT_FALSE(sending.done() || writing.done() || exposing.done());
    ASSERT_OK(run(client_.send("passes").independent()));
    EXPECT_EQ(next_text(server_), "passes");

    fake_cuda_release_kernels();
    EXPECT_TRUE(next_text(server_) == std::string(source.size(), 'k'));
    EXPECT_EQ(next_text(server_), "written");
    EXPECT_TRUE(owned == std::string(source.size(), 'k'));
    EXPECT_OK(sending.wait());
    EXPECT_OK(writing.wait());
    EXPECT_OK(exposing.wait());
  }
}

TEST_P(gpu_waits, nothing_is_overwritten_that_a_kernel_has_yet_to_read) {
  for (const std::size_t size : {std::size_t{100}, 900 * kib}) {
    const memory room = blank(2 * size);
    const memory source = filled(pattern(size));
    const offer shared = share(source, rights::read);
    std::string seen;
    launch_read(room, seen);
    auto receiving = start(client_.receive_into(room.view(0, size)));
    auto next = start(client_.receive());
    auto reading = start(client_.read(room.view(size), shared.remote));
    ASSERT_OK(run(server_.send(source).after(other_stream_)));
    ASSERT_OK(run(server_.send("second")));
    ASSERT_OK(run(server_.flush()));
    auto last = start(client_.receive());
    ASSERT_OK(run(server_.send("third")));
    idle();
    EXPECT_FALSE(receiving.done() || reading.done() || next.done() || last.done());

    fake_cuda_release_kernels();
    EXPECT_EQ(receiving.wait().value(), size);
    EXPECT_EQ(next.wait().value().text(), "second");
    EXPECT_EQ(last.wait().value().text(), "third");
    EXPECT_OK(reading.wait());
    EXPECT_TRUE(seen == std::string(2 * size, '.'));
    EXPECT_TRUE(text_of(room) == pattern(size) + pattern(size));
  }
}

TEST_P(gpu_waits, work_that_is_launched_after_the_call_is_not_waited_for) {
  const memory source = filled("early");
  const memory unrelated = blank(8);
  auto sending = start(client_.send(source).after(stream_));
  const gpu_fence before = gpu_fence::record(source, stream_).value();
  launch_fill(unrelated, 'k');
  auto waiting = start(loop_->wait_for(gpu_fence::record(source).value()));
  EXPECT_EQ(next_text(server_), "early");
  EXPECT_OK(run(loop_->wait_for(before)));
  EXPECT_FALSE(waiting.done());
  fake_cuda_release_kernels();
  EXPECT_OK(waiting.wait());
}

TEST_P(gpu_waits, cancelling_does_not_wait_for_a_kernel_and_loses_no_message) {
  const memory bytes = blank(200 * kib);
  std::string owned(bytes.size(), '.');
  const offer shared = share(owned, rights::read_write);
  launch_fill(bytes, 'k');
  ASSERT_OK(run(server_.send("kept")));
  EXPECT_FAILS(run(client_.receive_into(bytes).timeout(5ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.send(bytes).timeout(5ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.write(bytes, shared.remote).timeout(5ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.read(bytes, shared.remote).timeout(5ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.expose(bytes, rights::read).timeout(5ms)), errc::timed_out);
  EXPECT_EQ(next_text(client_), "kept");
  EXPECT_TRUE(works(client_, server_));

  for (const char* const text : {"first", "second", "unread"}) ASSERT_OK(run(server_.send(text)));
  auto stuck = start(client_.receive_into(bytes));
  auto behind = start(client_.receive());
  idle();
  stuck.cancel();
  EXPECT_EQ(behind.wait().value().text(), "first");
  EXPECT_EQ(next_text(client_), "second");

  auto receiving = start(client_.receive_into(bytes));
  behind = start(client_.receive());
  server_.abort();
  ASSERT_TRUE(eventually([this] { return !client_.is_open(); }));
  client_ = {};
  EXPECT_FAILS(receiving.wait(), errc::closed);
  EXPECT_FAILS(behind.wait(), errc::closed);
  EXPECT_EQ(owned.find_first_not_of('.'), std::string::npos);
}

TEST_P(gpu_waits, a_driver_call_that_fails_at_the_start_fails_only_its_operation) {
  const memory bytes = blank(200 * kib);
  std::string owned(bytes.size(), '.');
  const offer shared = share(owned, rights::read_write);
  ASSERT_OK(run(server_.send("kept")));
  for (const char* const call : {"cuStreamCreate", "cuEventCreate", "cuEventQuery"}) {
    fake_cuda_fail(call, 0, out_of_memory);
    const std::string words = "GPU 0 is out of memory: "s + call;
    EXPECT_FAILS(run(client_.send(bytes).after(stream_)), errc::no_resources, words);
    EXPECT_FAILS(run(client_.receive_into(bytes).after(stream_)), errc::no_resources, words);
    EXPECT_FAILS(run(client_.write(bytes, shared.remote).after(stream_)), errc::no_resources,
                 words);
    EXPECT_FAILS(run(client_.expose(bytes, rights::read).after(stream_)), errc::no_resources,
                 words);
    fake_cuda_stop_failing();
  }
  const memory elsewhere = on_gpu("other", 1);
  EXPECT_FAILS(run(client_.send(bytes, elsewhere)), errc::invalid_argument, "two GPUs");
  EXPECT_EQ(run(client_.receive_into(bytes)).value(), 4);
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(gpu_waits, whichever_driver_call_fails_nothing_wrong_succeeds_and_nothing_hangs) {
  const std::string content = pattern(600 * kib);
  const memory source = filled(content);
  const memory room = blank(content.size());
  const memory owned = blank(content.size());
  for (long nth = 1; nth < 600; nth += 1 + nth / 12) {
    spoil(room, '.');
    spoil(owned, '.');
    open();
    const offer shared = share(owned, rights::write);
    fake_cuda_fail(std::array{"cuEventQuery", "cuEventRecord", "cuMemcpyAsync"}[nth % 3],
                   1 + nth / 30, 0);
    auto receiving = start(server_.receive_into(room));
    const auto sent = run(client_.send(source));
    const auto written = run(client_.write(source, shared.remote));
    if (!sent) receiving.cancel();
    const auto received = receiving.wait();
    fake_cuda_stop_failing();
    if (received) {
      ASSERT_TRUE(text_of(room) == content) << nth;
    }
    if (written) {
      ASSERT_TRUE(text_of(owned) == content) << nth;
    }
    for (const error* const each : {failure_of(sent), failure_of(written), failure_of(received)})
      ASSERT_FALSE(each != nullptr && *each == errc::timed_out) << nth;
  }
}

TEST_P(gpu_waits, a_crash_ends_the_connection_with_the_drivers_words) {
  const memory source = filled(pattern(100));
  ASSERT_OK(run(client_.send(source)));
  fake_cuda_crash(0);
  EXPECT_FAILS(run(client_.send(source).after(gpu_stream::none())), errc::io_error, "GPU 0: cu");
  fake_cuda_reset();
}

/// On a simulated card the loop has no threads, and so waits for its copies.
using late_copies = gpu_waits;
INSTANTIATE_TEST_SUITE_P(
    , late_copies, testing::ValuesIn(subjects_but({"connectx", "shared_", "e810", "psk_connectx"})),
    subject_name);

TEST_P(late_copies, keep_a_cancelled_operation_from_completing_but_not_the_loop_from_running) {
  const memory bytes = blank(100 * kib);
  std::string owned = pattern(bytes.size());
  const offer shared = share(owned, rights::read_write);
  const auto check = [&](auto work) {
    fake_cuda_hold_copies(1);
    auto held = start(std::move(work));
    ASSERT_TRUE(eventually([] { return fake_cuda_running_copies() > 0; }));
    held.cancel();
    EXPECT_TRUE(others_go_on());
    EXPECT_FALSE(held.done());
    fake_cuda_hold_copies(0);
    static_cast<void>(held.wait());
    EXPECT_EQ(fake_cuda_running_copies(), 0);
  };
  check(client_.send(bytes));
  check(client_.write(bytes, shared.remote));
  check(client_.read(bytes, shared.remote));
  ASSERT_OK(run(server_.send("hello")));
  check(client_.receive_into(bytes));
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(late_copies, have_ended_when_a_destructor_or_an_abort_returns) {
  const memory bytes = blank(100 * kib);
  const std::string content = pattern(bytes.size());
  const auto ends_copies = [this](auto let_go) {
    ASSERT_TRUE(eventually([] { return fake_cuda_running_copies() > 0; }));
    const std::jthread later([] {
      std::this_thread::sleep_for(10ms);
      fake_cuda_hold_copies(0);
    });
    let_go();
    EXPECT_EQ(fake_cuda_running_copies(), 0);
  };
  for (const bool writes : {true, false}) {
    offer shared = share(bytes, rights::read_write);
    std::string room(bytes.size(), '.');
    fake_cuda_hold_copies(1);
    auto moving = writes ? start(client_.write(content, shared.remote))
                         : start(client_.read(room, shared.remote));
    ends_copies([&] { shared.local = {}; });
    static_cast<void>(moving.wait());
  }

  fake_cuda_hold_copies(1);
  std::optional<task_group> doomed(std::in_place, *loop_);
  doomed->spawn(client_.send(bytes));
  ends_copies([&] { doomed.reset(); });
  EXPECT_TRUE(works(client_, server_));

  fake_cuda_hold_copies(1);
  start(client_.send(bytes));
  ends_copies([&] { client_.abort(); });
}

TEST_P(late_copies, of_one_connection_do_not_hold_up_the_end_of_another) {
  const memory bytes = blank(100 * kib);
  std::string owned(bytes.size(), '.');
  auto other = dial_and_accept();
  const offer shared = share(other.server, other.client, owned, rights::write);
  fake_cuda_hold_copies(1);
  start(client_.send(bytes));
  ASSERT_TRUE(eventually([] { return fake_cuda_running_copies() > 0; }));
  launch_fill(bytes, 'k');
  std::optional<task_group> doomed(std::in_place, *loop_);
  doomed->spawn(other.client.write(bytes, shared.remote).timeout(1ms));
  idle();
  other.client = {};
  doomed.reset();
  EXPECT_GT(fake_cuda_running_copies(), 0);
}

TEST_P(late_copies, keep_back_what_follows_a_write_even_if_that_is_cancelled) {
  const memory owned = blank(4 * kib);
  const offer shared = share(owned, rights::write);
  const std::string content = pattern(owned.size());
  for (const bool independent : {false, true}) {
    fake_cuda_hold_copies(1);
    auto write = client_.write(content, shared.remote);
    auto writing = start(independent ? std::move(write).independent() : std::move(write));
    ASSERT_TRUE(eventually([] { return fake_cuda_running_copies() > 0; }));
    writing.cancel();
    EXPECT_FAILS(writing.wait(), errc::cancelled);
    start(client_.send("it is yours again"));
    auto told = start(server_.receive());
    idle();
    EXPECT_FALSE(told.done());
    fake_cuda_hold_copies(0);
    EXPECT_OK(told.wait());
    EXPECT_EQ(fake_cuda_running_copies(), 0);
  }
}

TEST_P(late_copies, overlap_with_the_transfer_of_one_message) {
  const std::string content = pattern(16 * mib);
  const memory source = filled(content);
  const memory room = blank(content.size());
  auto receiving = start(server_.receive_into(room));
  auto sending = start(client_.send(source));
  const auto moved = [](const connection& end) {
    return end.stats().gpu_staged_bytes + end.stats().gpu_shared_bytes;
  };
  ASSERT_TRUE(eventually([&] { return moved(server_) > 0; }));
  EXPECT_LT(moved(client_), content.size());
  ASSERT_OK(receiving.wait());
  EXPECT_TRUE(text_of(room) == content);
}

TEST_P(late_copies, are_no_business_of_the_loops_thread) {
  const memory here = blank(2 * mib);
  const memory there = blank(2 * mib);
  std::jthread([&] {
    const offer shared = share(there, rights::read_write);
    auto receiving = start(server_.receive_into(there));
    EXPECT_OK(run(client_.send(here)));
    EXPECT_OK(receiving.wait());
    EXPECT_OK(run(client_.write(here, shared.remote)));
    EXPECT_OK(run(client_.read(here, shared.remote)));
    EXPECT_STREQ(fake_cuda_blocking_call(0), nullptr);
  }).join();
}

}  // namespace
}  // namespace rdmio::test
