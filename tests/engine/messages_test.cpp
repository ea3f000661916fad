#include "engine/engine_case.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

TEST_P(engines, messages_arrive_whole_and_in_order_and_outlast_their_sender) {
  const std::array<std::size_t, 6> sizes{
      0, 1, 4096, 4097, std::min<std::size_t>(to_owner_->max_message_size(), 300'000), 5};
  for (const std::size_t size : sizes) static_cast<void>(to_owner_->send(pattern(size)));
  EXPECT_OK(finish(to_owner_->close()));
  EXPECT_FAILS(finish(to_owner_->send("late")), errc::closed);

  const engine_peer to_client = finish(listener_->accept()).value();
  for (const std::size_t size : sizes) EXPECT_TRUE(receive(to_client) == pattern(size)) << size;
  EXPECT_FAILS(finish(to_client.receive()), errc::end_of_stream);
  EXPECT_FAILS(finish(to_client.send("late")), errc::peer_closed);
}

TEST_P(engines, a_message_waits_for_earlier_writes) {
  test_pool lent(owner_, 2, 32, 8 << 10, 1);
  test_pool own(client_, 2, 32, 8 << 10, 2);
  const auto lease = lent.pool.lease(first_blocks(32), rights::write, 1h).value();
  const auto written = to_owner_->write(own.pool, first_blocks(32), lease.token());
  static_cast<void>(to_owner_->send("written"));
  EXPECT_EQ(receive(finish(listener_->accept()).value()), "written");
  EXPECT_OK(finish(lease.revoke()));
  EXPECT_OK(finish(written));
  EXPECT_TRUE(lent.contents() == own.contents());
}

TEST_P(engines, unread_messages_stop_their_sender_but_no_transfer) {
  const std::string piece(std::min<std::size_t>(to_owner_->max_message_size(), 512 << 10), 'x');
  const std::size_t fitting = ((4 << 20) + piece.size() - 1) / piece.size();
  for (std::size_t i = 0; i < fitting; ++i) ASSERT_OK(finish(to_owner_->send(piece)));
  const auto cancelled = to_owner_->send("cancelled");
  const auto held_back = to_owner_->send("held back");

  test_pool lent(owner_, 1, 1, 64, 1);
  test_pool own(client_, 1, 1, 64, 2);
  EXPECT_OK(
      finish(to_owner_->read(own.pool, {0}, lent.pool.lease({0}, rights::read, 1h)->token())));
  EXPECT_FALSE(held_back.done());
  cancelled.cancel();
  EXPECT_FAILS(finish(cancelled), errc::cancelled);

  const engine_peer to_client = finish(listener_->accept()).value();
  for (std::size_t i = 0; i < fitting; ++i) ASSERT_TRUE(receive(to_client) == piece);
  EXPECT_EQ(receive(to_client), "held back");
}

TEST_P(engines, a_receive_or_accept_that_is_given_up_loses_nothing) {
  static_cast<void>(listener_->accept());
  const engine_peer to_client = finish(listener_->accept()).value();
  EXPECT_FAILS(to_client.receive().wait(0s), errc::timed_out);
  static_cast<void>(to_client.receive());
  const auto abandoned = to_client.receive();
  for (const char* const text : {"one", "two"}) ASSERT_OK(finish(to_owner_->send(text)));
  ASSERT_TRUE(run_until([&] { return abandoned.done(); }));
  abandoned.abandon();
  EXPECT_FAILS(abandoned.wait(), errc::cancelled);
  EXPECT_EQ(receive(to_client), "one");
  EXPECT_EQ(receive(to_client), "two");
}

TEST_P(engines, messages_that_are_given_back_keep_their_order) {
  const engine_peer to_client = finish(listener_->accept()).value();
  const std::array receives{to_client.receive(), to_client.receive(), to_client.receive()};
  const std::array texts{"one", "two", "three", "four"};
  for (const char* const text : texts) ASSERT_OK(finish(to_owner_->send(text)));
  ASSERT_TRUE(run_until([&] { return receives.back().done(); }));
  for (const int each : {0, 2, 1}) receives[each].abandon();
  for (const char* const text : texts) EXPECT_EQ(receive(to_client), text);
}

TEST_P(engines, dropping_a_peer_closes_it_only_if_it_was_dialled) {
  static_cast<void>(finish(listener_->accept()));
  EXPECT_OK(finish(to_owner_->send("still served")));

  static_cast<void>(finish(client_.connect(address()))->send("last words"));
  const engine_peer to_client = finish(listener_->accept()).value();
  EXPECT_EQ(receive(to_client), "last words");
  EXPECT_FAILS(finish(to_client.receive()), errc::end_of_stream);
}

TEST_P(engines, a_closed_listener_frees_its_address_and_still_serves_its_peers) {
  static_cast<void>(finish(listener_->accept()));
  const auto waiting = listener_->accept();
  listener_->close();
  EXPECT_FAILS(waiting.wait(), errc::closed, "the listener has been closed");
  EXPECT_FALSE(finish(client_.connect(address())));
  test_pool lent(owner_, 1, 1, 64, 1);
  test_pool own(client_, 1, 1, 64, 2);
  EXPECT_OK(
      finish(to_owner_->read(own.pool, {0}, lent.pool.lease({0}, rights::read, 1h)->token())));
}

TEST_P(engines, closing_an_engine_completes_everything_and_its_handles_outlive_it) {
  const engine_peer to_client = finish(listener_->accept()).value();
  test_pool lent(owner_, 1, 64, 16 << 10, 1);
  test_pool own(client_, 1, 64, 16 << 10, 2);
  const auto lease = lent.pool.lease(first_blocks(64), rights::write, 1h).value();
  const std::vector<engine_operation<>> at_owner{lease.ended(), lease.finished(2),
                                                 listener_->accept(), to_client.receive()};
  const auto written = to_owner_->write(own.pool, first_blocks(64), lease.token());
  const auto received = to_owner_->receive();
  const auto of_new_listener =
      owner_.listen(setting_->url.starts_with("shm") ? setting_->url + "-new" : setting_->url)
          ->accept();
  owner_.close();
  for (const auto& each : at_owner) EXPECT_TRUE(each.done());
  EXPECT_TRUE(of_new_listener.done());
  static_cast<void>(finish(written));
  EXPECT_FALSE(finish(received));

  EXPECT_FAILS(to_client.send("late").wait(), errc::closed, "the engine has been closed");
  EXPECT_FAILS(lent.pool.lease({0}, rights::read, 1h), errc::closed);
  EXPECT_FAILS(owner_.listen(setting_->url), errc::closed);
  EXPECT_FAILS(owner_.connect(address()).wait(), errc::closed);
  EXPECT_FAILS(owner_.counters(), errc::closed);
}

}  // namespace
}  // namespace rdmio::test
