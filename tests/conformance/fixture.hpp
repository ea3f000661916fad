#pragma once

#include <rdmio/rdmio.hpp>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/environment.hpp"
#include "support/checks.hpp"
#include "support/pattern.hpp"
#include "support/pending.hpp"

namespace rdmio::test {

using namespace std::literals;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// The smallest queues, buffers and rings, so that sending waits for the transport at once.
constexpr connection_options narrow(std::size_t window = 4 * kib) {
  return {
      .receive_window = window, .queue_depth = 4, .packet_size = 2 * kib, .ring_size = 16 * kib};
}

inline std::span<std::byte> room_in(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

/// The sizes of a series of messages. Message number n holds `pattern(sizes[n], n)`.
using series = std::vector<std::size_t>;

/// Mostly small sizes, and now and then one up to `largest`. The same on every call.
series mixed_sizes(std::size_t count, std::size_t largest);

/// Sends one after another, and spoils each buffer as soon as its send has completed.
task<result<>> send_series(connection& to, series sizes);
/// Fails with `errc::protocol` at the first message that is wrong.
task<result<>> receive_series(connection& from, series sizes);

/// A listener and both ends of a connection on one loop. It uses no clock but the loop's.
/// Its helpers throw when they cannot do their job, which fails the case.
class conformance_case : public testing::TestWithParam<subject> {
 public:
  ~conformance_case() override;

 protected:
  struct ends {
    connection client;
    connection server;
  };

  /// Runs `work` to its end, which is a timeout at the latest.
  template <operation Operation>
  auto run(Operation work) {
    return loop_->run(std::move(work).timeout(patience));
  }

  template <operation Operation>
  pending<typename Operation::result_type> start(Operation work) {
    return {*loop_, std::move(work)};
  }

  // These take the place of the library's, and add the subject's credentials.
  std::string secured(std::string_view url) const { return environment_->with_credentials(url); }
  result<listener> listen(loop& owner, std::string_view url,
                          const listen_options& options = {}) const {
    return rdmio::listen(owner, secured(url), options);
  }
  static result<listener> listen(loop& owner, const listener_share& share) {
    return rdmio::listen(owner, share);
  }
  task<result<connection>> connect(loop& owner, std::string_view url,
                                   const connect_options& options = {}) const {
    return rdmio::connect(owner, secured(url), options);
  }

  /// Sets `listener_`.
  void serve(const listen_options& options = {}, const std::string& query = {});
  /// Connects to `listener_`.
  result<connection> dial(const connect_options& options = {}, const std::string& query = {});
  ends dial_and_accept(const connect_options& options = {}, const std::string& query = {});
  /// Sets `listener_`, `client_` and `server_`, with the same options at both ends.
  void open(const connection_options& options = {});
  /// An address where a listener has been.
  std::string vacant_address();

  /// The next message, or the error in angle brackets.
  std::string next_text(connection& from);
  /// Receives until that fails.
  result<message> drain(connection& from);
  testing::AssertionResult transfers(connection& from, connection& to, const series& sizes);
  /// Whether messages pass both ways.
  testing::AssertionResult works(connection& one, connection& other);
  /// Starts sends that are more than a `narrow()` window takes, and gives the last.
  pending<result<>> overfill(connection& to);
  static series overfill_sizes() {
    series sizes(16, kib);
    return sizes;
  }

  /// Runs the loop for long enough that something which must not happen would.
  void idle();
  void idle(duration span);
  /// Runs the loop until `reached`, which is asked on every turn. False after `patience`.
  bool eventually(const std::function<bool()>& reached);

  bool on_rdma() const { return environment_->kind() == transport_kind::rdma; }
  /// Whether a card may touch the program's memory.
  bool uses_card() const { return on_rdma() && !environment_->encrypts(); }
  /// Whether a card reaches the peer's memory by itself.
  bool has_keys() const {
    return uses_card() && (shares_keys_ || environment_->has_memory_windows());
  }
  /// Whether the peer fetches large messages for itself.
  bool fetches() const {
    return environment_->kind() != transport_kind::tcp && !environment_->encrypts();
  }

  template <class T>
  T scaled(T usual, T when_slow) const {
    return environment_->slow() ? when_slow : usual;
  }
  /// More than the transport holds under `narrow()`, socket buffers included.
  std::size_t bulk_size() const { return scaled(32 * mib, 256 * kib); }

  std::unique_ptr<environment> environment_ = GetParam().make();
  bool shares_keys_ = environment_->is_sharing();
  std::uint64_t not_ready_at_first_ = environment_->receiver_not_ready_count();
  std::unique_ptr<loop> loop_ = environment_->make_loop({});
  listener listener_;
  connection client_;
  connection server_;
};

std::string subject_name(const testing::TestParamInfo<subject>& instance);
std::ostream& operator<<(std::ostream& out, const subject& instance);

}  // namespace rdmio::test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name
/// Declares a group of cases, and has it run on every subject.
#define CONFORMANCE_SUITE(name)  \
  using name = conformance_case; \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(subjects()), subject_name)
// NOLINTEND(bugprone-macro-parentheses)
