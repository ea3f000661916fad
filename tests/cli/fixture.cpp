#include "cli/fixture.hpp"

#include <dirent.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"

namespace rdmio::test {
namespace {

words serve_command(const std::string& url, words options) {
  options.insert(options.begin(), {"serve", url});
  return rdmio(std::move(options));
}

testing::AssertionResult complained(const outcome& ended, int status, std::string_view text) {
  const std::string message = detail::lower_case(ended.err);
  // A sanitizer's report ends a process with status 1 too.
  if (ended.status == status && message.contains("rdmio: ") &&
      message.contains(detail::lower_case(text)) && !message.contains("sanitizer")) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected status " << status << " and \"" << text << "\", but got " << ended;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const endpoint& where) { return out << where.name; }

server::server(const std::string& url, words options)
    : process_(serve_command(url, std::move(options))), url_(process_.address()) {}

server::~server() {
  try {
    EXPECT_TRUE(process_.running());
    process_.signal(SIGTERM);
    const outcome ended = process_.wait();
    EXPECT_TRUE(succeeded(ended));
    EXPECT_EQ(ended.out, "listening on " + url_ + '\n');
  } catch (const std::exception& failure) {
    ADD_FAILURE() << failure.what();
  }
}

std::size_t server::open_descriptors() const {
  const std::string path = "/proc/" + std::to_string(process_.id()) + "/fd";
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
  if (!folder) throw std::runtime_error("cannot read " + path);
  std::size_t count = 0;
  while (::readdir(folder.get()) != nullptr) ++count;
  return count;
}

outcome with_archive(std::size_t size_mib, const std::string& script, const std::string& argument,
                     streams given) {
  // One file, many times over. Its odd size keeps the copies out of step with any buffer.
  const descriptor file = make_file(random_bytes(mib + 12345, 1));
  given.in = file.get();
  const std::string function = R"(
    archive() {
      for ((i = 0; i < copies; i++)); do echo fd/0; done |
        LC_ALL=C tar -chf - -b 128 --totals --hard-dereference -C /proc/$$ -T -
    }
    copies=$2
  )";
  outcome ended = run(shell(function + script, {argument, std::to_string(size_mib)}), given);
  constexpr std::string_view label = "Total bytes written: ";
  EXPECT_TRUE(ended.err.starts_with(label) &&
              std::stoull(ended.err.substr(label.size())) > size_mib * mib)
      << ended;
  return ended;
}

testing::AssertionResult succeeded(const outcome& ended, std::string_view text) {
  if (ended.status == 0 && ended.out.contains(text)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "expected status 0 and \"" << text << "\", but got " << ended;
}

testing::AssertionResult failed(const outcome& ended, std::string_view text) {
  return complained(ended, 1, text);
}

testing::AssertionResult bad_usage(const outcome& ended, std::string_view text) {
  if (!ended.out.empty()) return testing::AssertionFailure() << "unexpected output: " << ended;
  return complained(ended, 2, text);
}

testing::AssertionResult same_bytes(std::string_view found, std::string_view expected) {
  if (found == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << found.size() << " bytes for " << expected.size() << ", differing from offset "
         << std::ranges::mismatch(found, expected).in1 - found.begin();
}

}  // namespace rdmio::test
