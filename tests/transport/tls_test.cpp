// TLS on a socket: through a relay, with OpenSSL's own client, and in a crowd.

#include <sys/socket.h>

#include <array>
#include <cstdio>

#include "base/url.hpp"
#include "support/certificates.hpp"
#include "transport/fixture.hpp"

namespace rdmio::test {
namespace {

/// The size of a record that holds a KeyUpdate.
constexpr std::size_t key_update_size = 5 + 5 + 1 + 16;

/// Takes the first TLS record off `bytes`. Empty if that is not whole yet.
std::string take_record(std::string& bytes) {
  if (bytes.size() < 5) return {};
  const std::size_t size = 5 + 256 * std::size_t{static_cast<unsigned char>(bytes[3])} +
                           static_cast<unsigned char>(bytes[4]);
  std::string record = bytes.substr(0, size <= bytes.size() ? size : 0);
  bytes.erase(0, record.size());
  return record;
}

class tls : public transport_case {
 protected:
  /// Sets `client_` and `server_`, with a relay between them.
  void open_through_relay(const std::string& query = key_query()) {
    relaying_.reset();
    serve("tcp://127.0.0.1:0?" + query, {.greeting = "a secret reply"});
    std::string url;
    const descriptor door = bare_tcp_server(url);
    pending dialling(loop_, connect(loop_, url + '?' + query, {.greeting = "a secret greeting"}));
    run(loop_.readable(door.get())).value();
    near_ = descriptor(::accept4(door.get(), nullptr, nullptr, SOCK_CLOEXEC));
    far_ = bare_tcp_client(listener_.address());
    relaying_.emplace(loop_);
    relaying_->spawn(relay(near_, far_));
    relaying_->spawn(relay(far_, near_));
    client_ = dialling.wait().value();
    server_ = run(listener_.accept()).value();
  }

  task<> relay(const descriptor& from, const descriptor& to) {
    std::string bytes;
    std::array<char, 4096> piece{};
    while (co_await loop_.readable(from.get())) {
      const ssize_t size = ::recv(from.get(), piece.data(), piece.size(), MSG_DONTWAIT);
      if (size <= 0) break;
      seen_.append(piece.data(), static_cast<std::size_t>(size));
      bytes.append(piece.data(), static_cast<std::size_t>(size));
      std::string out = whole_records_ ? "" : std::exchange(bytes, {});
      for (std::string record; !(record = take_record(bytes)).empty(); out += record) {
        if (&from == &near_ && on_client_record_) on_client_record_(record);
      }
      for (std::size_t at = 0; at < out.size(); at += step_) {
        ::send(to.get(), &out[at], std::min(step_, out.size() - at), MSG_NOSIGNAL);
        if (step_ == 1) (void)co_await loop_.yield();
      }
    }
    ::shutdown(to.get(), SHUT_WR);
  }

  /// What `openssl s_client` prints, while the loop serves it.
  std::string run_s_client(const std::string& options) {
    const std::string command =
        "openssl s_client -brief -connect 127.0.0.1:" +
        std::to_string(detail::parse_url(listener_.address()).value().port) + ' ' + options +
        " </dev/null 2>&1";
    return run(loop_.offload([command] {
             std::FILE* const output = ::popen(command.c_str(), "re");
             std::string said;
             for (int letter = 0; (letter = std::fgetc(output)) != EOF;)
               said += static_cast<char>(letter);
             return said + "status " + std::to_string(::pclose(output));
           }))
        .value();
  }

  descriptor near_;
  descriptor far_;
  std::string seen_;
  bool whole_records_ = true;
  std::size_t step_ = 1 << 20;
  std::function<void(std::string&)> on_client_record_;
  std::optional<task_group> relaying_;
  connection client_;
  connection server_;
};

TEST_F(tls, a_relay_sees_no_greeting_and_no_payload) {
  for (const std::string& query : {key_query(), certificate_query()}) {
    seen_.clear();
    open_through_relay(query);
    EXPECT_EQ(server_.greeting(), "a secret greeting");
    std::string secret;
    for (const std::size_t size : {16, 5000, 200'000}) {
      while (secret.size() < size) secret += "a secret payload";
      const auto [sent, got] = run(when_all(client_.send(secret), server_.receive()));
      EXPECT_EQ(got.value().text(), secret);
    }
    EXPECT_GT(seen_.size(), secret.size());
    EXPECT_FALSE(seen_.contains("a secret"));
  }
}

TEST_F(tls, without_encrypt_a_relay_sees_payloads_but_no_greeting) {
  whole_records_ = false;
  open_through_relay(key_query() + "&encrypt=off");
  const auto [sent, got] = run(when_all(client_.send("an open payload"), server_.receive()));
  EXPECT_TRUE(seen_.contains("an open payload"));
  EXPECT_FALSE(seen_.contains("a secret"));
}

TEST_F(tls, records_may_come_a_byte_at_a_time) {
  whole_records_ = false;
  step_ = 1;
  for (const std::string& query : {certificate_query(), key_query() + "&encrypt=off"}) {
    open_through_relay(query);
    const auto [sent, got] = run(when_all(server_.send(pattern(3000)), client_.receive()));
    EXPECT_EQ(got.value().text(), pattern(3000));
    EXPECT_OK(run(client_.close()));
  }
}

TEST_F(tls, nothing_that_a_relay_has_touched_is_delivered) {
  using change = std::function<void(std::string & record, std::string & held)>;
  std::vector<change> changes{
      [](auto& record, auto&) { record.clear(); }, [](auto& record, auto& held) { record = held; },
      [](auto& record, auto& held) { held = std::exchange(record, {}) + "late"; },
      [](auto& record, auto&) { record.erase(20, 1); },
      [](auto& record, auto&) { record.insert(20, 1, record[20]); },
      [](auto& record, auto&) { std::reverse(&record[20], &record[60]); },
      // A close_notify that anybody could write.
      [](auto& record, auto&) { record = "\x15\x03\x03\x00\x02\x01\x00"s; }};
  for (const std::size_t at : {0, 1, 2, 3, 4, 5, 50, 125})
    changes.emplace_back([at](auto& record, auto&) { record.at(at) ^= 1; });

  for (const change& apply : changes) {
    SCOPED_TRACE(&apply - changes.data());
    on_client_record_ = nullptr;
    open_through_relay();
    int number = 0;
    std::string held;
    on_client_record_ = [&](std::string& record) {
      if (++number == 1) held = record;
      if (number == 2) apply(record, held);
      if (number == 3 && held.ends_with("late")) record += held.substr(0, held.size() - 4);
    };
    for (std::size_t i = 0; i < 8; ++i) {
      static_cast<void>(run(client_.send(pattern(100, i))));
      run(loop_.yield()).value();
    }
    EXPECT_EQ(run(server_.receive()).value().text(), pattern(100, 0));
    EXPECT_FAILS(run(server_.receive()), errc::protocol, "changed, lost or repeated");
    EXPECT_FALSE(run(client_.closed()));
  }
}

TEST_F(tls, a_truncation_is_never_a_clean_close) {
  for (std::size_t allowed = 0; !HasFailure(); ++allowed) {
    SCOPED_TRACE(allowed);
    on_client_record_ = nullptr;
    open_through_relay();
    std::size_t left = allowed;
    int whole = 0;
    on_client_record_ = [&](std::string& record) {
      whole += record.size() <= left ? 1 : 0;
      record.resize(std::min(record.size(), left));
      left -= record.size();
      ::send(far_.get(), record.data(), record.size(), MSG_NOSIGNAL);
      record.clear();
      if (left == 0) ::shutdown(far_.get(), SHUT_WR);
    };
    ASSERT_OK(run(client_.send("last")));
    run(loop_.yield()).value();
    const pending closing(loop_, client_.close());
    const auto ending = run(server_.closed());
    // The message, `end` and `goodbye` have a record each.
    EXPECT_EQ(ending.has_value(), whole >= 3);
    if (whole >= 1) {
      EXPECT_EQ(run(server_.receive()).value().text(), "last");
    }
    EXPECT_FAILS(run(server_.receive()), whole >= 2 ? errc::end_of_stream : errc::peer_lost);
    if (ending) break;
  }
}

TEST_F(tls, keys_are_renewed_after_many_records) {
  open_through_relay(key_query() + "&packing=off");
  int renewals = 0;
  on_client_record_ = [&](const std::string& record) {
    renewals += record.size() == key_update_size;
  };
  for (int batch = 0; batch < 66; ++batch) {
    for (int i = 0; i < 1000; ++i) ASSERT_OK(run(client_.send("x")));
    for (int i = 0; i < 1000; ++i) ASSERT_OK(run(server_.receive()));
  }
  EXPECT_EQ(renewals, 1);
}

TEST_F(tls, openssl_s_client_completes_a_handshake) {
  const scratch_folder folder;
  const std::string key = random_key();
  serve("tcp://127.0.0.1:0", {.connection = {.psk = key}});
  std::string said = run_s_client("-psk " + key.substr(0, 64));
  EXPECT_TRUE(said.contains("Protocol version: TLSv1.3") && said.ends_with("status 0")) << said;
  said = run_s_client("-psk " + random_key().substr(0, 64));
  EXPECT_FALSE(said.contains("ESTABLISHED")) << said;

  const certified_key authority = make_authority("authority");
  const certified_key own = certify({}, &authority);
  serve("tcp://127.0.0.1:0",
        {.connection = {.cert = own.cert, .key = own.key, .ca = authority.cert}});
  const std::string options = "-verify_return_error -verify_ip 127.0.0.1 -CAfile " +
                              folder.write("ca", authority.cert) + " -cert " +
                              folder.write("own", own.cert + own.key);
  said = run_s_client(options);
  EXPECT_TRUE(said.contains("TLSv1.3") && said.contains("Verification: OK") &&
              said.ends_with("status 0"))
      << said;
  said = run_s_client(options + " -tls1_2");
  EXPECT_TRUE(said.contains("protocol version")) << said;
}

TEST_F(tls, a_flood_of_handshakes_leaves_turns_for_open_connections) {
  std::string client_hello;
  on_client_record_ = [&](const std::string& record) {
    if (client_hello.empty()) client_hello = record;
  };
  open_through_relay(certificate_query());
  connection near = dial(listener_.address() + '?' + certificate_query()).value();
  connection far = run(listener_.accept()).value();

  std::vector<descriptor> crowd(200);
  for (descriptor& each : crowd) each = bare_tcp_client(listener_.address());
  // These two stall.
  const descriptor silent = bare_tcp_client(listener_.address());
  const descriptor slow = bare_tcp_client(listener_.address());
  write_to(slow, client_hello.substr(0, 50));
  EXPECT_TRUE(serves(listener_.address() + '?' + certificate_query()));

  for (const descriptor& each : crowd) write_to(each, client_hello);
  const auto answered = [&crowd] {
    return std::ranges::count_if(crowd, [](const descriptor& each) {
      char first = 0;
      return ::recv(each.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
    });
  };
  const auto [sent, got] = run(when_all(near.send("ping"), far.receive()));
  EXPECT_OK(got);
  EXPECT_LT(answered(), 100);
  EXPECT_FALSE(read_from(crowd.back()).empty());

  // Nor does leaving in the middle jump the queue.
  for (descriptor& each : crowd) {
    each = bare_tcp_client(listener_.address());
    write_to(each, client_hello.substr(0, 50));
  }
  EXPECT_TRUE(serves(listener_.address() + '?' + certificate_query()));
  const std::uint64_t failed_before = loop_.stats().handshakes_failed;
  for (const descriptor& each : crowd) {
    write_to(each, client_hello.substr(50));
    ::shutdown(each.get(), SHUT_WR);
  }
  for (int turn = 0; turn < 10; ++turn) loop_.poll();
  EXPECT_LT(loop_.stats().handshakes_failed - failed_before, 100);
}

}  // namespace
}  // namespace rdmio::test
