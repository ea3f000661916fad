// What goes on while a worker thread has yet to register some memory.

#include <rdmio/listener.hpp>

#include <latch>

#include "campaign/rig.hpp"
#include "loop/workers.hpp"

namespace rdmio::campaign {
namespace {

using namespace std::string_view_literals;

/// The loop's one worker is kept busy until `release`.
class slow_registration : public testing::Test {
 public:
  ~slow_registration() override { release(); }

 protected:
  static constexpr std::size_t size = 5 * mib;

  slow_registration() {
    // Soft limits are the process's, and an earlier case may have lowered this one.
    set_locked_limit(usual_locked_limit);
    std::tie(client_, server_) = connect_ends();
    std::tie(neighbour_, its_peer_) = connect_ends();
  }

  std::pair<connection, connection> connect_ends() {
    connection dialled = loop_.run(connect(loop_, door_.address())).value();
    return {std::move(dialled), loop_.run(door_.accept()).value()};
  }

  template <class Operation>
  void start(Operation work, std::optional<typename Operation::result_type>& outcome) {
    std::move(work).then([&outcome](auto given) { outcome.emplace(std::move(given)); });
  }

  void expect_that_others_go_on() {
    loop_.run(loop_.sleep(10ms)).value();
    ASSERT_OK(loop_.run(neighbour_.send("ping")));
    EXPECT_EQ(loop_.run(its_peer_.receive()).value().text(), "ping");
  }

  void release() {
    if (!gate_->try_wait()) gate_->count_down();
  }

  template <class Outcome>
  void await(const std::optional<Outcome>& outcome) {
    release();
    while (!outcome) loop_.run(loop_.sleep(1ms)).value();
  }

  sim::fabric fabric_;
  std::string bytes_ = std::string(size, 'b');
  loop loop_{{.clock = &fabric_.clock(), .worker_threads = 1}};
  listener door_ = listen(loop_, server_url).value();
  std::shared_ptr<std::latch> gate_ = std::make_shared<std::latch>(1);
  detail::worker_call busy_ =
      detail::worker_call::start(detail::core_of(loop_), [gate = gate_] { gate->wait(); }).value();
  memory pinned_ = loop_.pin(bytes_).value();
  connection client_;
  connection server_;
  connection neighbour_;
  connection its_peer_;
};

TEST_F(slow_registration, holds_up_a_send_and_what_follows_it) {
  std::optional<result<>> first;
  std::optional<result<>> second;
  start(client_.send(pinned_.view(0, mib)), first);
  start(client_.send("behind"), second);
  expect_that_others_go_on();
  EXPECT_FALSE(first || second);
  await(first);
  EXPECT_TRUE(loop_.run(server_.receive()).value().text() == std::string(mib, 'b'));
  EXPECT_EQ(loop_.run(server_.receive()).value().text(), "behind");
  EXPECT_EQ(client_.stats().zero_copy_sends, 1U);
}

TEST_F(slow_registration, holds_up_a_window_but_no_other_and_outlasts_a_path) {
  std::optional<result<window>> offered;
  start(server_.expose(bytes_, rights::read), offered);
  std::string small(16, 's');
  EXPECT_OK(loop_.run(server_.expose(small, rights::read)));
  while (fabric_.fail_queue_pair("sim0")) continue;
  expect_that_others_go_on();
  EXPECT_FALSE(offered);
  await(offered);
  ASSERT_OK(loop_.run(server_.send("there")));
  ASSERT_OK(loop_.run(client_.receive()));
  ASSERT_OK(loop_.run(client_.read(small, offered->value().remote(), size - 16)));
  EXPECT_EQ(small, std::string(16, 'b'));
}

TEST_F(slow_registration, holds_up_a_read_and_a_receive_into_that_memory) {
  const buffer source = loop_.allocate(256 * kib).value();
  const window offered = loop_.run(server_.expose(source, rights::read)).value();
  ASSERT_OK(loop_.run(server_.send("there")));
  ASSERT_OK(loop_.run(client_.receive()));
  std::optional<result<>> read;
  std::optional<result<>> sent;
  std::optional<result<std::size_t>> received;
  start(client_.read(pinned_.view(0, source.size()), offered.remote()), read);
  start(client_.receive_into(pinned_.view(source.size(), source.size())), received);
  start(server_.send(source), sent);
  expect_that_others_go_on();
  EXPECT_FALSE(read || received);
  await(sent);
  EXPECT_TRUE(read->has_value() && received->has_value());
  EXPECT_EQ(bytes_.find('b'), 2 * source.size());
  EXPECT_EQ(client_.stats().copy_fallbacks, 0U);
}

TEST_F(slow_registration, that_fails_is_not_begun_again_by_those_who_waited) {
  const std::array<memory_view, 2> parts{pinned_.view(0, 256 * kib), pinned_.view(mib, 256 * kib)};
  std::optional<result<>> sent;
  start(client_.send(std::span<const memory_view>(parts)), sent);
  fabric_.fail_call("ibv_reg_mr", ENOMEM);
  await(sent);
  EXPECT_OK(*sent);
  EXPECT_LT(loop_.stats().process_pinned_bytes, size);
}

TEST_F(slow_registration, delays_no_deadline) {
  std::string small(16, 's');
  const window offered = loop_.run(server_.expose(small, rights::read_write)).value();
  ASSERT_OK(loop_.run(server_.send("there")));
  ASSERT_OK(loop_.run(client_.receive()));
  const duration before = fabric_.elapsed();
  EXPECT_FAILS(loop_.run(client_.send(pinned_.view(0, mib)).timeout(1ms)), errc::timed_out);
  EXPECT_FAILS(loop_.run(client_.expose(pinned_, rights::write).timeout(1ms)), errc::timed_out);
  EXPECT_FAILS(loop_.run(client_.read(pinned_.view(0, 16), offered.remote()).timeout(1ms)),
               errc::timed_out);
  EXPECT_LT(fabric_.elapsed() - before, 10ms);
  pinned_ = {};
  EXPECT_OK(loop_.run(client_.write("written"sv, offered.remote())));
  EXPECT_OK(loop_.run(client_.close()));
}

}  // namespace
}  // namespace rdmio::campaign
