// Connections with several loops on several threads.

#include <atomic>
#include <future>
#include <map>
#include <thread>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(threads);

thread_local std::string thread_name = "main";

/// Says which thread it runs on, and then echoes.
task<> answer(connection peer) {
  (void)co_await peer.send(thread_name);
  while (auto message = co_await peer.receive()) (void)co_await peer.send(std::move(*message));
  (void)co_await peer.close();
}

task<result<connection>> accept_all(loop& owner, listener& source) {
  for (;;) {
    auto peer = co_await source.accept();
    if (!peer) co_return peer;
    owner.spawn(answer(std::move(*peer)));
  }
}

/// A thread with a loop that has joined a listener. Destroying it destroys that loop.
class worker {
 public:
  worker(environment& place, const listener_share& share, std::string name,
         wait_mode wait = wait_mode::adaptive)
      : thread_([&, share, name = std::move(name), wait](const std::stop_token& stop) {
          thread_name = name;
          const auto own = place.make_loop({.wait = wait});
          listener joined = listen(*own, share).value();
          joined_.set_value();
          const auto last = own->run(accept_all(*own, joined).stop_on(stop));
          accept_failure_ = last.error().kind();
          EXPECT_FAILS(own->run(own->sleep(duration::max()).stop_on(stop)), errc::cancelled);
        }) {
    has_joined_.wait();
  }

  errc accept_failure() const { return accept_failure_; }

 private:
  std::promise<void> joined_;
  std::future<void> has_joined_ = joined_.get_future();
  std::atomic<errc> accept_failure_{};
  std::jthread thread_;
};

TEST_P(threads, a_shared_listener_deals_its_clients_out_in_turn) {
  serve({.filter = [](const connect_request&) { return verdict::accept(thread_name); }});
  start(accept_all(*loop_, listener_));
  const worker first(*environment_, listener_.share(), "first");
  const worker second(*environment_, listener_.share(), "second");

  std::vector<connection> clients(6);
  std::map<std::string, int> served;
  for (connection& client : clients) {
    client = dial().value();
    const std::string server = next_text(client);
    EXPECT_EQ(client.greeting(), server) << "the filter ran on another thread";
    ++served[server];
  }
  EXPECT_EQ(served, (std::map<std::string, int>{{"first", 2}, {"main", 2}, {"second", 2}}));

  listener_.close();
  EXPECT_TRUE(eventually([&] {
    return first.accept_failure() == errc::closed && second.accept_failure() == errc::closed;
  }));
  const series sizes = mixed_sizes(scaled(300, 30), 100 * kib);
  std::vector<pending<result<>>> work;
  for (connection& client : clients) {
    work.push_back(start(send_series(client, sizes)));
    work.push_back(start(receive_series(client, sizes)));
  }
  for (auto& part : work) EXPECT_OK(part.wait());
  for (connection& client : clients) EXPECT_OK(run(client.close()));
}

TEST_P(threads, a_loop_that_leaves_takes_only_its_own_connections_with_it) {
  serve();
  start(accept_all(*loop_, listener_));
  std::map<std::string, connection> clients;
  {
    const worker leaving(*environment_, listener_.share(), "leaving");
    for (int count = 0; count < 2; ++count) {
      connection client = dial().value();
      const std::string server = next_text(client);
      clients[server] = std::move(client);
    }
  }
  EXPECT_FAILS(run(clients.at("leaving").receive()), errc::peer_lost);
  EXPECT_TRUE(works(clients.at("main"), clients.at("main")));
  for (int count = 0; count < 2; ++count) {
    client_ = dial().value();
    EXPECT_EQ(next_text(client_), "main");
  }
}

TEST_P(threads, loops_may_join_and_leave_while_clients_arrive) {
  serve();
  start(accept_all(*loop_, listener_));
  std::atomic<int> visits = 0;
  const std::jthread churn([&, share = listener_.share()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++visits) {
      const worker visitor(*environment_, share, "visitor");
      std::this_thread::sleep_for(scaled(100us, 10'000us) * (visits % 10));
    }
  });
  // A client that a leaving loop had taken is dropped, but none may be left hanging.
  for (int served = 0; served < scaled(100, 8) || visits < 5;) {
    auto client = dial({.timeout = patience / 2});
    const auto name = client ? run(client->receive()) : std::unexpected(client.error());
    ASSERT_TRUE(name || name.error() != errc::timed_out) << name.error();
    served += name ? 1 : 0;
  }
}

TEST_P(threads, sleeping_loops_miss_no_wake_up) {
  loop_ = environment_->make_loop({.wait = wait_mode::sleep});
  serve({.connection = narrow()});
  start(accept_all(*loop_, listener_));
  const worker sleeper(*environment_, listener_.share(), "sleeper", wait_mode::sleep);
  do {
    client_ = dial({.connection = narrow()}).value();
  } while (next_text(client_) == "main");
  for (int round = 0; round < scaled(2000, 100); ++round) {
    ASSERT_TRUE(transfers(client_, client_, {8}));
  }
  EXPECT_TRUE(transfers(client_, client_, mixed_sizes(scaled(3000, 200), 20 * kib)));
}

TEST_P(threads, messages_may_be_read_and_destroyed_elsewhere_even_as_their_loop_ends) {
  open({.receive_window = 64 * kib});
  const series sizes = mixed_sizes(scaled(5000, 400), 100 * kib);
  start(send_series(client_, sizes));
  loop elsewhere;
  const loop_handle handle = elsewhere.handle();
  std::size_t intact = 0;
  oneshot<> finished;
  std::jthread consumer([&] { EXPECT_OK(elsewhere.run(finished.wait().timeout(2 * patience))); });
  auto finish = finished.sender();
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    handle.post([&, number, got = run(server_.receive()).value()] {
      intact += is_pattern(got.text(), sizes[number], number) ? 1 : 0;
    });
  }
  handle.post([&] { finish.set(); });
  loop_.reset();
  consumer.join();
  EXPECT_EQ(intact, sizes.size());
}

TEST_P(threads, a_loop_and_its_connections_may_move_to_another_thread) {
  open();
  ASSERT_TRUE(works(client_, server_));
  auto receiving = start(server_.receive());
  std::jthread([&] { EXPECT_OK(run(client_.send("from afar"))); }).join();
  EXPECT_EQ(receiving.wait().value().text(), "from afar");
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(threads, what_a_turn_has_packed_leaves_before_run_returns) {
  serve();
  std::promise<result<>> outcome;
  std::jthread receiver([&, url = listener_.address()] {
    const auto own = environment_->make_loop({});
    auto peer = own->run(connect(*own, url));
    outcome.set_value(peer ? own->run(receive_series(*peer, series(3, 8)).timeout(patience))
                           : std::unexpected(peer.error()));
  });
  server_ = run(listener_.accept()).value();
  ASSERT_OK(run(server_.flush()));
  ASSERT_OK(run(send_series(server_, series(3, 8))));
  // This thread's loop does not run again.
  EXPECT_OK(outcome.get_future().get());
}

TEST_P(threads, memory_that_has_been_sent_may_end_on_another_thread_during_and_after_its_loop) {
  const std::uint64_t registrations = loop_->stats().process_registrations;
  open({.zero_copy_threshold = 4 * kib});
  const std::string own = pattern(8 * kib);
  struct used {
    buffer pooled;
    shared_buffer shared;
    memory pinned;
    message fetched;
  };
  const auto use = [&] {
    used all{holding(client_.allocate(own.size()), own),
             shared_buffer(holding(loop_->allocate(own.size()), own)),
             loop_->pin(own).value(),
             {}};
    run(client_.send(all.pooled, all.shared, all.pinned)).value();
    all.fetched = run(server_.receive()).value();
    return all;
  };
  const auto drop_elsewhere = [&own](used all) {
    return std::jthread([&own, given = std::move(all)]() mutable {
      const used last = std::move(given);
      EXPECT_TRUE(last.fetched.text() == own + own + own);
      EXPECT_TRUE(text_of(last.pooled) == own && text_of(last.shared) == own);
    });
  };
  {
    std::vector<std::jthread> droppers;
    while (droppers.size() < 10) droppers.push_back(drop_elsewhere(use()));
    used outliving = use();
    droppers.push_back(drop_elsewhere(use()));
    loop_.reset();
    droppers.push_back(drop_elsewhere(std::move(outliving)));
  }
  EXPECT_EQ(loop().stats().process_registrations, registrations);
}

}  // namespace
}  // namespace rdmio::test
