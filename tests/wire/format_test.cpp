// URLs as people type them, and the exact bytes that docs/protocol.md promises.

#include <gtest/gtest.h>

#include "connection/opening/settings.hpp"
#include "connection/rma/exposed_windows.hpp"
#include "support/checks.hpp"
#include "transport/rdma/qpid/qpid_wire.hpp"
#include "transport/shm/ring.hpp"
#include "wire/handshake_codec.hpp"
#include "wire/rdma_codec.hpp"
#include "wire/scripted_peer.hpp"
#include "wire/verbs_codec.hpp"

namespace rdmio::test {
namespace {

using namespace detail;
using namespace std::literals;

TEST(url, takes_every_usual_spelling) {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"rdma://storage-7:7471", "rdma://storage-7:7471"},
      {"RDMA://Storage-7.example:7471/", "rdma://Storage-7.example:7471"},
      {"  tcp://192.0.2.1:0\r\n", "tcp://192.0.2.1:0"},
      {"host:65535", "auto://host:65535"},
      {"tcp:7471", "auto://tcp:7471"},
      {"[::1]:80", "auto://[::1]:80"},
      {"Tcp://[fe80::1%eth0]:80?receive_window=1M", "tcp://[fe80::1%eth0]:80"},
      {"tcp://*:80", "tcp://:80"},
      {":80", "auto://:80"},
      {"shm://Broker_1.a-b/?", "shm://Broker_1.a-b"}};
  for (const auto& [typed, meant] : spellings)
    EXPECT_EQ(to_string(parse_url(typed).value()), meant);
}

TEST(url, errors_name_the_cause) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"", "empty"},
      {"http://host:80", "scheme \"http\" is unknown"},
      {"tcp://host", "lacks a port"},
      {"tcp://host:", "lacks a port"},
      {"tcp://[::1]", "lacks a port"},
      {"tcp://host:65536", "0 to 65535"},
      {"tcp://host:-1", "0 to 65535"},
      {"tcp://host:80x", "0 to 65535"},
      {"tcp://::1:80", "needs brackets"},
      {"tcp://[host]:80", "not an IPv6 address"},
      {"tcp://user@host:80", "not a host name"},
      {"tcp://ho\0st:80"s, "not a host name"},
      {"tcp://host:80/path", "has a path"},
      {"tcp:/host:80", "as in tcp://host:80"},
      {"tcp:host:80", "as in tcp://host:80"},
      {"rdma//host:80", "as in rdma://host:80"},
      {"shm:broker", "as in shm://broker"},
      {"tcp://host:80?transports=shm,rdma", "it forbids tcp"},
      {"shm://name?transports=tcp", "it forbids shm"},
      {"verbs://host:80?transports=tcp", "it forbids rdma"},
      {"tcp://host:80?device=mlx5_0", "names an RDMA device"},
      {"host:80?device=mlx5_0&transports=tcp", "transports forbids rdma"},
      {"rdma://host:80?gid=3", "only verbs://"},
      {"rdma://host:80?qpid_version=0", "only qpid://"},
      {"shm://", "lacks a name"},
      {"shm://a/b", "letters, digits"},
      {"shm://" + std::string(101, 'a'), "up to 100"},
      {"host:80?window", "lacks a value"},
      {"host:80?receive_window=1M&RECEIVE_WINDOW=2M", "given twice"},
      {"host:80?windows=1M", "no such option"},
      {"host:80?backlog=1", "no such option"},
      {"host:80?receive_window=big", "not a size"},
      {"host:80?queue_depth=4294967300", "more than the most, 4096"},
      {"host:80?transports=udp", "not a transport"},
      {"host:80?transports=", "allows none"},
      {"host:0", "a port other than 0"},
      {"tcp://:80", "needs a host"},
      {std::string(3000, 'a') + ":80", "longer than 2 KiB"}};
  for (const auto& [typed, cause] : mistakes)
    EXPECT_FAILS(settle(typed, connect_options{}), errc::invalid_argument, cause);
}

TEST(url, a_query_sets_every_option) {
  const auto client =
      settle(
          "host:1?Max-Message-Size=1g&receive_window=1.5MiB&peer_timeout=2&close_timeout="
          "250ms&packing=off&transports=RDMA, tcp&device=mlx5_0"
          "&queue_depth=8&packet_size=4k&retry_count=3&read_depth=2&ring_size=1M&"
          "allow_other_users=yes&timeout=1min&retry=1",
          connect_options{})
          .value();
  const link_settings& link = client.link;
  EXPECT_EQ(
      std::tuple(link.max_message_size, link.receive_window, link.packet_size, link.ring_size),
      std::tuple(1U << 30, 3U << 19, 4096U, 1U << 20));
  EXPECT_EQ(std::tuple(link.peer_timeout, link.close_timeout, client.timeout),
            std::tuple(2s, 250ms, 60s));
  EXPECT_EQ(std::tuple(link.queue_depth, link.retry_count, link.read_depth, link.device_name),
            std::tuple(8U, 3U, 2U, "mlx5_0"s));
  EXPECT_TRUE(!link.packing && link.allow_other_users && client.retry);
  EXPECT_TRUE(!link.transports.shm && link.transports.rdma && link.transports.tcp);
  const auto server = settle(":0?backlog=3&handshake_timeout=5", listen_options{}).value();
  EXPECT_EQ(std::tuple(server.backlog, server.handshake_timeout), std::tuple(3U, 5s));
}

std::string hex(byte_view bytes) {
  std::string text;
  for (const std::byte value : bytes) {
    text += "0123456789abcdef"[static_cast<int>(value) / 16];
    text += "0123456789abcdef"[static_cast<int>(value) % 16];
  }
  return text;
}

TEST(wire, has_the_documented_bytes) {
  EXPECT_EQ(hex(view_of(frame(frame_type::message, "hi"))),
            "0200000000000000"
            "6869000000000000");
  EXPECT_EQ(hex(view_of(number_frame(frame_type::confirm, 258, 1))),
            "0800000009010000"
            "0201000000000000");
  EXPECT_EQ(hex(encode(hello{1 << 26, 1 << 16, "hi", false, 1 << 22, 2, 7471, {1, 2}})),
            "52444d4f"
            "0200"
            "2a00"
            "00000004"
            "00000100"
            "00000000"
            "00004000"
            "0100000000000000"
            "0200000000000000"
            "2f1d"
            "6869");
  EXPECT_EQ(hex(encode(join_record{{1, 2}, 3, 4, 5, 6, 7})),
            "0100000000000000"
            "0200000000000000"
            "0300000000000000"
            "0400000000000000"
            "0500000000000000"
            "0600"
            "07");
  EXPECT_EQ(hex(encode(join_addresses{4, {{{0xfe, 0x80}, 6, 7, true, 400}}})),
            "0401"
            "fe800000000000000000000000000000"
            "0600"
            "0701"
            "9001");
  EXPECT_EQ(hex(encode(routes{{1, 2}, {{transport_kind::tcp, true, "x", 3, 400, true}}})),
            "52444d4f"
            "0300"
            "0100"
            "0100000000000000"
            "0200000000000000"
            "02"
            "03"
            "03"
            "9001"
            "0100"
            "78");
  EXPECT_EQ(hex(encode(rdma_offer{3, 10, 64, 1 << 30, 0x1000, 7, true, 0x1040, 8})),
            "52444d43"
            "01"
            "27"
            "03"
            "0a"
            "0010000000000000"
            "07000000"
            "00000040"
            "4000"
            "01"
            "4010000000000000"
            "08000000");
  EXPECT_EQ(hex(encode_rdma_refusal({errc::no_resources, "no"})),
            "52444d58"
            "00"
            "02"
            "6e6f");
  EXPECT_EQ((packet_header{{3, 0b101}, packet_header::wants_drain}.encode()),
            0x0000'0005'0000'0203U);
  EXPECT_EQ(record_header(3 * ring_line, 72), 0x0000'0003'0000'0048U);
  EXPECT_EQ(capacity_of(small_class), 2112U);
}

TEST(wire, the_frames_of_windows_and_offers_keep_their_bytes) {
  const auto bytes = [](const std::string& whole) { return hex(view_of(whole)); };
  const std::array<message_offer::piece, 1> piece{{{1, 0x2000, {0x0304, 5}}}};
  const std::string one = "0100000000000000";
  const std::string two = "0200000000000000";
  const std::string operands =
      "0300000000000000"
      "0400000000000000";
  EXPECT_EQ(bytes(number_frame(frame_type::fetched, 1)), "080000000b000000" + one);
  EXPECT_EQ(bytes(offer_frame(piece, 2)), "220000000c000000" + one +
                                              "01000000"
                                              "00200000"
                                              "0403000000000000"
                                              "0500000000000000"
                                              "7878000000000000");
  EXPECT_EQ(bytes(expose_frame({1, 2, {0x0304, 5}, rights::read | rights::atomic, true})),
            "200000000d000000" + one + two +
                "0403000000000000"
                "05000000"
                "05010000");
  EXPECT_EQ(bytes(number_frame(frame_type::revoke, 1)), "080000000e000000" + one);
  EXPECT_EQ(bytes(number_frame(frame_type::released, 1)), "080000000f000000" + one);
  EXPECT_EQ(bytes(request_frame(frame_type::write, {1, 2}, served_request::last_of_write, "hi")),
            "1200000010010000" + one + two + "6869000000000000");
  EXPECT_EQ(bytes(request_frame(frame_type::read, {1, 2, 3, 4}, served_request::of_offer)),
            "2000000011010000" + one + two + operands);
  EXPECT_EQ(bytes(request_frame(frame_type::fetch_add, {1, 2, 3, 4})),
            "2000000012000000" + one + two + operands);
  EXPECT_EQ(bytes(request_frame(frame_type::compare_swap, {1, 2, 3, 4})),
            "2000000013000000" + one + two + operands);
  EXPECT_EQ(bytes(frame(frame_type::answer, "hi")),
            "0200000014000000"
            "6869000000000000");
  EXPECT_EQ(bytes(number_frame(frame_type::resend, 1)), "0800000015000000" + one);
  EXPECT_EQ(bytes(number_frame(frame_type::narrowed, 1)), "0800000016000000" + one);
  EXPECT_EQ(bytes(number_frame(frame_type::widen, 1)), "0800000017000000" + one);
  EXPECT_EQ(bytes(number_frame(frame_type::widened, 1)), "0800000018000000" + one);
  EXPECT_EQ(message_offer::piece_id(2, 3), 19U);
  EXPECT_EQ(test_word, 0x0102'0304'0506'0708U);

  EXPECT_EQ(hex(window_access::name(1, 2, 0x0304, rights::read_write).encode()),
            "5257"
            "01"
            "03"
            "00000000" +
                one + two + "0403000000000000");
}

TEST(wire, the_records_of_verbs_urls_keep_their_bytes) {
  const verbs_offer offer{.port = {fabric_kind::roce_v2,
                                   true,
                                   0x0102,
                                   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2, 1}},
                          .mtu = IBV_MTU_1024,
                          .reads_served = 16,
                          .reads_started = 8,
                          .pair_number = 0x030405,
                          .first_psn = 0x060708,
                          .pkey = 0x8001,
                          .link = {.max_packet = 4096}};
  EXPECT_EQ(hex(encode_record(record_kind::offer, encode(offer))),
            "52444d5601004900"
            "2202010310080201"
            "0504030008070600"
            "00000000000000000000ffffc0000201"
            "0180" +
                hex(encode(offer.link)));
  EXPECT_EQ(hex(encode_record(record_kind::ready)), "52444d5601010000");
  EXPECT_EQ(hex(encode(record_start{record_kind::refusal, 8})), "52444d5601020800");

  auto later = encode(offer);
  later[0] = std::byte{40};
  later.insert(later.begin() + 34, 6, std::byte{0xee});
  later.resize(100, std::byte{0xee});
  EXPECT_EQ(decode_verbs_offer(later).value(), offer);
}

TEST(wire, qpids_private_data_keeps_its_bytes) {
  EXPECT_EQ(hex(encode(qpid_terms{200, 64, 1})), "000000c800400001");
  EXPECT_EQ(hex(encode(qpid_terms{200, 64, 0})), "c800000040000000");
}

TEST(wire, a_later_version_with_more_fields_is_understood) {
  const auto later_hello = byte_writer()
                               .put_text("RDMO")
                               .put(std::uint16_t{9})
                               .put(std::uint16_t{50})
                               .put(4096U)
                               .put(2048U)
                               .put(~0U)
                               .put(8192U)
                               .put(std::uint64_t{5})
                               .put(std::uint64_t{6})
                               .put(std::uint16_t{80})
                               .put(std::uint64_t{7})
                               .put_text("hi")
                               .take();
  EXPECT_EQ(decode_hello(later_hello).value(),
            (hello{4096, 2048, "hi", true, 8192, 9, 80, {5, 6}}));

  const rdma_offer offer{.max_packet = 4096};
  auto later_offer = encode(offer);
  later_offer[4] = std::byte{9};
  later_offer[5] = std::byte{40};
  later_offer.resize(56, std::byte{0xee});
  EXPECT_EQ(decode_rdma_offer(later_offer).value(), offer);
}

}  // namespace
}  // namespace rdmio::test
