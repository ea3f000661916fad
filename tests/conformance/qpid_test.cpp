// qpid://, against a peer that knows only the wire, and against itself.

#include "base/ip_address.hpp"
#include "conformance/fixture.hpp"
#include "conformance/qpid_peer.hpp"

namespace rdmio::test {
namespace {

class qpid : public conformance_case {
 public:
  ~qpid() override { loop_.reset(); }

 protected:
  enum class role { client, server };

  qpid() { loop_->spawn(keep_polling()); }

  task<> keep_polling() {
    while (const auto slept = co_await loop_->sleep(100us)) {
      if (peer_) peer_->poll();
    }
  }

  bool on_iwarp() const { return verbs::device::open(environment_->device())->is_iwarp(); }
  std::vector<unsigned> versions() const {
    return on_iwarp() ? std::vector{1U} : std::vector{0U, 1U};
  }

  /// iWARP may lose the reason for a rejection.
  void expect_refusal(const result<connection>& dialled, errc kind, const char* words) const {
    if (!on_iwarp() || dialled || dialled.error() != errc::refused) {
      EXPECT_FAILS(dialled, kind, words);
    }
  }

  static detail::ip_address address_in(const std::string& url) {
    const auto parsed = detail::parse_url(url).value();
    return detail::ip_address::from_literal(parsed.host, parsed.port).value();
  }

  std::string qpid_url() { return environment_->listen_url().replace(0, 4, "qpid"); }
  void serve_qpid(const listen_options& options = {}) {
    listener_ = listen(*loop_, qpid_url(), options).value();
  }
  void open_qpid(const connection_options& options = {}) {
    serve_qpid();
    auto [client, server] = dial_and_accept({.connection = options});
    client_ = std::move(client);
    server_ = std::move(server);
  }

  std::string peer_listens(const qpid_peer::terms& limits) {
    const auto any_port = address_in(qpid_url());
    return any_port.with_port(peer_.emplace().listen(any_port.get(), limits))
        .to_url(detail::url_scheme::qpid);
  }

  /// Whether the listener accepts.
  bool peer_connects(const qpid_peer::terms& asked, const std::optional<std::string>& data = {},
                     bool posts_early = true) {
    peer_.emplace().posts_early = posts_early;
    peer_->connect(address_in(listener_.address()).get(), asked,
                   data.value_or(qpid_peer::private_data_for(asked)));
    EXPECT_TRUE(eventually([&] { return peer_->established || peer_->rejected; }));
    return peer_->established;
  }

  /// Connects to the peer or accepts it. The client has sent a first message, as iWARP needs.
  connection meet(role ours, const qpid_peer::terms& terms, std::size_t window = 4 * mib) {
    const connection_options options{.max_message_size = terms.size,
                                     .receive_window = window,
                                     .queue_depth = std::max<unsigned>(terms.credit, 4),
                                     .qpid_version = terms.version};
    connection made;
    if (ours == role::client) {
      made = run(connect(*loop_, peer_listens(terms), {.connection = options})).value();
      start(made.send("first"));
      EXPECT_TRUE(eventually([&] { return !peer_->received.empty(); }));
      peer_->received.clear();
    } else {
      serve_qpid({.connection = options});
      EXPECT_TRUE(peer_connects(terms));
      made = run(listener_.accept()).value();
      peer_->outgoing.emplace_back("first");
      EXPECT_EQ(next_text(made), "first");
    }
    EXPECT_EQ(peer_->private_data, qpid_peer::private_data_for(terms));
    return made;
  }

  template <class Case>
  void in_each_role_and_version(Case each) {
    for (const role ours : {role::client, role::server}) {
      for (const unsigned version : versions()) {
        SCOPED_TRACE((ours == role::client ? "client of version " : "server of version ") +
                     std::to_string(version));
        each(ours, version);
      }
    }
  }

  static series up_to(std::size_t largest, std::size_t count) {
    series sizes = mixed_sizes(count, largest - 1);
    for (std::size_t& size : sizes) ++size;
    sizes[0] = 1;
    sizes[1] = largest;
    return sizes;
  }

  static std::vector<std::string> texts_of(const series& sizes) {
    std::vector<std::string> texts;
    for (const std::size_t size : sizes) texts.push_back(pattern(size, texts.size()));
    return texts;
  }

  void peer_sends(const series& sizes) {
    for (std::string& text : texts_of(sizes)) peer_->outgoing.push_back(std::move(text));
  }
  bool peer_gets(const series& sizes) {
    return eventually([&] { return peer_->received.size() >= sizes.size(); }) &&
           std::exchange(peer_->received, {}) == texts_of(sizes);
  }

  /// A server that leaves before its connection is established rejects the client instead.
  testing::AssertionResult peer_sees_a_disconnect() {
    eventually([&] { return peer_->disconnected || peer_->rejected; });
    return testing::AssertionResult(peer_->disconnected) << "rejected: " << peer_->rejected;
  }

  static task<> echo(connection& with) {
    while (auto got = co_await with.receive()) {
      if (!co_await with.send(got->bytes())) break;
    }
  }

  std::optional<qpid_peer> peer_;
};

std::vector<subject> plain_cards() {
  auto all = subjects();
  std::erase_if(all, [](const subject& each) {
    return each.name.starts_with("verbs_") || each.name.starts_with("shared_") ||
           each.secured != security::none;
  });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, qpid, testing::ValuesIn(plain_cards()), subject_name);

TEST_P(qpid, messages_and_credit_pass_each_way_and_both_ways) {
  in_each_role_and_version([&](role ours, unsigned version) {
    connection with = meet(ours, {version, 3000});
    EXPECT_EQ(with.max_message_size(), 3000U);
    const series sizes = up_to(3000, 150);
    auto sending = start(send_series(with, sizes));
    EXPECT_TRUE(peer_gets(sizes));
    EXPECT_OK(sending.wait());

    peer_->credit_only_sends_received = 0;
    peer_sends(sizes);
    EXPECT_OK(run(receive_series(with, sizes)));
    EXPECT_GT(peer_->credit_only_sends_received, 0U);

    peer_->echoes = true;
    EXPECT_TRUE(transfers(with, with, sizes));
    EXPECT_OK(run(with.close()));
    EXPECT_TRUE(peer_sees_a_disconnect());
  });
}

TEST_P(qpid, a_peer_with_little_credit_is_not_left_waiting) {
  for (const std::uint16_t credit : std::vector<std::uint16_t>{3, 16}) {
    connection with = meet(role::server, {.credit = credit});
    const series sizes = up_to(200, 40);
    peer_sends(sizes);
    EXPECT_OK(run(receive_series(with, sizes)));
  }
}

TEST_P(qpid, a_client_may_post_its_receives_late) {
  environment_->allow_receiver_not_ready();
  serve_qpid();
  ASSERT_TRUE(peer_connects({}, std::nullopt, false));
  server_ = run(listener_.accept()).value();
  start(server_.send("banner"));
  auto flushing = start(server_.flush());
  idle();
  EXPECT_FALSE(flushing.done());
  peer_->post_receives();
  // There the server keeps silent until then.
  if (on_iwarp()) peer_->outgoing.emplace_back("first");
  EXPECT_OK(flushing.wait());
  EXPECT_TRUE(eventually([&] { return peer_->received == std::vector{"banner"s}; }));
  not_ready_at_first_ = environment_->receiver_not_ready_count();
}

TEST_P(qpid, a_listener_rejects_what_it_cannot_serve_and_goes_on) {
  serve_qpid({.connection = {.max_message_size = 1000, .queue_depth = 40}});
  EXPECT_FALSE(peer_connects({1, 1001, 40}));
  EXPECT_FALSE(peer_connects({1, 1000, 41}));
  EXPECT_FALSE(peer_connects({2, 1000, 40}));
  EXPECT_FALSE(peer_connects({}, "\0\0\0\xc8"s));
  EXPECT_FALSE(peer_connects({}, ""));
  EXPECT_EQ(peer_connects({0, 1000, 40}), !on_iwarp());
  EXPECT_TRUE(peer_connects({1, 1000, 40}));
  expect_refusal(dial(), errc::too_large, "at most messages of 1000 bytes and 40 credits");
  expect_refusal(run(connect(*loop_, listener_.address().replace(0, 4, "rdma"))), errc::unsupported,
                 "only qpid://");
}

TEST_P(qpid, a_client_asks_by_default_for_what_qpids_echo_server_takes) {
  client_ = run(connect(*loop_, peer_listens({1, 16384, 64}))).value();
  EXPECT_TRUE(client_.peer_address().starts_with("qpid://"));
  EXPECT_EQ(client_.transport().kind, transport_kind::rdma);
  client_ = {};
  EXPECT_FAILS(run(connect(*loop_, peer_listens({1, 200, 64}))), errc::refused,
               "lower max_message_size");
  if (on_iwarp()) {
    EXPECT_FAILS(run(connect(*loop_, peer_listens({}) + "?qpid_version=0")), errc::unsupported,
                 "iWARP");
  }
}

TEST_P(qpid, a_broken_rule_ends_the_connection_after_the_good_messages) {
  struct offence {
    unsigned version;
    std::string bytes;
    std::optional<std::uint32_t> immediate;
    const char* words;
  };
  const offence offences[] = {{1, "abc", {}, "less than a credit trailer"},
                              {1, "text\0\0\0\x02"s, {}, "more credit"},
                              {1, "\x0f\xff\xff\xff", {}, "more credit"},
                              {0, "text", 2, "more credit"},
                              {0, std::string(201, 'x'), {}, "past the agreed size"}};
  in_each_role_and_version([&](role ours, unsigned version) {
    for (const offence& each : offences) {
      if (each.version != version) continue;
      connection with = meet(ours, {version});
      // The flags of a trailer mean nothing.
      peer_->send_raw(version == 1 ? "good\xf0\0\0\0"s : "good");
      peer_->send_raw(each.bytes, each.immediate);
      EXPECT_EQ(next_text(with), "good");
      EXPECT_FAILS(run(with.receive()), errc::protocol, each.words);
      EXPECT_TRUE(peer_sees_a_disconnect());
    }
  });
}

TEST_P(qpid, a_send_without_credit_ends_the_connection) {
  connection with = meet(role::server, {.credit = 4});
  for (int i = 0; i < 40; ++i) peer_->send_raw("text\0\0\0\0"s);
  peer_->reads = false;
  EXPECT_FAILS(drain(with), errc::protocol, "without a credit");
}

TEST_P(qpid, credit_is_withheld_from_a_reader_that_waits_and_a_disconnect_loses_nothing) {
  // The window is raised to 256 messages.
  connection with = meet(role::server, {}, kib);
  series sizes(400, 200);
  peer_sends(sizes);
  ASSERT_TRUE(eventually([&] { return with.stats().messages_received >= 128; }));
  idle();
  EXPECT_LE(with.stats().messages_received, 130U);
  sizes.resize(sizes.size() - std::exchange(peer_->outgoing, {}).size());
  EXPECT_GT(sizes.size(), 130U);
  EXPECT_LE(sizes.size(), 130U + 64);

  ASSERT_TRUE(eventually([&] { return peer_->all_sent(); }));
  peer_->disconnect();
  EXPECT_OK(run(with.closed()));
  EXPECT_OK(run(receive_series(with, sizes)));
  EXPECT_FAILS(run(with.receive()), errc::end_of_stream);
  EXPECT_OK(run(with.close()));
}

TEST_P(qpid, a_peer_that_returns_no_credit_holds_the_sender_back) {
  connection with = meet(role::client, {.size = 2000});
  peer_->reads = false;
  const series sizes(200, 2000);
  auto sending = start(send_series(with, sizes));
  ASSERT_TRUE(eventually([&] { return with.stats().window_stalls > 0; }));
  auto flushing = start(with.flush());
  idle();
  EXPECT_FALSE(sending.done() || flushing.done());
  EXPECT_EQ(with.stats().packets_sent, 63U);
  peer_->reads = true;
  EXPECT_TRUE(peer_gets(sizes));
  EXPECT_OK(flushing.wait());
  EXPECT_OK(sending.wait());
}

TEST_P(qpid, an_echo_server_outlasts_a_peer_that_spends_its_last_credit_on_a_message) {
  connection with = meet(role::server, {.size = 2000}, kib);
  const series sizes(600, 2000);
  peer_sends(sizes);
  ASSERT_TRUE(eventually([&] { return with.stats().messages_received >= 128; }));
  idle();
  loop_->spawn(echo(with));
  EXPECT_TRUE(peer_gets(sizes));
  with.abort();
  idle();
}

TEST_P(qpid, close_fails_if_the_peer_leaves_before_all_is_sent) {
  connection with = meet(role::client, {});
  peer_->reads = false;
  EXPECT_OK(run(send_series(with, series(100, 10))));
  auto closing = start(with.close());
  idle();
  EXPECT_FALSE(closing.done());
  peer_->disconnect();
  EXPECT_FAILS(closing.wait(), errc::peer_closed);
}

TEST_P(qpid, what_the_wire_cannot_carry_is_refused_and_the_connection_goes_on) {
  EXPECT_FAILS(listen(*loop_, qpid_url(), {.greeting = "hi"}), errc::unsupported, "greeting");
  EXPECT_FAILS(listen(*loop_, qpid_url() + "?max_message_size=65k"), errc::invalid_argument,
               "64 KiB");
  EXPECT_FAILS(listen(*loop_, qpid_url() + "?max_message_size=64M"), errc::invalid_argument,
               "64 KiB");
  open_qpid({.max_message_size = 1000});
  EXPECT_FAILS(dial({.greeting = "hi"}), errc::unsupported, "greeting");
  EXPECT_FAILS(run(client_.send("")), errc::unsupported, "empty");
  EXPECT_FAILS(client_.try_send(""), errc::unsupported, "empty");
  EXPECT_FAILS(run(server_.send(pattern(1001))), errc::too_large);
  EXPECT_FAILS(run(client_.shutdown()), errc::unsupported, "half-close");
  const buffer large = client_.allocate(1000).value();
  EXPECT_FAILS(run(client_.expose(large.view(), rights::read)), errc::unsupported, "one-sided");
  EXPECT_OK(run(client_.send(large)));
  EXPECT_EQ(next_text(server_).size(), 1000U);
  EXPECT_OK(client_.try_send("still"));
  EXPECT_EQ(next_text(server_), "still");
}

TEST_P(qpid, a_filter_decides_before_the_client_is_connected) {
  verdict answer = verdict::reject("not you");
  serve_qpid({.filter = [&](const connect_request& request) {
    EXPECT_TRUE(request.peer_address.starts_with("qpid://"));
    return answer;
  }});
  EXPECT_FALSE(peer_connects({}));
  expect_refusal(dial(), errc::rejected, "not you");
  answer = verdict::accept("a reply");
  expect_refusal(dial(), errc::rejected, "cannot carry the reply");
  answer = verdict::accept();
  EXPECT_OK(dial());
}

TEST_P(qpid, two_of_our_ends_flood_each_other_and_close_in_good_order) {
  for (const unsigned version : versions()) {
    for (const unsigned credit : {4U, 64U}) {
      open_qpid({.max_message_size = 2000, .queue_depth = credit, .qpid_version = version});
      const series sizes = up_to(2000, 120);
      auto forth = start(send_series(client_, sizes));
      EXPECT_TRUE(transfers(server_, client_, sizes));
      EXPECT_OK(forth.wait());
      EXPECT_OK(run(client_.close()));
      EXPECT_OK(run(receive_series(server_, sizes)));
      EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
    }
  }
}

TEST_P(qpid, a_server_that_closes_at_once_ends_the_stream_in_good_order) {
  serve_qpid();
  for (int round = 0; round < 10; ++round) {
    listener_.accept().then([&](result<connection> accepted) {
      server_ = std::move(accepted).value();
      start(server_.close());
    });
    client_ = dial({.connection = {.max_message_size = 200}}).value();
    EXPECT_FAILS(run(client_.receive()), errc::end_of_stream);
  }
}

TEST_P(qpid, a_stream_is_cut_into_messages) {
  open_qpid({.max_message_size = 1000});
  stream out(std::move(client_));
  stream in(std::move(server_));
  const std::string bytes = pattern(50'000);
  std::string room(bytes.size(), '.');
  auto writing = start(out.write(bytes));
  EXPECT_OK(run(in.read_exactly(room_in(room))));
  EXPECT_OK(writing.wait());
  EXPECT_TRUE(room == bytes);
}

}  // namespace
}  // namespace rdmio::test
