// Windows and transfers with a peer that is stopped or killed, and across `fork`.

#include <sys/wait.h>
#include <unistd.h>

#include "conformance/memory_fixture.hpp"
#include "support/child_process.hpp"

namespace rdmio::test {
namespace {

class memory_processes : public memory_case {
 protected:
  /// Connects `client_` to another process.
  void meet_peer(std::string_view greeting, const connection_options& options = {}) {
    peer_.emplace(
        std::vector<std::string>{RDMIO_PEER, "listen", secured(environment_->listen_url())});
    const std::string url = peer_->read_line();
    client_ = run(connect(*loop_, url, {.greeting = greeting, .connection = options})).value();
  }

  remote_window meet_owner(const connection_options& options = {}) {
    meet_peer("window", options);
    return remote_window::decode(run(client_.receive()).value().bytes()).value();
  }

  std::optional<child_process> peer_;
};

INSTANTIATE_TEST_SUITE_P(, memory_processes, testing::ValuesIn(subjects_but({"shared_", "verbs_"})),
                         subject_name);

TEST_P(memory_processes, a_card_with_keys_serves_a_stopped_owner_and_all_else_waits_for_it) {
  const remote_window there = meet_owner();
  const buffer source = filled(pattern(256 * kib));
  buffer back = blank(source.size());
  peer_->pause();
  auto writing = start(client_.write(source, there, 8));
  auto reading = start(client_.read(back, there, 8));
  if (!has_keys()) {
    idle();
    EXPECT_FALSE(writing.done() || reading.done());
    peer_->resume();
  }
  EXPECT_OK(writing.wait());
  EXPECT_OK(reading.wait());
  EXPECT_TRUE(text_of(back) == text_of(source));
}

TEST_P(memory_processes, revoke_gives_up_on_a_stopped_peer_after_the_grace_period) {
  constexpr auto grace = 300ms;
  meet_peer("writer", {.grace_period = grace});
  buffer owned = blank(64 * kib);
  window offered = run(client_.expose(owned, rights::write)).value();
  ASSERT_OK(run(client_.send(offered.remote().encode())));
  ASSERT_EQ(next_text(client_), "written");
  peer_->pause();
  const time_point began = loop_->now();
  EXPECT_OK(run(offered.revoke()));
  EXPECT_GE(loop_->now() - began, grace);
  EXPECT_LT(loop_->now() - began, grace + 5s);
  EXPECT_FALSE(offered.is_open());

  std::ranges::fill(owned.bytes(), std::byte{'.'});
  peer_->resume();
  // The peer either hears of it and closes, or writes once more and fails the connection.
  EXPECT_NE(drain(client_).error(), errc::timed_out);
  EXPECT_TRUE(text_of(owned) == std::string(owned.size(), '.'));
}

TEST_P(memory_processes, a_killed_peer_fails_transfers_and_offered_sends_within_a_second) {
  const remote_window there = meet_owner({.grace_period = 30s});
  buffer local = holding(client_.allocate(256 * kib), pattern(256 * kib));
  buffer back = blank(local.size());
  window offered = run(client_.expose(back, rights::read)).value();
  peer_->pause();
  // A card would finish any fixed amount of work.
  const auto repeat = [](auto make) -> task<result<>> {
    for (;;) {
      const auto outcome = co_await make();
      if (!outcome) co_return std::unexpected(outcome.error());
    }
  };
  pending<result<>> waits[] = {start(repeat([&] { return client_.write(local, there, 8); })),
                               start(repeat([&] { return client_.read(back, there, 8); })),
                               start(repeat([&] { return client_.fetch_add(there, 0, 1); })),
                               start(repeat([&] { return client_.send(local); }))};
  auto revoking = start(offered.revoke());
  idle();
  EXPECT_FALSE(revoking.done());
  peer_->kill();
  const time_point died = loop_->now();
  for (auto& wait : waits) EXPECT_FAILS(wait.wait(), errc::peer_lost);
  EXPECT_OK(revoking.wait());
  EXPECT_LT(loop_->now() - died, 1s);
  EXPECT_EQ(client_.stats().zero_copy_sends, 0U);
}

/// The child spoils its copy of `pinned`, and exits.
void fork_and_scribble(std::initializer_list<std::string*> pinned) {
  const pid_t child = ::fork();
  if (child == 0) {
    for (std::string* bytes : pinned) std::ranges::fill(*bytes, '!');
    asm volatile("" ::: "memory");
    ::_exit(0);
  }
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_P(memory_processes, fork_in_the_middle_of_transfers_corrupts_nothing) {
  const remote_window there = meet_owner();
  std::string source(there.size() / 2, '.');
  std::string back = source;
  const memory from = loop_->pin(source).value();
  const memory into = loop_->pin(back).value();
  buffer pooled = client_.allocate(source.size()).value();
  for (std::size_t round = 0; round < 3; ++round) {
    // If a fork had left the card with the child's pages, it would not see these.
    const std::string content = pattern(source.size(), round);
    std::ranges::copy(content, source.begin());
    std::ranges::fill(back, '.');
    pooled = holding(std::move(pooled), content);
    pending<result<>> waits[] = {start(client_.write(from, there)),
                                 start(client_.read(into, there)), start(client_.send(pooled))};
    fork_and_scribble({&source, &back});
    for (auto& wait : waits) EXPECT_OK(wait.wait());
    EXPECT_TRUE(source == content && back == content);
    EXPECT_TRUE(run(client_.receive()).value().text() == content);
  }
  EXPECT_OK(run(client_.close()));
}

}  // namespace
}  // namespace rdmio::test
