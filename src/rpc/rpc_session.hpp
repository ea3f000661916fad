#pragma once

#include <memory>
#include <vector>

#include "rpc/served_call.hpp"

namespace rdmio::detail {

/// One client at the server. It reads on whatever its handlers do, so that a cancellation is never
/// stuck behind a call: the client's share of calls and bytes bounds what that can pile up.
///
/// rpc_session.cpp has its calls, and rpc_session_life.cpp how it begins and ends.
class rpc_session : public list_hook<rpc_session>, public list_hook<rpc_server> {
 public:
  rpc_session(std::shared_ptr<rpc_server> server, connection peer) noexcept;
  rpc_session(const rpc_session&) = delete;
  ~rpc_session();

  /// From the handshake until the last handler has ended and the connection is closed.
  task<result<>> serve();

  // For the server.
  bool wants_place() const noexcept { return !queued_.empty() && !clogged() && !ending_; }
  void use_place() noexcept { queued_.pop_front().take_place(); }

  // For its calls.
  rpc_server& server() const noexcept { return *server_; }
  scheduler& home() const noexcept { return scheduler_; }
  connection& peer() noexcept { return client_.peer_; }
  rpc::session& client() noexcept { return client_; }
  const void* root() const noexcept { return root_; }
  bool ending() const noexcept { return ending_; }
  /// Whether the client has been told of a drain.
  bool leaving() const noexcept { return leaving_; }
  void note_answer() noexcept { owes_answers_ = leaving_; }
  /// The exception that is being handled, from the program's code for `what`.
  error thrown_by(std::string_view what) noexcept;
  /// True if the call has a place and may run now.
  bool place_or_queue(served_call& call) noexcept {
    if (queued_.empty() && placed_calls == 0 && !clogged() && server_->take_place()) [[likely]]
      return true;
    queued_.push_back(call);
    server_->join_line(*this);
    return false;
  }
  void free_id(std::uint32_t id, std::size_t size) noexcept;
  void answer_queued(std::size_t size) noexcept;
  void answer_left(std::size_t size) noexcept;
  void call_ended() noexcept;

  /// Those that start on the next turn. A newer call must not pass them.
  std::size_t placed_calls = 0;

 private:
  /// Waits until any call has ended, or the welcome has left.
  struct call_end : awaitable<call_end, waiting_node<void>> {
    explicit call_end(rpc_session& watched) noexcept : session(watched) {}
    bool start(const start_context& context) noexcept {
      return context.stopped() ? refuse(context.stop) : wait_on(session.watchers_, *this);
    }
    void cancel(errc why) noexcept {
      if (waiting) fail(session.scheduler_, why);
    }

    rpc_session& session;
  };

  /// Whether this client must take its replies before the server takes more from it.
  bool held_up() const noexcept { return unsent_answers_ > 0 && server_->over_budget(); }
  /// One reply alone may be larger than the limit, so that small ones can pass it.
  bool clogged() const noexcept {
    return (unsent_answers_ > 1 && unsent_bytes_ >= server_->limits.bytes) || held_up();
  }
  task<result<>> greet_and_read();
  task<result<>> run_hook(rpc_hook& hook, const char* name);
  task<result<>> leave_on_drain();
  task<result<>> say_drained();
  task<result<>> watch_for_stall();
  void notify(rpc_type step) noexcept;
  void warn(const error& cause) noexcept;

  task<result<>> read();
  /// Null, or how the frame breaks the rules.
  const char* take_frame(message&& frame);
  const char* take_other_frame(const rpc_header& header);
  const char* take_cancel(const rpc_header& header);
  served_call& add_call(std::uint32_t id, std::size_t size, rpc::payload&& body);

  std::shared_ptr<rpc_server> server_;
  scheduler& scheduler_;
  /// Held from `serve` on, and until the program's state has gone.
  std::optional<server_group::busy_scope> busy_;
  rpc::session client_;
  const void* root_ = nullptr;
  /// Whether it has got past `on_connect`, and past the welcome.
  bool admitted_ = false;
  bool greeted_ = false;
  bool leaving_ = false;
  bool has_last_call_ = false;
  /// Whether answers have left during the drain, which the client may be slow to take.
  bool owes_answers_ = false;
  bool ending_ = false;

  list<served_call> calls_;
  list<served_call, operation_node> queued_;
  /// The calls that have no answer yet, by id, and their bytes.
  std::vector<served_call*> by_id_;
  std::uint64_t bytes_in_flight_ = 0;
  /// The answers that the connection has not taken, and their bytes with those of their calls.
  std::size_t unsent_answers_ = 0;
  std::uint64_t unsent_bytes_ = 0;
  list<call_end, operation_node> watchers_;
};

}  // namespace rdmio::detail
