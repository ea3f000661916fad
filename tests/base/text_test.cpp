#include "base/text.hpp"

#include "support/checks.hpp"

namespace rdmio::test {
namespace {

using namespace detail;
using namespace std::literals;

TEST(text, sizes_are_written_in_the_largest_exact_unit) {
  const std::pair<std::uint64_t, std::string> cases[] = {{0, "0 bytes"},
                                                         {1, "1 byte"},
                                                         {1023, "1023 bytes"},
                                                         {1024, "1 KiB"},
                                                         {1025, "1025 bytes"},
                                                         {1280, "1.25 KiB"},
                                                         {3 << 19, "1.5 MiB"},
                                                         {64 << 20, "64 MiB"},
                                                         {1ULL << 40, "1 TiB"},
                                                         {(64 << 20) + 1, "67108865 bytes"},
                                                         {(64 << 20) + 256, "65536.25 KiB"},
                                                         {(1 << 30) + 1024, "1048577 KiB"}};
  for (const auto& [bytes, expected] : cases) EXPECT_EQ(format_size(bytes), expected);
}

TEST(text, a_written_size_reads_back_exactly) {
  for (int high = 0; high < 52; ++high) {
    for (int low = 0; low <= high; ++low) {
      const std::uint64_t bytes = (1ULL << high) | (1ULL << low);
      ASSERT_EQ(parse_size(format_size(bytes)).value_or(0), bytes) << format_size(bytes);
    }
  }
}

TEST(text, sizes_are_read_in_powers_of_two) {
  const std::pair<const char*, std::uint64_t> cases[] = {
      {"0", 0},       {"64", 64},        {"64B", 64},       {"4k", 4096},      {"4KiB", 4096},
      {"4 kb", 4096}, {" 1M ", 1 << 20}, {"1.5M", 3 << 19}, {"1 GB", 1 << 30}, {".5k", 512}};
  for (const auto& [typed, bytes] : cases) EXPECT_EQ(parse_size(typed).value_or(7), bytes) << typed;
}

TEST(text, a_bad_size_is_quoted_with_the_reason) {
  for (const char* typed : {"", "k", "-1", "+1", "1e3", "0x10", "1.2.3", "4kk", "4 k B", "inf"}) {
    EXPECT_FAILS(parse_size(typed), errc::invalid_argument, quote(typed) + " is not a size");
  }
  EXPECT_FAILS(parse_size("1.5"), errc::invalid_argument, "whole number");
  EXPECT_FAILS(parse_size("99999999999T"), errc::invalid_argument, "too large");
  EXPECT_FAILS(parse_size(std::string(400, '9')), errc::invalid_argument);
}

TEST(text, durations_are_read_and_written) {
  const std::pair<const char*, std::chrono::nanoseconds> cases[] = {
      {"0", 0s},        {"2", 2s},         {"0.25", 250ms}, {"7ns", 7ns}, {"50us", 50us},
      {"250ms", 250ms}, {"1.5 S", 1500ms}, {"2min", 2min},  {"1h", 1h}};
  for (const auto& [typed, span] : cases) {
    EXPECT_EQ(parse_duration(typed).value_or(-1s), span) << typed;
    EXPECT_EQ(parse_duration(format_duration(span)).value_or(-1s), span) << format_duration(span);
  }
  EXPECT_EQ(format_duration(250ms), "250 ms");
  EXPECT_EQ(format_duration(10s), "10 s");
}

TEST(text, a_bad_duration_is_refused) {
  for (const char* typed : {"", "s", "-1s", "1 day", "nan", "1s2"}) {
    EXPECT_FAILS(parse_duration(typed), errc::invalid_argument, "is not a time");
  }
  EXPECT_FAILS(parse_duration("9999999h"), errc::invalid_argument, "too long");
}

TEST(text, counts_are_digits_alone) {
  EXPECT_EQ(parse_count("18446744073709551615").value_or(0), UINT64_MAX);
  EXPECT_FAILS(parse_count("18446744073709551616"), errc::invalid_argument, "too large");
  for (const char* typed : {"", " 1", "1 ", "-1", "1.0", "4k"}) {
    EXPECT_FAILS(parse_count(typed), errc::invalid_argument, "not a whole number");
  }
}

TEST(text, switches_take_the_usual_words) {
  for (const char* on : {"true", "ON", "Yes", "1"}) EXPECT_TRUE(parse_switch(on).value_or(false));
  for (const char* off : {"false", "off", "NO", "0"})
    EXPECT_FALSE(parse_switch(off).value_or(true));
  for (const char* bad : {"", "2", "maybe"})
    EXPECT_FAILS(parse_switch(bad), errc::invalid_argument);
}

TEST(text, a_peers_text_cannot_reach_the_terminal) {
  EXPECT_EQ(printable("a b~"), "a b~");
  EXPECT_EQ(printable("\x1b[2J\n\0\x7f\xff\\"sv), R"(\x1b[2J\x0a\x00\x7f\xff\x5c)");
  EXPECT_EQ(quote("\t"), R"("\x09")");
  EXPECT_EQ(quote(std::string(5000, 'x')), '"' + std::string(120, 'x') + "...\"");
}

TEST(text, case_and_blanks) {
  EXPECT_EQ(lower_case("RdMA://\xc4@["), "rdma://\xc4@[");
  EXPECT_EQ(trim(" \t a b\r\n"), "a b");
  EXPECT_EQ(trim(" \n"), "");
}

}  // namespace
}  // namespace rdmio::test
