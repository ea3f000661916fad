// Servers that drain, and clients that have other addresses.

#include "conformance/memory_fixture.hpp"
#include "rpc/rpc_case.hpp"

namespace rdmio::test {
namespace {

using texts = std::vector<std::string>;

class rpc_draining : public rpc_case {
 protected:
  /// A second server, whose `hold` answers at once.
  void start_spare() {
    spare_door_ = listen(*loop_, environment_->listen_url()).value();
    spare_.add("hold", [this](rpc::request& asked) -> answer {
      moved_.emplace_back(asked.body.text().substr(0, 8));
      co_return "spare";
    });
    spare_serving_.spawn(spare_.serve(spare_door_));
    caller_.emplace(*loop_, texts{secured(listener_.address()), secured(spare_door_.address())},
                    rpc::client_options{.connect = {.connection = {.shared_keys = shares_keys_}}});
  }

  texts moved_;
  listener spare_door_;
  rpc::server spare_{*loop_};
  task_group spare_serving_{*loop_};
};

INSTANTIATE_TEST_SUITE_P(, rpc_draining, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

TEST_P(rpc_draining, finishes_started_calls_and_fails_the_others_as_safe_to_repeat) {
  start_both({.max_handlers = 1});
  auto started = call("hold", "started");
  auto queued = call("hold", "queued");
  ASSERT_TRUE(holds(1));
  auto draining = start(service_->drain());
  auto crossing = call("hold", "crossing");
  for (auto* refused : {&queued, &crossing}) {
    const auto outcome = refused->wait();
    ASSERT_FALSE(outcome);
    EXPECT_FALSE(rpc::may_have_run(outcome.error().with_context("saving")));
  }
  EXPECT_FALSE(draining.done());
  let_go_ = true;
  EXPECT_EQ(text_of(started), "started");
  EXPECT_OK(draining.wait());
  EXPECT_TRUE(eventually([&] { return serving_->size() == 0; }));
  EXPECT_EQ(started_, texts{"started"});
  EXPECT_OK(run(service_->drain()));
}

TEST_P(rpc_draining, moves_the_others_in_their_order_while_the_started_go_on) {
  start_server({.max_handlers = 1, .max_calls_per_client = 4});
  start_spare();
  ASSERT_OK(run(caller_->connect()));
  auto started = call("hold", "started");
  ASSERT_TRUE(holds(1));
  std::vector<pending_call> others;
  texts sent;
  std::optional<pending<result<>>> draining;
  for (int number = 0; number < 12; ++number) {
    if (number == 2) draining = start(service_->drain());
    sent.push_back("number " + std::string(1, static_cast<char>('a' + number)));
    others.push_back(call("hold", sent.back() + pattern(100 * kib * (number % 3))));
    loop_->poll();
  }
  for (pending_call& each : others) EXPECT_EQ(text_of(each), "spare");
  EXPECT_EQ(moved_, sent);
  let_go_ = true;
  EXPECT_EQ(text_of(started), "started");
  EXPECT_OK(draining.value().wait());
}

TEST_P(rpc_draining, waits_neither_for_idle_clients_nor_for_silent_ones) {
  start_both();
  ASSERT_OK(run(caller_->connect()));
  client_ = dial().value();
  ASSERT_TRUE(eventually([&] { return service_->clients() == 2; }));
  EXPECT_OK(run(service_->drain(1h)));
  EXPECT_EQ(service_->clients(), 0U);
}

TEST_P(rpc_draining, tells_a_client_whose_loop_stood_still_that_its_next_call_has_not_run) {
  start_server();
  start_spare();
  const std::unique_ptr<loop> other = environment_->make_loop({});
  rpc::client slow(*other, texts{secured(listener_.address()), secured(spare_door_.address())});
  const auto both = [&](auto waiting) {
    EXPECT_TRUE(eventually([&] { return other->poll(), waiting.done(); }));
    return waiting.wait();
  };
  ASSERT_OK(both(pending(*other, slow.call("echo"))));
  EXPECT_OK(run(service_->drain(1h)));
  EXPECT_EQ(both(pending(*other, slow.call("hold"))).value().text(), "spare");
}

TEST_P(rpc_draining, cancels_the_handlers_when_its_time_is_up) {
  for (const bool by_timeout : {false, true}) {
    start_both();
    auto stuck = call("hold", "stuck");
    ASSERT_TRUE(holds(1));
    EXPECT_FAILS(by_timeout ? run(service_->drain().timeout(5ms)) : run(service_->drain(5ms)),
                 errc::timed_out);
    EXPECT_EQ(holding_, 0U);
    EXPECT_TRUE(rpc::may_have_run(stuck.wait().error()));
  }
}

TEST_P(rpc_draining, can_be_spawned_by_a_handler_but_not_awaited) {
  start_both();
  service_->add("stop", [&](rpc::request& /*asked*/) -> answer {
    EXPECT_FAILS(co_await service_->drain(), errc::invalid_argument, "spawn");
    loop_->spawn(service_->drain());
    (void)co_await loop_->sleep(2ms);
    co_return "stopping";
  });
  EXPECT_EQ(text_of(call("stop")), "stopping");
  EXPECT_TRUE(eventually([&] { return serving_->size() == 0; }));
}

TEST_P(rpc_draining, cannot_be_awaited_by_a_hook_but_by_whoever_serves_a_connection) {
  open();
  rpc::server service(*loop_);
  service.on_disconnect([&](rpc::session& /*client*/) -> task<> {
    EXPECT_FAILS(co_await service.drain(), errc::invalid_argument, "spawn");
  });
  caller_.emplace(*loop_, std::move(client_));
  const auto connect_and_drain = [&]() -> task<result<>> {
    EXPECT_OK(co_await caller_->connect());
    co_return co_await service.drain();
  };
  const auto [served, drained] =
      run(when_all(service.serve(std::move(server_)), connect_and_drain()));
  EXPECT_OK(served);
  EXPECT_OK(drained);
}

TEST_P(rpc_draining, does_not_wait_for_a_client_that_has_given_up_and_stands_still) {
  start_server();
  const std::unique_ptr<loop> other = environment_->make_loop({});
  rpc::client slow(*other, secured(listener_.address()));
  pending called(*other, slow.call("hold"));
  ASSERT_TRUE(eventually([&] { return other->poll(), holding_ == 1; }));
  called.cancel();
  EXPECT_FAILS(called.wait(), errc::cancelled);
  (void)other->run(other->sleep(5ms));
  EXPECT_OK(run(service_->drain(1h)));
}

TEST_P(rpc_draining, that_stalls_holds_later_calls_back_only_for_a_moment) {
  serve();
  start_spare();
  auto unanswered = call("hold", "first");
  server_ = run(listener_.accept()).value();
  next_text(server_);
  start(server_.send("rdmioSRV\2\0\0\0\x40\0\0\0\0\0\0\1\0\0\0\0"sv));
  next_text(server_);
  start(server_.send("\0\0\0\0\x08\0\0\0"sv));
  next_text(server_);
  EXPECT_EQ(text_of(call("hold", "second")), "spare");
  start(server_.send("\0\0\0\0\x0b\0\0\0"sv));
  EXPECT_FALSE(rpc::may_have_run(unanswered.wait().error()));
  EXPECT_EQ(moved_, texts{"second"});
}

TEST_P(rpc_draining, fails_a_call_that_relies_on_its_connection) {
  start_server({.max_handlers = 1});
  start_spare();
  call("hold", "started");
  ASSERT_TRUE(holds(1));
  const std::uint64_t first = caller_->connection_number();
  auto queued = start(caller_->call("hold", "queued").only_on(first));
  start(service_->drain());
  EXPECT_FAILS(queued.wait(), errc::peer_closed, "has not run");
  EXPECT_EQ(text_of(call("hold", "free")), "spare");
  EXPECT_FAILS(run(caller_->call("hold", "late").only_on(first)), errc::peer_closed);
  EXPECT_OK(run(caller_->call("hold", "anew").only_on(caller_->connection_number())));
  EXPECT_EQ(moved_, (texts{"free", "anew"}));
}

TEST_P(rpc_draining, ends_a_client_that_was_given_its_connection) {
  start_server();
  caller_.emplace(*loop_, dial().value());
  auto started = call("hold", "started");
  ASSERT_TRUE(holds(1));
  auto draining = start(service_->drain());
  loop_->poll();
  const auto refused = call("echo").wait();
  EXPECT_FAILS(refused, errc::refused, "draining");
  EXPECT_FALSE(rpc::may_have_run(refused.error()));
  let_go_ = true;
  EXPECT_EQ(text_of(started), "started");
  EXPECT_OK(draining.wait());
}

TEST_P(rpc_draining, does_not_move_a_call_that_may_announce_a_write) {
  start_server();
  start_spare();
  std::string target(bulk_size(), '.');
  service_->add("expose", [&](rpc::request& asked) -> answer {
    const window& offered =
        asked.session.state<window>((co_await asked.peer.expose(target, rights::write)).value());
    co_return offered.remote().encode();
  });
  const auto there = remote_window::decode(call("expose").wait().value().bytes()).value();
  const std::string source(target.size(), 'w');
  auto writing = start(caller_->underlying().write(source, there));
  auto commit = call("hold", "commit");
  auto draining = start(service_->drain());
  EXPECT_FALSE(rpc::may_have_run(commit.wait().error()));
  EXPECT_TRUE(moved_.empty() && started_.empty());
  (void)writing.wait();
  EXPECT_OK(draining.wait());
}

TEST_P(rpc_draining, a_client_passes_over_servers_that_are_down_or_silent_and_comes_round_again) {
  const listener silent = listen(*loop_, environment_->listen_url()).value();
  const std::string vacant = vacant_address();
  start_server();
  start_spare();
  let_go_ = true;
  const std::string first = listener_.address();
  caller_.emplace(
      *loop_,
      texts{vacant, secured(silent.address()), secured(first), secured(spare_door_.address())},
      rpc::client_options{.connect = {.timeout = 1h}});
  // On a slow machine the last one may be the first to answer.
  ASSERT_OK(call("hold").wait());
  kill_server();
  ASSERT_TRUE(eventually([&] { return listen(*loop_, first).has_value(); }));
  idle();
  EXPECT_EQ(text_of(call("hold")), "spare");
  start_server({}, first);
  EXPECT_OK(run(spare_.drain()));
  EXPECT_EQ(text_of(call("hold", "again")), "again");
}

TEST_P(rpc_draining, a_client_moves_a_call_that_starts_just_as_its_connection_ends) {
  start_server();
  start_spare();
  ASSERT_OK(call("echo").wait());
  // Past the window, so this waits for the server, and fails before the client's receive does.
  const std::string body = pattern(5 * mib);
  const std::vector<memory_view> parts{body};
  std::optional<pending_call> late;
  caller_->underlying().send(body).then(
      [&](const result<>&) { late.emplace(start(caller_->call("hold", std::span(parts)))); });
  kill_server();
  ASSERT_TRUE(eventually([&] { return late.has_value(); }));
  EXPECT_EQ(text_of(std::move(*late)), "spare");
}

TEST_P(rpc_draining, a_client_names_each_address_when_none_answers) {
  const texts addresses{vacant_address(), vacant_address()};
  caller_.emplace(*loop_, addresses);
  const auto outcome = call("echo").wait();
  for (const std::string& each : addresses) EXPECT_FAILS(outcome, errc::refused, each);
  EXPECT_THROW(rpc::client(*loop_, texts{}), std::invalid_argument);
  rpc::client braced(*loop_, {"one://", "two://"});
  EXPECT_FAILS(run(braced.connect()), errc::invalid_argument, "two://");
}

}  // namespace
}  // namespace rdmio::test
