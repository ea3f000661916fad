#pragma once

#include <gtest/gtest.h>
#include <rdmio/verbs.hpp>

#include <chrono>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "support/devices.hpp"

namespace rdmio::test {

inline constexpr std::chrono::seconds patience{30};
inline constexpr unsigned remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// The value, or an exception that ends the test with the error's message.
template <class T>
T must(result<T> outcome) {
  if (!outcome) throw std::bad_expected_access<error>(outcome.error());
  if constexpr (!std::is_void_v<T>) return std::move(*outcome);
}

testing::AssertionResult is_error(const error* failure, errc kind, std::string_view words);

/// Whether `outcome` is an error of that kind whose message contains `words`.
template <class T>
testing::AssertionResult fails(const result<T>& outcome, errc kind, std::string_view words = {}) {
  return is_error(outcome ? nullptr : &outcome.error(), kind, words);
}

/// Repeats `done` until it holds, and throws when patience runs out.
void wait_until(std::string_view what, const std::function<bool()>& done);

bool is_readable(int fd);
bool is_non_blocking_and_close_on_exec(int fd);

ibv_wc next_completion(const verbs::completion_queue& queue);
/// Throws unless the next completion is the success of request `id`.
ibv_wc next_success(const verbs::completion_queue& queue, std::uint64_t id);
/// Throws unless the next event, TIMEWAIT_EXIT aside, has that type.
verbs::cm_event next_event(const verbs::cm_channel& channel, rdma_cm_event_type type);
/// Passes over events of other types.
verbs::async_event next_event(const verbs::device& device, ibv_event_type type);

sockaddr_storage socket_address(const std::string& host);
inline const sockaddr* raw(const sockaddr_storage& address) {
  return reinterpret_cast<const sockaddr*>(&address);
}
std::string host_of(const sockaddr_storage& address);
std::uint16_t port_of(const sockaddr_storage& address);

/// One end of a connection, with a page of registered memory.
struct endpoint {
  /// Makes all but the queue pair.
  void prepare(verbs::device opened);
  /// Makes everything on the id's device, with `options` pointed at this end's completion queue.
  void prepare_on_id(verbs::queue_pair_options options = {});

  /// Copies `text` into the memory and gives its place.
  ibv_sge put(std::size_t offset, std::string_view text);
  std::string text(std::size_t offset, std::size_t size) const;

  std::vector<std::byte> memory = std::vector<std::byte>(4096);
  verbs::cm_channel channel;
  verbs::cm_id id;
  verbs::device device;
  verbs::protection_domain domain;
  verbs::completion_channel wakeups;
  verbs::completion_queue completions;
  verbs::memory_region region;
  verbs::queue_pair pair;
};

/// A client and a server on one device, and the steps that connect them.
class device_test : public testing::TestWithParam<test_device> {
 protected:
  static constexpr std::uint64_t listener_tag = 1;
  static constexpr std::uint64_t client_tag = 2;

  void listen();
  /// Gives the client an id with a route to `address`.
  void resolve(const sockaddr_storage& address);
  /// Goes as far as the server's CONNECT_REQUEST, whose new id becomes the server's.
  verbs::cm_event request(std::span<const std::byte> private_data = {},
                          const verbs::queue_pair_options& options = {});
  /// Accepts, and gives the client's ESTABLISHED.
  verbs::cm_event establish(std::span<const std::byte> private_data = {});
  void connect(const verbs::queue_pair_options& options = {});
  /// Sends `text` from the client to the server, and gives what arrived.
  std::string deliver(std::string_view text);

  verbs::cm_id listener_;
  endpoint server_;
  endpoint client_;
};

std::string device_name(const testing::TestParamInfo<test_device>& info);

}  // namespace rdmio::test

/// Declares a suite that runs once for each device. With no device, GoogleTest fails it.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared.
#define RDMIO_DEVICE_SUITE(suite)                                                    \
  using suite = ::rdmio::test::device_test;                                          \
  INSTANTIATE_TEST_SUITE_P(on, suite, ::testing::ValuesIn(::rdmio::test::devices()), \
                           ::rdmio::test::device_name)
// NOLINTEND(bugprone-macro-parentheses)
