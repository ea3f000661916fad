// Every length, count and credit from a peer is checked.

#include <gtest/gtest.h>

#include "support/checks.hpp"
#include "wire/scripted_peer.hpp"

namespace rdmio::test {
namespace {

using type = detail::frame_type;

std::string whole(std::size_t size) { return frame(type::message, std::string(size, 'x')); }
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
      {says(type::goodbye, 0), "wrong count"}};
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

TEST(frames, that_ask_for_answers_do_not_pile_them_up_behind_a_blocked_link) {
  loop owner;
  scripted_peer peer(owner);
  peer.set_blocked(true);
  for (int i = 0; i < 1000; ++i) peer.say(says(type::flush, 0));
  peer.set_blocked(false);
  EXPECT_EQ(peer.heard(), says(type::confirm, 0));
}

}  // namespace
}  // namespace rdmio::test
