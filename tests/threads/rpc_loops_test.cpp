// One RPC server on several loops.

#include <rdmio/rpc.hpp>

#include <atomic>
#include <set>
#include <sstream>
#include <thread>

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

class rpc_loops : public conformance_case {
 protected:
  void prepare(rpc::server& each, loop& its_loop) {
    each.add("where", [](rpc::request& /*asked*/) -> task<result<rpc::reply>> {
      co_return (std::ostringstream() << std::this_thread::get_id()).str();
    });
    each.add("hold", [this, &its_loop](rpc::request& /*asked*/) -> task<result<rpc::reply>> {
      ++holding_;
      const auto waited = co_await let_go_.wait();
      (void)co_await shield(its_loop.sleep(1ms));
      --holding_;
      if (!waited) co_return std::unexpected(waited.error());
      co_return "held";
    });
    each.on_disconnect([this](rpc::session& /*client*/) { ++gone_; });
  }

  /// Connects until each of three loops has a client that is in a call.
  void SetUp() override {
    serve();
    service_.emplace(*loop_, 3, std::bind_front(&rpc_loops::prepare, this));
    serving_.emplace(start(service_->serve(listener_)));
    std::set<std::string> threads;
    while (threads.size() < 3 && callers_.size() < 200) {
      rpc::client& caller = callers_.emplace_back(*loop_, secured(listener_.address()));
      threads.emplace(run(caller.call("where")).value().text());
      calls_.push_back(start(caller.call("hold")));
    }
    ASSERT_EQ(threads.size(), 3U);
    ASSERT_TRUE(eventually([this] { return holding_ == callers_.size(); }));
  }

  std::atomic<std::size_t> holding_ = 0;
  std::atomic<std::size_t> gone_ = 0;
  event let_go_;
  std::optional<rpc::server> service_;
  std::optional<pending<result<>>> serving_;

  std::vector<rpc::client> callers_;
  std::vector<pending<result<rpc::payload>>> calls_;
};

INSTANTIATE_TEST_SUITE_P(, rpc_loops, testing::ValuesIn(subjects()), subject_name);

TEST_P(rpc_loops, have_one_drain_and_one_set_of_counters) {
  EXPECT_EQ(service_->clients(), callers_.size());
  auto draining = start(service_->drain());
  idle();
  EXPECT_FALSE(draining.done());
  let_go_.set();
  EXPECT_OK(draining.wait());
  EXPECT_EQ(gone_, callers_.size());
  for (auto& each : calls_) EXPECT_OK(each.wait());
  EXPECT_OK(serving_->wait());
  EXPECT_EQ(service_->stats().at(0).calls, callers_.size());
}

TEST_P(rpc_loops, all_end_their_handlers_before_a_cancelled_serve_returns) {
  serving_->cancel();
  EXPECT_FAILS(serving_->wait(), errc::cancelled);
  EXPECT_EQ(holding_, 0U);
  EXPECT_EQ(gone_, callers_.size());
}

TEST_P(rpc_loops, end_their_threads_with_the_server_while_the_first_loop_stands_still) {
  service_.reset();
  const std::size_t before = holding_;
  let_go_.set();
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(holding_, before);
}

TEST(rpc_loops_setup, that_is_wrong_throws) {
  loop home;
  int prepared = 0;
  const auto third_fails = [&](rpc::server& /*each*/, loop& /*its_loop*/) {
    if (++prepared == 3) throw std::range_error("third");
  };
  EXPECT_THROW(rpc::server(home, 4, third_fails), std::range_error);
  EXPECT_THROW(rpc::server(home, 0, third_fails), std::invalid_argument);
  rpc::server sealed(home, 2, third_fails);
  EXPECT_THROW(sealed.on_connect([](rpc::session& /*client*/) {}), std::logic_error);
}

}  // namespace
}  // namespace rdmio::test
