#include <rdmio/error.hpp>

#include <set>
#include <sstream>

#include "base/failure.hpp"
#include "support/checks.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

using namespace std::string_literals;

TEST(errors, every_kind_has_a_sentence_of_its_own) {
  std::set<std::string> seen;
  for (int number = 1; number <= static_cast<int>(errc::io_error); ++number) {
    const std::string sentence = error(static_cast<errc>(number)).message();
    EXPECT_FALSE(sentence.contains("unknown")) << number;
    EXPECT_TRUE(seen.insert(sentence).second) << sentence;
  }
  EXPECT_EQ(error_category().message(999), "unknown rdmio error 999");
}

TEST(errors, numbers_never_change) {
  const errc in_order[] = {
      errc::end_of_stream, errc::timed_out,        errc::cancelled,   errc::closed,
      errc::peer_closed,   errc::peer_lost,        errc::rejected,    errc::refused,
      errc::unreachable,   errc::address_in_use,   errc::no_device,   errc::would_block,
      errc::too_large,     errc::invalid_argument, errc::unsupported, errc::access_denied,
      errc::no_resources,  errc::protocol,         errc::io_error};
  int expected = 0;
  for (const errc kind : in_order) EXPECT_EQ(make_error_code(kind).value(), ++expected);
}

TEST(errors, compare_with_kinds_and_with_standard_conditions) {
  const error failure(errc::timed_out, "no answer within 2 s");
  EXPECT_TRUE(failure == errc::timed_out);
  EXPECT_TRUE(errc::cancelled != failure);
  EXPECT_TRUE(failure.code() == errc::timed_out);
  EXPECT_TRUE(failure.code() == std::errc::timed_out);
  EXPECT_TRUE(make_error_code(errc::refused) == std::errc::connection_refused);
  // Equal numbers in different categories mean nothing.
  EXPECT_FALSE(make_error_code(errc::end_of_stream) == std::errc::operation_not_permitted);
  EXPECT_STREQ(failure.code().category().name(), "rdmio");
}

TEST(errors, from_errno_keeps_the_number_and_picks_the_kind) {
  const std::pair<int, errc> cases[] = {
      {ECONNREFUSED, errc::refused},      {ECONNRESET, errc::peer_lost},
      {EADDRINUSE, errc::address_in_use}, {ENETUNREACH, errc::unreachable},
      {ENODEV, errc::no_device},          {EPERM, errc::access_denied},
      {ENOMEM, errc::no_resources},       {ENOTTY, errc::io_error}};
  for (const auto& [number, kind] : cases) {
    const error failure = error::from_errno(number, "cannot listen");
    EXPECT_EQ(failure.kind(), kind);
    EXPECT_EQ(failure.system_errno(), number);
    EXPECT_EQ(failure.message(), "cannot listen: " + std::generic_category().message(number));
  }
}

TEST(errors, running_out_of_descriptors_names_the_fix) {
  errno = EMFILE;
  EXPECT_FAILS(result<>(detail::system_failure("cannot accept")), errc::no_resources, "ulimit -n");
}

TEST(errors, context_keeps_the_kind_the_errno_and_the_reply) {
  const error told = detail::in_context("cannot connect", {errc::rejected, "no", EIO, "a\0b"s});
  EXPECT_EQ(told.kind(), errc::rejected);
  EXPECT_EQ(told.message(), "cannot connect: no");
  EXPECT_EQ(told.system_errno(), EIO);
  EXPECT_EQ(told.reply(), "a\0b"s);
  EXPECT_EQ(error(errc::rejected).reply(), "");
}

TEST(errors, print_their_message) {
  std::ostringstream out;
  out << error(errc::protocol, "bad frame");
  EXPECT_EQ(out.str(), "bad frame");
}

TEST(errors, value_of_a_failure_throws_its_message) {
  const result<int> failed = detail::failure(errc::refused, "nobody listens");
  try {
    static_cast<void>(failed.value());
    FAIL() << "value() returned";
  } catch (const std::bad_expected_access<error>& thrown) {
    EXPECT_STREQ(thrown.what(), "nobody listens");
    EXPECT_EQ(thrown.error().kind(), errc::refused);
  }
}

TEST(errors, bare_kinds_and_copies_allocate_nothing) {
  const auto at_first = allocation_count();
  const error worded(errc::protocol, "a sentence that is too long for a short string");
  const auto before = allocation_count();
  error copy(errc::would_block);
  copy = worded;
  EXPECT_EQ(allocation_count(), before);
  EXPECT_GT(before, at_first) << "allocations are not being counted";
  EXPECT_EQ(copy.message(), worded.message());
}

}  // namespace
}  // namespace rdmio::test
