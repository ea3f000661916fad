#pragma once

#include <gtest/gtest.h>

#include <rdmio/error.hpp>

#include <string_view>

namespace rdmio {
void PrintTo(errc kind, std::ostream* out);  // NOLINT(readability-identifier-naming): GoogleTest's
}

namespace rdmio::test {

/// Null for a success.
template <class T>
const error* failure_of(const result<T>& outcome) {
  return outcome ? nullptr : &outcome.error();
}

testing::AssertionResult is_success(const error* failure);
testing::AssertionResult is_failure(const error* failure, errc kind, std::string_view words = {});

}  // namespace rdmio::test

#define EXPECT_OK(...) \
  EXPECT_TRUE(::rdmio::test::is_success(::rdmio::test::failure_of(__VA_ARGS__)))
#define ASSERT_OK(...) \
  ASSERT_TRUE(::rdmio::test::is_success(::rdmio::test::failure_of(__VA_ARGS__)))

/// EXPECT_FAILS(result, kind), or with a third argument: words that the message must hold.
#define EXPECT_FAILS(outcome, ...) \
  EXPECT_TRUE(::rdmio::test::is_failure(::rdmio::test::failure_of(outcome), __VA_ARGS__))
