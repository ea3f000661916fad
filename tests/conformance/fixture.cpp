#include "conformance/fixture.hpp"

#include <algorithm>
#include <cstring>
#include <ostream>
#include <random>

namespace rdmio::test {
namespace {

task<bool> wait_until(loop& owner, const std::function<bool()>& reached) {
  for (unsigned turn = 1; !reached(); ++turn) {
    // A replaced clock moves only while the loop sleeps, and the steps grow so that `patience`
    // ends.
    const auto waited = co_await owner.sleep(turn % 16 == 0 ? duration(1us) * turn / 16 : 0us);
    if (!waited) co_return false;
  }
  co_return true;
}

}  // namespace

series mixed_sizes(std::size_t count, std::size_t largest) {
  std::minstd_rand random;
  series sizes(count);
  for (std::size_t& size : sizes) {
    const std::size_t limit = random() % 8 == 0 ? largest : std::min<std::size_t>(largest, 200);
    size = random() % (limit + 1);
  }
  return sizes;
}

task<result<>> send_series(connection& to, series sizes) {
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    std::string bytes = pattern(sizes[number], number);
    auto sent = co_await to.send(bytes);
    ::explicit_bzero(bytes.data(), bytes.size());
    if (!sent) co_return sent;
  }
  co_return result<>();
}

task<result<>> receive_series(connection& from, series sizes) {
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    const auto got = co_await from.receive();
    const bool aligned = got && reinterpret_cast<std::uintptr_t>(got->bytes().data()) % 8 == 0;
    if (aligned && is_pattern(got->text(), sizes[number], number)) continue;
    const std::string fault = !got       ? got.error().message()
                              : !aligned ? "not aligned"
                                         : std::to_string(got->size()) + " wrong bytes";
    co_return std::unexpected(error(got ? errc::protocol : got.error().kind(),
                                    "message " + std::to_string(number) + " of size " +
                                        std::to_string(sizes[number]) + ": " + fault));
  }
  co_return result<>();
}

conformance_case::~conformance_case() {
  EXPECT_EQ(environment_->receiver_not_ready_count(), not_ready_at_first_);
}

void conformance_case::serve(const listen_options& options, const std::string& query) {
  listen_options adapted = options;
  adapted.connection.shared_receives = environment_->is_sharing();
  adapted.connection.shared_keys = shares_keys_;
  listener_ = listen(*loop_, environment_->listen_url() + query, adapted).value();
}

result<connection> conformance_case::dial(const connect_options& options,
                                          const std::string& query) {
  connect_options adapted = options;
  adapted.connection.shared_receives = environment_->is_sharing();
  adapted.connection.shared_keys = shares_keys_;
  return run(connect(*loop_, listener_.address() + query, adapted));
}

conformance_case::ends conformance_case::dial_and_accept(const connect_options& options,
                                                         const std::string& query) {
  return {dial(options, query).value(), run(listener_.accept()).value()};
}

void conformance_case::open(const connection_options& options) {
  serve({.connection = options});
  auto [client, server] = dial_and_accept({.connection = options});
  client_ = std::move(client);
  server_ = std::move(server);
}

std::string conformance_case::vacant_address() {
  return listen(*loop_, environment_->listen_url()).value().address();
}

std::string conformance_case::next_text(connection& from) {
  const auto got = run(from.receive());
  return got ? std::string(got->text()) : '<' + got.error().message() + '>';
}

result<message> conformance_case::drain(connection& from) {
  for (;;) {
    if (auto got = run(from.receive()); !got) return got;
  }
}

testing::AssertionResult conformance_case::transfers(connection& from, connection& to,
                                                     const series& sizes) {
  auto sending = start(send_series(from, sizes));
  const auto received = run(receive_series(to, sizes));
  if (!received) {
    sending.cancel();
    return is_success(failure_of(received))
           << "; sending: " << is_success(failure_of(sending.wait()));
  }
  return is_success(failure_of(sending.wait()));
}

testing::AssertionResult conformance_case::works(connection& one, connection& other) {
  const series sizes{10, 5000, 1};
  const auto forth = transfers(one, other, sizes);
  return forth ? transfers(other, one, sizes) : forth;
}

pending<result<>> conformance_case::overfill(connection& to) {
  const series sizes = overfill_sizes();
  const std::size_t last = sizes.size() - 1;
  for (std::size_t number = 0; number < last; ++number)
    start(to.send(pattern(sizes[number], number)));
  return start(to.send(pattern(sizes[last], last)));
}

void conformance_case::idle() { idle(scaled(15ms, 60ms)); }
void conformance_case::idle(duration span) { loop_->run(loop_->sleep(span)).value(); }

bool conformance_case::eventually(const std::function<bool()>& reached) {
  return run(wait_until(*loop_, reached));
}

std::string subject_name(const testing::TestParamInfo<subject>& instance) {
  return instance.param.name;
}

std::ostream& operator<<(std::ostream& out, const subject& instance) {
  return out << instance.name;
}

}  // namespace rdmio::test
