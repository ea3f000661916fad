// Who gets in, what each end is told if not, and who the peer turns out to be.

#include <rdmio/rpc.hpp>

#include "conformance/memory_fixture.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

struct cast {
  std::string key = random_key();
  std::string other_key = random_key();
  certified_key authority = make_authority("authority");
  certified_key stranger = make_authority("stranger");
  certified_key server = certify({}, &authority);
  certified_key alice = certify({.common_name = "alice", .alternative_names = {}}, &authority);
};

const cast& known() {
  static const cast made;
  return made;
}

/// It trusts the authority, and expects the server to be "localhost".
connection_options as(const certified_key& own) {
  return {
      .cert = own.cert, .key = own.key, .ca = known().authority.cert, .server_name = "localhost"};
}

connection_options anonymous() {
  return {.ca = known().authority.cert, .server_name = "localhost"};
}

class credentials : public memory_case {
 protected:
  credentials() {
    loop_ = environment_->make_loop({.log = [this](const log_record& record) {
      if (record.text.starts_with("a client of") || record.text.starts_with("a listener keeps"))
        complaints_.emplace_back(record.text);
    }});
  }

  void expect_refusal(const connection_options& client, const connection_options& server,
                      std::string_view told_client, std::string_view told_server) {
    SCOPED_TRACE(told_client);
    complaints_.clear();
    serve({.filter =
               [](const connect_request&) {
                 ADD_FAILURE() << "the filter has been asked";
                 return verdict::accept();
               },
           .connection = server});
    // It must not wait for a server that has said no.
    EXPECT_FAILS(dial({.timeout = 1h, .retry = true, .connection = client}), errc::access_denied,
                 told_client);
    ASSERT_TRUE(eventually([this] { return !complaints_.empty(); }));
    EXPECT_TRUE(complaints_.front().contains(told_server)) << complaints_.front();
    EXPECT_FALSE(complaints_.front().contains(known().key.substr(0, 16)));
  }

  /// The name that the client proves.
  std::string identity_of(const certified_key& client) {
    return std::string(dial_and_accept({.connection = as(client)}).server.peer_identity());
  }

  std::vector<std::string> complaints_;
};

std::vector<subject> plain_subjects() {
  auto all = subjects_but({"shared_", "connectx_", "broadcom", "e810", "mana", "loose"});
  std::erase_if(all, [](const subject& each) { return each.secured != security::none; });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, credentials, testing::ValuesIn(plain_subjects()), subject_name);

TEST_P(credentials, at_one_end_only_are_refused_at_both) {
  for (const connection_options& some :
       {connection_options{.psk = known().key}, as(known().server)}) {
    expect_refusal({}, some, "the server demands credentials", "the client has no credentials");
    expect_refusal(some, {}, "the server has no credentials", "this end has none");
  }
  expect_refusal({.encrypt = false}, {.psk = known().key, .encrypt = false}, "demands credentials",
                 "has no credentials");
}

TEST_P(credentials, a_wrong_key_or_another_kind_is_named_at_both_ends) {
  const connection_options keyed{.psk = known().key};
  expect_refusal({.psk = known().other_key}, keyed, "the server has a different pre-shared key",
                 "the client has a different pre-shared key");
  expect_refusal({.psk = known().other_key, .encrypt = false},
                 {.psk = known().key, .encrypt = false}, "different pre-shared key",
                 "different pre-shared key");
  expect_refusal(anonymous(), keyed, "does it have a pre-shared key?", "has no pre-shared key");
  expect_refusal(keyed, as(known().server), "the server has a certificate", "pre-shared key");
}

TEST_P(credentials, a_bad_certificate_is_named_at_both_ends) {
  const cast& all = known();
  const certified_key expired = certify({.ends = -1h}, &all.authority);
  const certified_key early = certify({.starts = 1h}, &all.authority);
  const certified_key foreign = certify({}, &all.stranger);
  for (const auto& [bad, found, told] :
       {std::tuple(&expired, "has expired", "has expired"),
        std::tuple(&early, "is not valid yet", "valid yet"),
        std::tuple(&foreign, "is not trusted", "does not trust")}) {
    expect_refusal(as(all.alice), as(*bad), "the server's certificate "s + found, told);
    expect_refusal(as(*bad), as(all.server), told, "the client's certificate "s + found);
  }
  expect_refusal(anonymous(), as(all.server), "demands a certificate", "has no certificate");
  expect_refusal(as(all.alice), as(all.alice), "not for the name \"localhost\"",
                 "not for the name");

  connection_options strict = as(all.server);
  const std::string with_list = all.authority.cert + revocation_list(all.authority, all.alice);
  strict.ca = with_list;
  expect_refusal(as(all.alice), strict, "has been revoked", "has been revoked");
}

TEST_P(credentials, the_name_that_was_dialled_is_checked) {
  const certified_key elsewhere =
      certify({.alternative_names = "DNS:elsewhere"}, &known().authority);
  expect_refusal({.ca = known().authority.cert}, {.cert = elsewhere.cert, .key = elsewhere.key},
                 "not for the name", "not for the name");

  const std::string url = environment_->listen_url();
  const bool is_shm = url.starts_with("shm");
  std::string host = url.substr(url.find("//") + 2);
  if (!is_shm) host.resize(host.rfind(':'));
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  const certified_key here =
      certify({.alternative_names = (is_shm ? "DNS:" : "IP:") + host}, &known().authority);
  listener_ = listen(*loop_, url, {.connection = {.cert = here.cert, .key = here.key}}).value();
  const ends made = dial_and_accept({.connection = {.ca = known().authority.cert}});
  EXPECT_EQ(made.server.peer_identity(), "");
}

TEST_P(credentials, the_filter_and_handlers_see_only_a_proven_name) {
  std::string seen = "nothing yet";
  const auto filter = [&](const connect_request& asked) {
    seen = asked.peer_identity;
    return verdict::accept("welcome");
  };
  serve({.filter = filter, .connection = {.psk = known().key}});
  const ends keyed = dial_and_accept({.greeting = "alice", .connection = {.psk = known().key}});
  EXPECT_EQ(seen, "");
  EXPECT_EQ(keyed.client.peer_identity(), "");
  EXPECT_EQ(keyed.server.peer_identity(), "");

  serve({.filter = filter, .connection = as(known().server)});
  const cast& all = known();
  EXPECT_EQ(identity_of(certify({.alternative_names = "DNS:a,DNS:b"}, &all.authority)), "a");
  EXPECT_EQ(identity_of(certify({.alternative_names = "DNS:a,URI:spiffe://x/y"}, &all.authority)),
            "spiffe://x/y");
  EXPECT_EQ(identity_of(
                certify({.common_name = "admin\0.evil"s, .alternative_names = {}}, &all.authority)),
            "");

  rpc::server service(*loop_);
  service.add("who", [](rpc::request& asked) -> task<result<rpc::reply>> {
    co_return std::string(asked.peer.peer_identity());
  });
  task_group serving(*loop_);
  serving.spawn(service.serve(listener_));
  // The client must have copied them.
  auto passing = std::make_unique<certified_key>(all.alice);
  rpc::client caller(*loop_, listener_.address(), {.connect = {.connection = as(*passing)}});
  std::ranges::fill(passing->key, '?');
  passing.reset();
  EXPECT_EQ(run(caller.call("who")).value().text(), "alice");
  EXPECT_EQ(seen, "alice");
  EXPECT_EQ(caller.underlying().peer_identity(), "localhost");
}

TEST_P(credentials, a_chain_may_be_longer_than_the_first_packets) {
  std::vector<certified_key> chain{known().authority};
  std::string above;
  for (int depth = 0; depth < 24; ++depth) {
    chain.push_back(make_authority("deputy " + std::to_string(depth), &chain.back()));
    above.insert(0, chain.back().cert);
  }
  certified_key own = certify({}, &chain.back());
  own.cert += above;
  connection_options both = as(own);
  both.queue_depth = 4;
  both.ring_size = 16 * kib;
  for (const bool encrypt : {true, false}) {
    both.encrypt = encrypt;
    open(both);
    EXPECT_TRUE(works(client_, server_));
  }
}

TEST_P(credentials, encryption_is_off_only_if_both_ends_say_so) {
  for (const bool at_client : {true, false}) {
    for (const bool at_server : {true, false}) {
      serve({.connection = {.psk = known().key, .encrypt = at_server}});
      auto [client, server] =
          dial_and_accept({.connection = {.psk = known().key, .encrypt = at_client}});
      EXPECT_EQ(client.transport().encrypted, at_client || at_server);
      EXPECT_EQ(server.transport().encrypted, at_client || at_server);
      EXPECT_TRUE(works(client, server));
    }
  }
  open();
  EXPECT_FALSE(client_.transport().encrypted);
}

TEST_P(credentials, a_listener_takes_new_ones_and_keeps_its_connections) {
  const cast& all = known();
  const certified_key next =
      certify({.alternative_names = "DNS:next,DNS:localhost"}, &all.authority);
  const scratch_folder folder;
  serve({}, "?cert_file=" + folder.write("cert", all.server.cert) +
                "&key_file=" + folder.write("key", all.server.key));
  const auto server_name = [this] {
    return std::string(dial_and_accept({.connection = anonymous()}).client.peer_identity());
  };
  auto [client, server] = dial_and_accept({.connection = anonymous()});

  folder.write("cert", next.cert);
  EXPECT_EQ(server_name(), "localhost");
  EXPECT_EQ(server_name(), "localhost");
  EXPECT_EQ(
      std::ranges::count_if(
          complaints_, [](const std::string& each) { return each.contains("does not match"); }),
      1);
  folder.write("key", next.key);
  EXPECT_EQ(server_name(), "next");

  EXPECT_FAILS(listener_.replace_credentials({}), errc::invalid_argument);
  EXPECT_FAILS(listener_.replace_credentials({.cert = all.server.cert, .key = next.key}),
               errc::invalid_argument, "does not match");
  EXPECT_EQ(server_name(), "next");
  EXPECT_OK(listener_.replace_credentials({.cert = all.server.cert, .key = all.server.key}));
  EXPECT_EQ(server_name(), "localhost");
  EXPECT_TRUE(works(client, server));

  connection_options strict{.cert = next.cert, .key = next.key, .ca = next.cert};
  EXPECT_OK(listener_.replace_credentials(strict));
  strict.ca = {};
  EXPECT_FAILS(listener_.replace_credentials(strict), errc::invalid_argument, "any client");
}

}  // namespace
}  // namespace rdmio::test
