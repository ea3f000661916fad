// Every length, count and credit from a peer is checked.

#include <gtest/gtest.h>

#include "connection/rma/exposed_windows.hpp"
#include "support/checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {
namespace {

using namespace std::literals;
using type = detail::frame_type;

using detail::message_follows_write;
using detail::message_is_void;
using detail::message_passes;
using detail::served_request;

std::string whole(std::size_t size, std::uint8_t flags = 0) {
  return frame(type::message, std::string(size, 'x'), flags);
}
std::string piece(std::size_t size) { return frame(type::fragment, std::string(size, 'x')); }
std::string says(type kind, std::uint64_t number) { return number_frame(kind, number); }

TEST(violations, fail_the_connection_and_are_named) {
  constexpr std::size_t window_size = scripted_peer::window;
  const std::vector<std::pair<std::string, std::string>> violations{
      {whole(window_size) + whole(0), "overran the window"},
      {whole(window_size + 1), "large message unasked"},
      {whole(scripted_peer::max_message_size + 1), "past max_message_size"},
      {std::string("\xff\xff\xff\x7f\0\0\0\0", 8), "malformed frame"},
      {frame(static_cast<type>(0x20), ""), "malformed frame"},
      {frame(type::hello, "12345678"), "malformed frame"},
      {frame(type::window, "short"), "malformed frame"},
      {says(type::begin, 0), "empty message"},
      {says(type::begin, ~0ULL), "past max_message_size"},
      {says(type::begin, window_size + 1), "large message unasked"},
      {says(type::announce, window_size + 1) + says(type::begin, window_size + 1),
       "inside another"},
      {says(type::begin, 16) + whole(1), "inside another"},
      {says(type::begin, 16) + piece(9) + piece(8), "fits no message"},
      {piece(8), "fits no message"},
      {says(type::announce, 1), "may not send"},
      {says(type::announce, scripted_peer::max_message_size + 1), "may not send"},
      {says(type::withdraw, 0), "had not started"},
      {says(type::grant, 1), "not announced"},
      {says(type::window, 1), "more of the window"},
      {says(type::flush, 1), "wrong count"},
      {says(type::end, 1), "wrong count"},
      {says(type::begin, 16) + says(type::end, 0), "wrong count"},
      {says(type::end, 0) + whole(1), "after its end"},
      {says(type::confirm, 1), "not sent"},
      {number_frame(type::confirm, 0, 1), "not sent"},
      {says(type::goodbye, 0), "wrong count"},
      {frame(type::abort, ""), "malformed frame"},
      {says(type::gpu_ring, std::uint64_t{1} << 32), "malformed frame"},
      {request_frame(type::write, {}, served_request::in_slot, "\0\0\0\0\1\0\0\0"sv),
       "malformed one-sided request"},
      {whole(1, 8), "malformed frame"},
      {whole(1, message_passes | message_follows_write), "malformed frame"},
      {whole(1, message_passes | message_is_void), "malformed frame"},
      {whole(detail::max_frame_payload + 1, message_passes), "malformed frame"},
      {whole(window_size + 1, message_passes), "large message unasked"},
      {whole(window_size + 1, message_is_void), "large message unasked"},
      {whole(window_size) + whole(0, message_passes), "overran the window"},
      {whole(window_size) + whole(0, message_is_void), "overran the window"},
      {says(type::begin, 16) + whole(1, message_follows_write), "inside another"},
      {says(type::end, 0) + whole(1, message_passes), "after its end"},
      {says(type::end, 0) + whole(1, message_is_void), "after its end"},
      {whole(1, message_is_void) + says(type::end, 0), "wrong count"}};
  loop owner;
  for (const auto& [bytes, cause] : violations) {
    scripted_peer peer(owner);
    peer.say(bytes);
    ASSERT_FALSE(peer.subject().is_open()) << cause;
    EXPECT_FAILS(owner.run(peer.subject().closed()), errc::protocol, cause);
  }
}

TEST(frames, may_be_cut_anywhere_and_unknown_optional_ones_are_skipped) {
  const std::string bytes = whole(3) + frame(static_cast<type>(0x99), "future") +
                            says(type::begin, 20) + piece(9) + frame(type::nothing, "") +
                            piece(11) + whole(5) + says(type::end, 3);
  loop owner;
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    scripted_peer peer(owner);
    peer.say(bytes.substr(0, cut), true);
    peer.say(bytes.substr(cut), true);
    for (const std::size_t size : {3, 20, 5}) {
      const auto got = owner.run(peer.subject().receive()).value();
      EXPECT_EQ(got.text(), std::string(size, 'x'));
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(got.bytes().data()) % 8, 0U);
    }
    EXPECT_FAILS(owner.run(peer.subject().receive()), errc::end_of_stream);
  }
}

TEST(frames, that_pass_come_first_and_void_ones_are_only_counted) {
  loop owner;
  scripted_peer peer(owner);
  peer.say(says(type::begin, 20) + piece(9) + whole(3, message_passes) + piece(11) +
           whole(4, message_is_void) + whole(5, message_follows_write) + says(type::end, 4));
  for (const std::size_t size : {3, 20, 5})
    EXPECT_EQ(owner.run(peer.subject().receive()).value().size(), size);
  EXPECT_FAILS(owner.run(peer.subject().receive()), errc::end_of_stream);
}

TEST(frames, that_ask_for_answers_do_not_pile_them_up_behind_a_blocked_link) {
  loop owner;
  scripted_peer peer(owner);
  peer.set_blocked(true);
  for (int i = 0; i < 1000; ++i) peer.say(says(type::flush, 0));
  peer.set_blocked(false);
  EXPECT_EQ(peer.heard(), says(type::confirm, 0));
}

std::string offers(std::uint32_t size, std::uint32_t gap = 0, std::size_t enclosed = 0) {
  const detail::message_offer::piece only{gap, size, {}};
  return offer_frame({&only, 1}, enclosed);
}

std::string times(std::size_t count, const std::string& bytes) {
  std::string all;
  while (count-- > 0) all += bytes;
  return all;
}

std::string list_frame(type what, std::uint64_t id, const std::vector<transfer>& ranges,
                       std::string_view bytes = {}) {
  std::string list(detail::range_list::wire_size(ranges.size()), 0);
  detail::range_list::encode(reinterpret_cast<std::byte*>(list.data()), id, 0, ranges);
  return frame(what, list += bytes, served_request::listed);
}

TEST(violations, with_windows_and_offers_fail_the_connection_and_are_named) {
  const std::string exposes = expose_frame({1, 8, {}, rights::read});
  const std::string renews = expose_frame({1, 8, {}, rights::read}, detail::expose_renews);
  std::string too_many;
  for (std::uint64_t id = 0; id < max_windows + 2; ++id)
    too_many += expose_frame({id, 8, {}, rights::read});
  const std::vector<std::pair<std::string, std::string>> violations{
      {frame(type::expose, "short"), "malformed window"},
      {expose_frame({1, 0, {}, rights::read}), "malformed window"},
      {expose_frame({1, 8, {}, static_cast<rights>(8)}), "malformed window"},
      {expose_frame({1, 8, {~0ULL - 3, 0}, rights::read}), "malformed window"},
      {exposes + exposes, "malformed window"},
      {too_many, "too many"},
      {renews, "malformed window"},
      {exposes + says(type::revoke, 1) + renews, "malformed window"},
      {expose_frame({1, 16, {}, rights::read}) + renews, "malformed window"},
      {exposes + expose_frame({1, 8, {}, rights::read, true}, detail::expose_renews),
       "malformed window"},
      {says(type::fence, 0x10), "never had"},
      {expose_frame({1, 8, {}, rights::read, false, true}) + renews, "malformed window"},
      {expose_frame({1, 8, {}, rights::read, false, true, true}), "malformed window"},
      {says(type::revoke, 1), "had not exposed"},
      {exposes + says(type::revoke, 1) + says(type::revoke, 1), "had not exposed"},
      {exposes + frame(type::revoke, "\1"), "had not exposed"},
      {says(type::released, 1), "not revoked"},
      {frame(type::answer, ""), "not asked"},
      {frame(type::answer, "", served_request::independent), "not asked"},
      {frame(type::answer, "", served_request::refused), "not asked"},
      {frame(type::read, "short"), "malformed one-sided"},
      {frame(type::fetch_add, std::string(40, '\0')), "malformed one-sided"},
      {request_frame(type::read, {1, 0, 0}), "malformed one-sided"},
      {frame(type::write, "short"), "malformed one-sided"},
      {list_frame(type::read, 1, {}), "malformed one-sided"},
      {list_frame(type::read, 1, {{0, 0, 0}}), "malformed one-sided"},
      {list_frame(type::read, 1, {{0, 0, 1}}, "x"), "malformed one-sided"},
      {list_frame(type::read, 1, {{0, ~0ULL, 2}}), "malformed one-sided"},
      {list_frame(type::read, 1, {{0, 0, 16 * 1024 + 1}}), "malformed one-sided"},
      {list_frame(type::read, 1, std::vector<transfer>(65, {0, 0, 1})), "malformed one-sided"},
      {list_frame(type::write, 1, {{0, 0, 2}}, "x"), "malformed one-sided"},
      {frame(type::fragment, "x", detail::fragment_of_write), "malformed one-sided"},
      {says(type::fetched, 1), "not offered"},
      {offer_frame({}), "may not"},
      {says(type::offer, 1), "may not"},
      {frame(type::offer, "\x09" + std::string(300, '\0')), "may not"},
      {offers(0), "may not"},
      {offers(8, 5, 4), "may not"},
      {offers(8, 0, detail::message_offer::most_enclosed + 1), "may not"},
      {times(detail::message_offer::most_open + 1, offers(1)), "may not"},
      {offers(~0U), "past max_message_size"},
      {offers(scripted_peer::window + 1), "large message unasked"},
      {offers(scripted_peer::window) + offers(1) + offers(1), "overran the window"},
      {says(type::begin, 16) + offers(8), "inside another"},
      {offers(8) + says(type::end, 0), "wrong count"},
      {says(type::end, 0) + offers(8), "after its end"}};
  loop owner;
  for (const auto& [bytes, cause] : violations) {
    scripted_peer peer(owner, true);
    peer.say(bytes);
    ASSERT_FALSE(peer.subject().is_open()) << cause;
    EXPECT_FAILS(owner.run(peer.subject().closed()), errc::protocol, cause);
  }
  scripted_peer without_a_direct_path(owner);
  without_a_direct_path.say(offers(8));
  EXPECT_FAILS(owner.run(without_a_direct_path.subject().closed()), errc::protocol, "may not");
}

TEST(violations, of_a_window_are_never_served) {
  struct trespass {
    rights allowed;
    type what;
    std::uint64_t offset;
    std::uint64_t size = 8;
  };
  constexpr rights all = detail::all_rights;
  loop owner;
  for (const auto [allowed, what, offset, size] :
       std::initializer_list<trespass>{{all, type::read, 9},
                                       {all, type::read, ~0ULL - 3},
                                       {all, type::read, 8, ~0ULL - 3},
                                       {all, type::write, 9},
                                       {all, type::write, ~0ULL - 3},
                                       {all, type::fetch_add, 16},
                                       {all, type::fetch_add, 4},
                                       {all, type::compare_swap, ~0ULL - 7},
                                       {rights::write | rights::atomic, type::read, 0},
                                       {rights::read | rights::atomic, type::write, 0},
                                       {rights::read_write, type::fetch_add, 0}}) {
    std::array<std::uint64_t, 4> words{};
    scripted_peer peer(owner);
    const window offered =
        owner.run(peer.subject().expose(std::span(words).subspan(1, 2), allowed)).value();
    const std::string before = peer.heard();
    peer.say(request_frame(what, {detail::window_access::id(offered.remote()), offset, size, 1},
                           what == type::write ? 1 : 0, what == type::write ? "8 bytes." : ""));
    ASSERT_FALSE(peer.subject().is_open());
    EXPECT_FAILS(owner.run(peer.subject().closed()), errc::access_denied, "not offered");
    EXPECT_EQ(words, (std::array<std::uint64_t, 4>{}));
    EXPECT_EQ(peer.heard(), before);
  }
}

TEST(violations, in_one_range_of_a_list_keep_all_of_it_from_being_served) {
  loop owner;
  for (const type what : {type::read, type::write}) {
    std::array<std::uint64_t, 4> words{};
    scripted_peer peer(owner);
    const window offered =
        owner.run(peer.subject().expose(std::span(words).first(2), rights::read_write)).value();
    const std::string before = peer.heard();
    peer.say(list_frame(what, detail::window_access::id(offered.remote()),
                        {{0, 0, 2}, {0, 15, 2}, {0, 4, 2}}, what == type::write ? "aabbcc" : ""));
    EXPECT_FAILS(owner.run(peer.subject().closed()), errc::access_denied, "not offered");
    EXPECT_EQ(words, (std::array<std::uint64_t, 4>{}));
    EXPECT_EQ(peer.heard(), before);
  }
}

TEST(a_streamed_write, stays_inside_its_window_and_stops_where_that_is_cut) {
  loop owner;
  for (const std::uint64_t offset : {0, 1}) {
    std::string bytes(32, '.');
    scripted_peer peer(owner);
    window offered =
        owner.run(peer.subject().expose(std::span(bytes).first(24), rights::write)).value();
    std::string header(served_request::write_header_size, 0);
    served_request{detail::window_access::id(offered.remote()), offset}.encode(
        reinterpret_cast<std::byte*>(header.data()), header.size());
    const std::string data = frame(type::fragment, std::string(24, 'x'), detail::fragment_of_write);
    peer.say(frame(type::write, header, served_request::streamed | served_request::last_of_write) +
             data.substr(0, 13));
    if (offset > 0) {
      EXPECT_FAILS(owner.run(peer.subject().closed()), errc::access_denied, "not offered");
      EXPECT_EQ(bytes, std::string(32, '.'));
      continue;
    }
    offered = {};
    peer.say(data.substr(13));
    owner.poll();
    EXPECT_EQ(bytes, "xxxxx" + std::string(27, '.'));
    EXPECT_TRUE(peer.heard().ends_with(frame(type::answer, "", served_request::refused)));
  }
}

TEST(violations, include_too_many_requests_and_too_long_an_answer) {
  loop owner;
  std::array<std::byte, 16> bytes{};
  scripted_peer greedy(owner);
  const window offered = owner.run(greedy.subject().expose(bytes, rights::read)).value();
  const std::string reads =
      request_frame(type::read, {detail::window_access::id(offered.remote()), 0, 1});
  greedy.set_blocked(true);
  greedy.say(times(2 * detail::most_unanswered, reads));
  ASSERT_FALSE(greedy.subject().is_open());
  EXPECT_FAILS(owner.run(greedy.subject().closed()), errc::protocol, "more one-sided requests");

  scripted_peer wordy(owner);
  wordy.say(expose_frame({1, 8, {}, rights::read}));
  wordy.subject()
      .read(std::span(bytes).first(8), detail::window_access::name(1, 0, 8, rights::read))
      .then([](const result<>&) {});
  wordy.say(frame(type::answer, "nine byte"));
  ASSERT_FALSE(wordy.subject().is_open());
  EXPECT_FAILS(owner.run(wordy.subject().closed()), errc::protocol, "not asked");
  EXPECT_EQ(bytes, (std::array<std::byte, 16>{}));
}

TEST(violations, include_an_answer_in_the_wrong_lane_and_a_refusal_with_bytes) {
  loop owner;
  for (const std::uint8_t flags : {served_request::independent, served_request::refused}) {
    std::array<std::byte, 8> bytes{};
    scripted_peer peer(owner);
    peer.say(expose_frame({1, 8, {}, rights::read}));
    peer.subject()
        .read(bytes, detail::window_access::name(1, 0, 8, rights::read))
        .then([](const result<>&) {});
    peer.say(frame(type::answer, "8 bytes.", flags));
    ASSERT_FALSE(peer.subject().is_open());
    EXPECT_FAILS(owner.run(peer.subject().closed()), errc::protocol, "not asked");
    EXPECT_EQ(bytes, (std::array<std::byte, 8>{}));
  }
}

TEST(frames, after_a_write_to_a_window_that_was_cut_are_refused_if_they_follow_it) {
  loop owner;
  std::uint64_t word = 0;
  scripted_peer peer(owner);
  const auto expose = [&] {
    return owner.run(peer.subject().expose(std::span(&word, 1), detail::all_rights)).value();
  };
  const window open = expose();
  const std::uint64_t cut = detail::window_access::id(expose().remote());
  const std::size_t before = peer.heard().size();
  peer.say(request_frame(type::write, {cut, 0}, served_request::last_of_write) +
           request_frame(type::fetch_add, {detail::window_access::id(open.remote()), 0, 1},
                         served_request::follows_write) +
           whole(1, message_follows_write) + whole(2));
  EXPECT_EQ(owner.run(peer.subject().receive()).value().size(), 2U);
  owner.poll();
  EXPECT_EQ(word, 0U);
  EXPECT_TRUE(peer.heard().substr(before).contains(
      times(2, frame(type::answer, "", served_request::refused))));
}

}  // namespace
}  // namespace rdmio::test
