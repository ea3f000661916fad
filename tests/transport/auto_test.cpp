// What auto:// does between shm and TCP. Its choices about RDMA are tested in the lab.

#include <sys/socket.h>

#include "transport/fixture.hpp"
#include "wire/handshake_codec.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {
namespace {

using namespace detail;

class automatic : public transport_case {
 protected:
  descriptor accept_from(const descriptor& server) {
    run(loop_.readable(server.get())).value();
    return descriptor(::accept4(server.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }

  descriptor answer_survey(const descriptor& server, const std::string& shm_url,
                           const std::string& tcp_url) {
    descriptor client = accept_from(server);
    read_from(client);
    const routes offered{
        {1, 2}, {{transport_kind::shm, true, shm_url}, {transport_kind::tcp, true, tcp_url}}};
    write_to(client, frame(frame_type::routes, as_text(encode(offered))));
    return client;
  }

  /// Plays a server that offers `shm_url` and TCP, and returns what the client chose.
  transport_info offer(const std::string& shm_url, const std::string& query = {}) {
    std::string url;
    const descriptor server = bare_tcp_server(url);
    pending dialling(loop_, connect(loop_, url.substr("tcp://"sv.size()) + query));
    const descriptor client = answer_survey(server, shm_url, url);
    read_from(client);
    write_to(client, frame(frame_type::welcome, as_text(encode(hello{4096, 4096, {}}))));
    return dialling.wait().value().transport();
  }
};

testing::AssertionResult fell_back(const transport_info& chosen, std::string_view why) {
  if (chosen.kind == transport_kind::tcp && chosen.reason.contains(why))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << chosen.name() << ", because " << chosen.reason;
}

TEST_F(automatic, one_listener_serves_each_of_its_addresses_and_asks_its_filter_once) {
  std::vector<transport_kind> asked;
  serve("127.0.0.1:0?transports=shm,tcp", {.filter = [&](const connect_request& request) {
          asked.push_back(request.transport);
          return verdict::accept();
        }});
  EXPECT_TRUE(listener_.address().starts_with("auto://127.0.0.1:"));
  for (const std::string& url : listener_.addresses()) EXPECT_TRUE(serves(url));
  EXPECT_TRUE(serves(listener_.address()));
  EXPECT_EQ(asked, (std::vector{transport_kind::shm, transport_kind::tcp, transport_kind::shm}));
  EXPECT_EQ(dial(listener_.address()).value().transport().reason, "");
}

TEST_F(automatic, either_end_can_restrict_the_choice) {
  serve("127.0.0.1:0");
  EXPECT_TRUE(fell_back(dial(listener_.address() + "?transports=tcp").value().transport(),
                        "shm: this end's transports option forbids it"));
  serve("127.0.0.1:0?transports=tcp");
  EXPECT_TRUE(fell_back(dial(listener_.address()).value().transport(),
                        "shm: the server does not offer it: its transports option"));
  EXPECT_FAILS(dial(listener_.address() + "?transports=shm,rdma"), errc::unsupported,
               "tcp: this end's transports option forbids it");
}

TEST_F(automatic, a_listener_that_forbids_tcp_refuses_a_plain_tcp_client_too) {
  serve("127.0.0.1:0?transports=shm");
  EXPECT_FAILS(dial("tcp" + listener_.address().substr("auto"sv.size())), errc::unsupported,
               "forbids this transport");
  EXPECT_TRUE(serves(listener_.address()));
}

TEST_F(automatic, reaches_a_plain_tcp_listener) {
  serve("tcp://127.0.0.1:0");
  EXPECT_TRUE(fell_back(dial(listener_.address().substr("tcp://"sv.size())).value().transport(),
                        "the server does not offer it"));
}

TEST_F(automatic, a_client_of_version_1_is_told_both_versions) {
  serve("127.0.0.1:0");
  const descriptor client = bare_tcp_client(listener_.address());
  write_to(client, frame(frame_type::survey, std::string(2040, '\0')));
  EXPECT_TRUE(read_from(client).contains("version 1 of rdmio's wire and the other version 3"));
}

TEST_F(automatic, a_server_of_version_1_is_named_as_that) {
  std::string url;
  const descriptor server = bare_tcp_server(url);
  pending dialling(loop_, connect(loop_, url.substr("tcp://"sv.size())));
  const descriptor client = accept_from(server);
  read_from(client);
  write_to(client, frame(frame_type::routes, "RDMO\1\0\1\0the listener id.\2\1\1\0x"sv));
  EXPECT_FAILS(dialling.wait(), errc::unsupported,
               "version 1 of rdmio's wire and the other version 3");
}

TEST_F(automatic, takes_only_so_many_routes_and_one_of_shared_memory) {
  serve(unique_shm_url());
  std::string url;
  const descriptor server = bare_tcp_server(url);
  pending dialling(loop_, connect(loop_, url.substr("tcp://"sv.size())));
  const descriptor client = accept_from(server);
  const routes offered{{1, 2},
                       {{transport_kind::tcp, true, url},
                        {transport_kind::shm, true, unique_shm_url()},
                        {transport_kind::shm, true, listener_.address()}}};
  int surveys = 0;
  for (; read_from(client).size() > 2000; ++surveys)
    write_to(client, frame(frame_type::routes, as_text(encode(offered)), more_routes));
  EXPECT_EQ(surveys, 256);
  write_to(client, frame(frame_type::welcome, as_text(encode(hello{4096, 4096, {}}))));
  EXPECT_FALSE(dialling.wait().value().transport().reason.contains("another listener"));
}

TEST_F(automatic, falls_back_when_shared_memory_is_out_of_reach) {
  EXPECT_TRUE(fell_back(offer(unique_shm_url()), "another host or in another network namespace"));
  EXPECT_TRUE(fell_back(offer("tcp://localhost:1"), "malformed address"));
}

TEST_F(automatic, does_not_take_another_listener_of_the_same_name_for_the_server) {
  serve(unique_shm_url());
  EXPECT_TRUE(fell_back(offer(listener_.address()), "leads to another listener"));
  EXPECT_FAILS(run(listener_.accept().timeout(20ms)), errc::timed_out);
}

TEST_F(automatic, leaves_a_silent_path_in_time_to_fall_back) {
  loop never_run;
  const listener silent = listen(never_run, unique_shm_url()).value();
  EXPECT_TRUE(fell_back(offer(silent.address(), "?timeout=2s"), "did not answer within"));
}

TEST_F(automatic, a_callers_own_deadline_is_not_taken_for_a_silent_path) {
  loop never_run;
  const listener silent = listen(never_run, unique_shm_url()).value();
  std::string url;
  const descriptor server = bare_tcp_server(url);
  auto connecting = connect(loop_, url.substr("tcp://"sv.size()) + "?transports=shm");
  pending dialling(loop_, std::move(connecting).timeout(1s));
  const descriptor client = answer_survey(server, silent.address(), url);
  EXPECT_FAILS(dialling.wait(), errc::timed_out);
}

}  // namespace
}  // namespace rdmio::test
