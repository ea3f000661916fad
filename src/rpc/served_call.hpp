#pragma once

#include <optional>

#include "rpc/rpc_server.hpp"

namespace rdmio::detail {

/// One call at the server, from its arrival until its answer has left. Its session's list owns it,
/// and it deletes itself when it is done: any of its functions may be the last.
class served_call final : public list_hook<served_call>, public operation_node, public recycled {
 public:
  served_call(rpc_session& session, std::uint32_t id, std::size_t size,
              rpc::payload&& body) noexcept;
  ~served_call();

  /// Runs the handler, or waits for a place.
  void begin(const rpc_call_head& head) noexcept;
  /// It has been given a place, and starts on the loop's next turn.
  void take_place() noexcept;
  /// The caller has given up, and is told only when the call is over.
  void release(errc why) noexcept;
  void cancel(errc why) noexcept;
  /// For one that has no place, in a drain.
  void decline() noexcept;

  /// If its answer to `id` has yet to leave, nothing is to be sent in that one's place.
  void release_if_answering(std::uint32_t id) noexcept { released_ |= id == id_; }
  bool released() const noexcept { return released_; }

 private:
  enum class stage : std::uint8_t { waiting, placed, running, sending };

  void run_placed() noexcept;
  void run() noexcept;
  void expire() noexcept { cancel(errc::timed_out); }
  error thrown_by_handler() noexcept;
  result<rpc::reply> take_outcome() noexcept;
  void handler_finished() noexcept;
  void answer(result<rpc::reply>&& outcome) noexcept;
  /// For an answer that cannot refer to the request. It may wait long, and the id is free already.
  void drop_body() noexcept;
  void become_new_request() noexcept;
  void answer_failure(const error& cause) noexcept;
  void send(rpc_header header, rpc::reply&& content) noexcept;
  void sent() noexcept;
  void destroy() noexcept { const std::unique_ptr<served_call> self(this); }

  static byte_view bytes_of(const rpc::reply::body_type& part) noexcept;
  /// The same bytes, with what a send needs to know to do without a copy.
  static memory_view registered(const rpc::reply::body_type& part);
  static std::span<const rpc::reply::body_type> tail_of(const rpc::reply& content) noexcept;
  static task<result<>> send_in_parts(connection& to, rpc_header_bytes header, rpc::reply content,
                                      bool independent);

  rpc_session& session_;
  /// Each call is a request of its own.
  start_context context_;
  std::uint32_t id_;
  stage stage_ = stage::waiting;
  bool released_ = false;
  bool has_run_ = false;
  bool failed_ = false;
  errc stop_{};
  /// Of the call's frame, and while sending of the answer's too.
  std::size_t size_;
  rpc::request request_;
  /// Null if the call is not counted.
  rpc_server::served_method* method_ = nullptr;
  time_point arrival_;
  timer alarm_;
  std::optional<task<result<rpc::reply>>> running_;
  std::optional<task<result<>>> sending_;
};

}  // namespace rdmio::detail
