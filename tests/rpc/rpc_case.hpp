#pragma once

#include <rdmio/rpc.hpp>

#include <optional>
#include <string>
#include <vector>

#include "conformance/fixture.hpp"

namespace rdmio::test {

using answer = task<result<rpc::reply>>;
using pending_call = pending<result<rpc::payload>>;

/// A server and a client on one loop. The server has three methods:
///   echo   answers with the request
///   big    answers with as many bytes as the request says
///   hold   answers with the request once `let_go_` is set, or fails if it is cancelled
class rpc_case : public conformance_case {
 protected:
  void start_server(const rpc::server_options& options = {}, const std::string& url = {});
  /// Sets `caller_` too.
  void start_both(const rpc::server_options& options = {}, const std::string& query = {});
  /// As if its process had died.
  void kill_server();

  /// A `limit` of 0 is none.
  pending_call call(rpc::client& from, std::string_view method, std::string body,
                    duration limit = {});
  pending_call call(std::string_view method, std::string body = {}, duration limit = {}) {
    return call(*caller_, method, std::move(body), limit);
  }
  /// The reply, or the error in angle brackets.
  static std::string text_of(pending_call called);
  bool holds(std::size_t count) {
    return eventually([&] { return holding_ == count; });
  }

  /// The bodies of the calls to `big` and `hold`, in the order in which they started.
  std::vector<std::string> started_;
  /// Why calls to `hold` were cancelled.
  std::vector<errc> stopped_;
  std::size_t holding_ = 0;
  bool let_go_ = false;
  time_point last_deadline_;

  std::optional<rpc::server> service_;
  std::optional<task_group> serving_;
  std::optional<rpc::client> caller_;

 private:
  answer hold(rpc::request& asked);
};

}  // namespace rdmio::test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name
#define RPC_SUITE(name)  \
  using name = rpc_case; \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(subjects()), subject_name)
// NOLINTEND(bugprone-macro-parentheses)
