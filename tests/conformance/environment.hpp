#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/options.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::test {

/// The credentials of both ends. `cleartext` is a key with `encrypt=false`.
enum class security { none, key, certificates, cleartext };

/// Where a conformance case runs. Each case gets a new one, which outlives the case's loops.
class environment {
 public:
  virtual ~environment() = default;

  /// A URL without a query that is free to listen on, and that no earlier call has taken.
  virtual std::string listen_url() = 0;
  /// What `connection::transport()` must say.
  virtual transport_kind kind() const = 0;
  virtual std::string device() const { return {}; }
  /// How the addresses of a connection's ends start.
  virtual std::string scheme() const { return std::string(to_string(kind())); }

  /// Whether the fixture's listeners and clients set `shared_receives` and `shared_keys`.
  virtual bool is_sharing() const { return false; }
  /// Whether its card can confine a key to one connection.
  virtual bool has_memory_windows() const { return false; }

  /// May replace the clock and the number of worker threads.
  virtual std::unique_ptr<loop> make_loop(const loop_options& options) {
    return std::make_unique<loop>(options);
  }
  /// Whether cases should move less data and allow more time, as under emulation.
  virtual bool slow() const { return false; }
  /// The case is about to have a card use a key that has been withdrawn.
  virtual void expect_trespass() {}
  /// How many packets have found no receive waiting. No case may change it.
  virtual std::uint64_t receiver_not_ready_count() { return 0; }
  /// For the case whose peer posts its receives late.
  virtual void allow_receiver_not_ready() {}

  bool encrypts() const { return secured == security::key || secured == security::certificates; }
  /// `url` with the credentials in its query.
  std::string with_credentials(std::string_view url) const;

  security secured = security::none;
};

struct subject {
  /// Ends the name of each case: letters, digits and underscores.
  std::string name;
  std::function<std::unique_ptr<environment>()> make;
  security secured = security::none;
};

/// The same with credentials, and named "psk_", "cert_" or "clear_" after any other prefix.
subject secured(const subject& plain, security how);
/// Adds `chosen`. With RDMIO_TEST_ALL_CREDENTIALS set, it adds each of `all` in each way instead.
void add_secured(std::vector<subject>& all, const std::vector<subject>& chosen);

/// What the cases run on. Each program that links them defines it.
std::vector<subject> subjects();

}  // namespace rdmio::test
