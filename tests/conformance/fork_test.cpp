// Children that are forked without `exec`.

#include <sys/wait.h>
#include <unistd.h>

#include "conformance/memory_fixture.hpp"
#include "support/child_process.hpp"

namespace rdmio::test {
namespace {

class forking : public memory_case {
 protected:
  /// Calls `work` in a child, while this process's loop runs on.
  testing::AssertionResult succeeds_in_child(const std::function<bool()>& work) {
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(std::chrono::duration_cast<std::chrono::seconds>(patience).count());
      try {
        ::_exit(work() ? 0 : 1);
      } catch (const std::exception& thrown) {
        std::cerr << "in the child: " << thrown.what() << '\n';
        ::_exit(2);
      }
    }
    int status = -1;
    while (::waitpid(child, &status, WNOHANG) == 0) idle(2ms);
    return testing::AssertionResult(status == 0) << "the child's status is " << status;
  }
};

INSTANTIATE_TEST_SUITE_P(, forking, testing::ValuesIn(subjects_but({"shared_"})), subject_name);

TEST_P(forking, a_child_hides_neither_its_parents_death_nor_its_address) {
  child_process peer({RDMIO_PEER, "listen", secured(environment_->listen_url())});
  const std::string url = peer.read_line();
  client_ = run(connect(*loop_, url, {.greeting = "fork"})).value();
  ASSERT_EQ(peer.read_line(), "the child runs");
  ASSERT_TRUE(transfers(client_, client_, {100}));

  peer.kill();
  const time_point died = loop_->now();
  EXPECT_FAILS(run(client_.receive()), errc::peer_lost);
  EXPECT_LT(loop_->now() - died, 1s);
  client_ = {};
  EXPECT_FAILS(run(connect(*loop_, url)), errc::refused);
  EXPECT_TRUE(eventually([&] { return listen(*loop_, url).has_value(); }));
}

TEST_P(forking, a_child_connects_and_listens_on_a_loop_of_its_own) {
  open();
  ASSERT_TRUE(works(client_, server_));
  const std::string parent = listener_.address();
  auto accepting = start(listener_.accept());
  EXPECT_TRUE(succeeds_in_child([&] {
    loop_ = environment_->make_loop({});
    connection to_parent = run(connect(*loop_, parent)).value();
    run(to_parent.send(holding(to_parent.allocate(200 * kib), pattern(200 * kib)))).value();
    run(to_parent.close()).value();
    open();
    return static_cast<bool>(works(client_, server_));
  }));
  connection from_child = accepting.wait().value();
  EXPECT_TRUE(is_pattern(next_text(from_child), 200 * kib));
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(forking, a_child_can_drop_what_it_has_inherited_but_not_run_it) {
  open();
  buffer owned = holding(server_.allocate(kib), pattern(kib));
  offer shared = share(owned, rights::read);
  ASSERT_OK(run(client_.send("kept")));
  std::optional<message> kept = run(server_.receive()).value();
  auto receiving = start(server_.receive());
  EXPECT_TRUE(succeeds_in_child([&] {
    bool refused = false;
    try {
      loop_->poll();
    } catch (const std::logic_error& thrown) {
      refused = std::string_view(thrown.what()).contains("fork");
    }
    shared = {};
    owned = {};
    kept.reset();
    client_.abort();
    server_ = {};
    listener_.close();
    listener_ = {};
    loop_.reset();
    return refused;
  }));

  std::string back(kib, '.');
  EXPECT_OK(run(client_.read(back, shared.remote)));
  EXPECT_EQ(back, pattern(kib));
  start(client_.send("still open"));
  EXPECT_EQ(receiving.wait().value().text(), "still open");
  ends newcomer = dial_and_accept();
  EXPECT_TRUE(works(newcomer.client, newcomer.server));
}

TEST_P(forking, a_child_that_goes_on_with_its_parents_task_is_stopped) {
  open();
  ASSERT_TRUE(works(client_, server_));
  pid_t child = -1;
  const auto forker = [&]() -> task<> {
    child = ::fork();
    (void)co_await loop_->sleep(1ms);
  };
  try {
    run(forker());
  } catch (const std::logic_error&) {
    if (child == 0) ::_exit(0);
  }
  if (child == 0) ::_exit(1);
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(works(client_, server_));
}

}  // namespace
}  // namespace rdmio::test
