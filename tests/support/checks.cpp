#include "support/checks.hpp"

#include <ostream>

namespace rdmio {
// NOLINTNEXTLINE(readability-identifier-naming)
void PrintTo(errc kind, std::ostream* out) { *out << '"' << error(kind) << '"'; }
}  // namespace rdmio

namespace rdmio::test {

testing::AssertionResult is_success(const error* failure) {
  if (failure == nullptr) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it failed: " << *failure;
}

testing::AssertionResult is_failure(const error* failure, errc kind, std::string_view words) {
  if (failure == nullptr) return testing::AssertionFailure() << "it succeeded";
  if (*failure != kind) {
    return testing::AssertionFailure()
           << "it failed with the kind " << testing::PrintToString(failure->kind()) << ": "
           << *failure;
  }
  if (!failure->message().contains(words)) {
    return testing::AssertionFailure() << '"' << *failure << "\" lacks \"" << words << '"';
  }
  return testing::AssertionSuccess();
}

}  // namespace rdmio::test
