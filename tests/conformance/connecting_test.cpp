// listen, connect and accept.

#include <algorithm>
#include <set>
#include <stdexcept>

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(connecting);

TEST_P(connecting, greetings_arrive_byte_for_byte_both_ways) {
  for (const std::string& text :
       {""s, "\0"s, "a\0b\0\0"s, pattern(57), pattern(max_greeting_size)}) {
    const std::string reply(text.rbegin(), text.rend());
    serve({.greeting = reply});
    const auto [client, server] = dial_and_accept({.greeting = text});
    EXPECT_TRUE(server.greeting() == text) << text.size();
    EXPECT_TRUE(client.greeting() == reply) << text.size();
  }
}

TEST_P(connecting, a_greeting_past_the_limit_is_refused) {
  const std::string text = pattern(max_greeting_size + 1);
  EXPECT_FAILS(listen(*loop_, environment_->listen_url(), {.greeting = text}), errc::too_large,
               "1 KiB");
  serve();
  EXPECT_FAILS(dial({.greeting = text}), errc::too_large, "1 KiB");
}

TEST_P(connecting, copies_its_text_during_the_call) {
  std::string reply(100, 'r');
  serve({.greeting = reply});
  std::string url = listener_.address();
  std::string greeting(100, 'g');
  auto lazy = connect(*loop_, url, {.greeting = greeting});
  for (std::string* text : {&reply, &url, &greeting}) std::ranges::fill(*text, '#');
  client_ = run(std::move(lazy)).value();
  EXPECT_EQ(client_.greeting(), std::string(100, 'r'));
  EXPECT_EQ(run(listener_.accept()).value().greeting(), std::string(100, 'g'));
}

// g++ 12 mishandles some temporaries inside a co_await expression.
TEST_P(connecting, takes_temporary_arguments_inside_a_task) {
  serve();
  const auto dialler = [&]() -> task<result<>> {
    auto plain = co_await connect(*loop_, listener_.address());
    client_ = plain ? std::move(*plain) : connection();
    auto tuned = co_await connect(
        *loop_, listener_.address(),
        {.greeting = std::string(100, 'g'), .connection = {.receive_window = mib}});
    if (!tuned) co_return std::unexpected(tuned.error());
    (void)co_await tuned->send(std::string(100, 'a'), "b", std::vector<char>(100, 'c'));
    co_return co_await tuned->close();
  };
  ASSERT_OK(run(dialler()));
  EXPECT_EQ(run(listener_.accept()).value().greeting(), "");
  server_ = run(listener_.accept()).value();
  EXPECT_EQ(server_.greeting(), std::string(100, 'g'));
  EXPECT_EQ(next_text(server_), std::string(100, 'a') + 'b' + std::string(100, 'c'));
}

TEST_P(connecting, the_filter_sees_the_client_and_answers_it) {
  std::vector<std::string> addresses;
  serve({.greeting = "unused", .filter = [&](const connect_request& request) {
           addresses.emplace_back(request.peer_address);
           EXPECT_EQ(request.transport, environment_->kind());
           return verdict::accept("hello " + std::string(request.greeting));
         }});
  const auto [client, server] = dial_and_accept({.greeting = "a\0b"sv});
  EXPECT_EQ(client.greeting(), "hello a\0b"sv);
  EXPECT_EQ(addresses, std::vector{server.peer_address()});
}

TEST_P(connecting, a_rejected_client_gets_the_reason_and_accept_goes_on) {
  int asked = 0;
  serve({.filter = [&](const connect_request& request) {
    ++asked;
    return verdict{request.greeting == "friend", std::string(request.greeting)};
  }});
  auto accepting = start(listener_.accept());
  for (const std::string& reason : {""s, "\0\x1b"s, pattern(max_greeting_size)}) {
    const auto refused = dial({.greeting = reason, .retry = true});
    ASSERT_FALSE(refused);
    EXPECT_FAILS(refused, errc::rejected);
    EXPECT_TRUE(refused.error().reply() == reason) << reason.size();
    EXPECT_FALSE(refused.error().message().contains('\x1b'));
  }
  EXPECT_FAILS(dial({.greeting = "wrong password"}), errc::rejected, "wrong password");
  EXPECT_EQ(asked, 4) << "a rejection is final, even with retry";
  EXPECT_FALSE(accepting.done());
  client_ = dial({.greeting = "friend"}).value();
  EXPECT_EQ(accepting.wait().value().greeting(), "friend");
}

TEST_P(connecting, a_filters_reply_past_the_limit_rejects) {
  serve({.filter = [](const connect_request&) { return verdict::accept(pattern(kib + 1)); }});
  EXPECT_FAILS(dial(), errc::rejected, "1 KiB");
}

TEST_P(connecting, a_filter_that_throws_drops_one_client) {
  serve({.filter = [](const connect_request& request) {
    if (request.greeting == "bad") throw std::domain_error("filter");
    return verdict::accept();
  }});
  auto dropped = start(connect(*loop_, listener_.address(), {.greeting = "bad"}));
  EXPECT_THROW(idle(patience), std::domain_error);
  EXPECT_FALSE(dropped.wait());
  EXPECT_EQ(dial_and_accept({.greeting = "good"}).server.greeting(), "good");
}

TEST_P(connecting, a_filter_may_destroy_its_listener) {
  serve({.filter = [&, reply = std::string(100, 'r')](const connect_request&) {
    listener_ = listener();
    return verdict::accept(reply);
  }});
  auto accepting = start(listener_.accept());
  auto client = dial();
  EXPECT_FAILS(accepting.wait(), errc::closed);
  if (client) {
    EXPECT_FAILS(run(client->receive()), errc::peer_lost);
  }
}

TEST_P(connecting, either_end_may_speak_first_and_before_accept) {
  serve();
  client_ = dial().value();
  start(client_.send("early"));
  EXPECT_OK(run(client_.close()));
  server_ = run(listener_.accept()).value();
  EXPECT_EQ(next_text(server_), "early");
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);

  listener_.accept().then([&](result<connection> accepted) {
    server_ = std::move(accepted).value();
    start(server_.send("banner"));
  });
  client_ = dial().value();
  EXPECT_EQ(next_text(client_), "banner");
}

TEST_P(connecting, many_clients_at_once_are_each_accepted_once) {
  serve();
  const std::size_t count = scaled(100, 12);
  std::vector<task<result<connection>>> dialling;
  dialling.reserve(count);
  for (std::size_t number = 0; number < count; ++number) {
    dialling.push_back(connect(*loop_, listener_.address(),
                               {.greeting = std::to_string(number), .timeout = patience}));
  }
  const auto clients = run(when_all(std::move(dialling)));
  std::set<std::string> greetings;
  for (const auto& client : clients) {
    ASSERT_OK(client);
    greetings.emplace(run(listener_.accept()).value().greeting());
  }
  EXPECT_EQ(greetings.size(), count);
}

TEST_P(connecting, a_full_backlog_refuses_until_there_is_room) {
  serve({}, "?backlog=2");
  const auto first = dial({.greeting = "1"});
  const auto second = dial({.greeting = "2"});
  EXPECT_FAILS(dial(), errc::refused, "backlog");
  auto patient = start(
      connect(*loop_, listener_.address(), {.greeting = "3", .timeout = patience, .retry = true}));
  idle();
  EXPECT_FALSE(patient.done());
  for (const char* greeting : {"1", "2", "3"}) {
    server_ = run(listener_.accept()).value();
    EXPECT_EQ(server_.greeting(), greeting);
  }
  EXPECT_OK(patient.wait());
}

TEST_P(connecting, to_nobody_is_refused_and_names_the_address) {
  const std::string url = vacant_address();
  EXPECT_FAILS(run(connect(*loop_, url, {.timeout = 1h})), errc::refused,
               url.substr(url.find("//") + 2));
}

TEST_P(connecting, with_retry_waits_for_the_server) {
  const std::string url = vacant_address();
  auto dialling = start(connect(*loop_, url + "?retry=true", {.timeout = patience}));
  idle();
  EXPECT_FALSE(dialling.done());
  listener_ = listen(*loop_, url).value();
  client_ = dialling.wait().value();
  server_ = run(listener_.accept()).value();
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(connecting, with_retry_ends_at_its_timeout_or_when_cancelled) {
  const std::string url = vacant_address();
  const time_point began = loop_->now();
  EXPECT_FAILS(run(connect(*loop_, url, {.timeout = 200ms, .retry = true})), errc::timed_out,
               "200 ms");
  EXPECT_GE(loop_->now() - began, 200ms);

  auto dialling = start(connect(*loop_, url, {.timeout = 1h, .retry = true}));
  idle();
  dialling.cancel();
  EXPECT_FAILS(dialling.wait(), errc::cancelled);
}

TEST_P(connecting, cancelled_at_any_stage_leaves_the_listener_serving) {
  serve();
  int cancelled = 0;
  for (duration limit = 0s;; limit = std::max<duration>(2 * limit, 10us), ++cancelled) {
    ASSERT_LT(limit, patience);
    auto dialled = run(connect(*loop_, listener_.address()).timeout(limit));
    if (dialled) break;
    EXPECT_FAILS(dialled, errc::timed_out);
  }
  EXPECT_GT(cancelled, 0);
  client_ = dial({.greeting = "last"}).value();
  // Those that got far enough to be accepted have gone.
  while ((server_ = run(listener_.accept()).value()).greeting() != "last") {
    EXPECT_FAILS(run(server_.receive()), errc::peer_lost);
  }
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(connecting, accepts_are_served_in_order_and_a_cancelled_one_takes_nobody) {
  serve();
  EXPECT_FAILS(run(listener_.accept().timeout(1ms)), errc::timed_out);
  auto first = start(listener_.accept());
  auto second = start(listener_.accept());
  const auto one = dial({.greeting = "1"});
  const auto two = dial({.greeting = "2"});
  EXPECT_EQ(first.wait().value().greeting(), "1");
  EXPECT_EQ(second.wait().value().greeting(), "2");
}

TEST_P(connecting, closing_a_listener_ends_all_but_the_accepted) {
  open();
  auto unaccepted = dial().value();
  const std::string url = listener_.address();
  EXPECT_FAILS(listen(*loop_, url), errc::address_in_use);
  listener_.close();
  listener_.close();
  EXPECT_FAILS(run(listener_.accept()), errc::closed);
  EXPECT_FAILS(run(unaccepted.receive()), errc::peer_lost);
  EXPECT_FAILS(run(connect(*loop_, url)), errc::refused);
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(connecting, closing_a_listener_fails_accepts_and_frees_the_address) {
  serve();
  const std::string url = listener_.address();
  auto accepting = start(listener_.accept());
  listener_.close();
  listener_ = listen(*loop_, url).value();
  EXPECT_FAILS(accepting.wait(), errc::closed);
  EXPECT_EQ(listener_.address(), url);
  EXPECT_OK(dial());
}

TEST_P(connecting, both_ends_know_their_addresses_and_their_transport) {
  open();
  const std::string scheme = environment_->scheme() + "://";
  EXPECT_FALSE(listener_.address().ends_with(":0"));
  EXPECT_TRUE(std::ranges::any_of(listener_.addresses(),
                                  [&](const std::string& url) { return url.starts_with(scheme); }));
  EXPECT_EQ(client_.peer_address(), server_.local_address());
  EXPECT_EQ(server_.peer_address(), client_.local_address());
  for (connection* end : {&client_, &server_}) {
    const std::string peer = end->peer_address();
    EXPECT_TRUE(peer.starts_with(scheme)) << peer;
    end->abort();
    EXPECT_EQ(end->peer_address(), peer);
    EXPECT_EQ(end->transport().kind, environment_->kind());
    EXPECT_EQ(end->transport().device, environment_->device());
  }
}

TEST_P(connecting, a_query_wins_over_the_options) {
  serve({.connection = {.receive_window = mib}},
        "?receive_window=1k&queue_depth=4&ring_size=16KiB");
  auto [client, server] = dial_and_accept({.connection = {.max_message_size = 100}},
                                          "?max_message_size=8k&close_timeout=50ms");
  EXPECT_EQ(server.max_message_size(), 8 * kib);
  start(client.send(pattern(2 * kib)));
  EXPECT_FAILS(run(client.close()), errc::timed_out, "50 ms");
}

TEST_P(connecting, an_option_out_of_range_is_named) {
  serve();
  const std::pair<const char*, connection_options> cases[] = {
      {"max_message_size", {.max_message_size = 1024 * mib + 1}},
      {"receive_window", {.receive_window = kib - 1}},
      {"receive_window", {.receive_window = 1024 * mib + 1}},
      {"peer_timeout", {.peer_timeout = 99ms}},
      {"close_timeout", {.close_timeout = 0s}},
      {"queue_depth", {.queue_depth = 3}},
      {"queue_depth", {.queue_depth = 4097}},
      {"packet_size", {.packet_size = mib + 1}},
      {"retry_count", {.retry_count = 7}},
      {"read_depth", {.read_depth = 0}},
      {"port", {.port = 256}},
      {"gid", {.gid = 256}},
      {"service_level", {.service_level = 16}},
      {"traffic_class", {.traffic_class = 256}},
      {"ring_size", {.ring_size = 16 * kib - 1}}};
  for (const auto& [name, options] : cases) {
    EXPECT_FAILS(dial({.connection = options}), errc::invalid_argument, name);
    EXPECT_FAILS(listen(*loop_, environment_->listen_url(), {.connection = options}),
                 errc::invalid_argument, name);
  }
  EXPECT_FAILS(listen(*loop_, environment_->listen_url(), {.backlog = 0}), errc::invalid_argument,
               "backlog");
  EXPECT_FAILS(dial({}, "?windoe=4k"), errc::invalid_argument, "windoe");
  EXPECT_FAILS(dial({}, "?receive_window=lots"), errc::invalid_argument, "lots");
}

TEST_P(connecting, may_have_no_deadline) {
  serve();
  EXPECT_OK(dial({.timeout = duration::max(), .retry = true}));
}

}  // namespace
}  // namespace rdmio::test
