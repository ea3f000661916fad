// Messages between two ZeroMQ DEALER sockets, which add no envelope. Each process has ZeroMQ's one
// I/O thread beside its own. Large messages are not copied outside the kernel.
#include <zmq.h>

#include <cerrno>

#include "messages.hpp"

namespace peers {
namespace {

void check(int status) {
  if (status < 0) require(false, zmq_strerror(zmq_errno()));
}

class link {
 public:
  link(const settings& given, int (*attach)(void*, const char*))
      : given_(given), receive_flags_(given.style == "spin" ? ZMQ_DONTWAIT : 0) {
    // A long queue of small messages lets the threads take turns less often.
    const int queue = given.is_large() ? 16 : 100'000;
    check(zmq_setsockopt(socket_, ZMQ_SNDHWM, &queue, sizeof queue));
    check(zmq_setsockopt(socket_, ZMQ_RCVHWM, &queue, sizeof queue));
    check(attach(socket_, ((given.is_local() ? "ipc://" : "tcp://") + given.address).c_str()));
    zmq_msg_init(&received_);
  }
  link(const link&) = delete;
  ~link() {
    zmq_msg_close(&received_);
    zmq_close(socket_);
    zmq_ctx_term(context_);
  }

  void send_payload() {
    if (!given_.is_large()) return send(given_.payload);
    check(zmq_send_const(socket_, given_.payload.data(), given_.payload.size(), 0));
  }
  void send(bytes message) { check(zmq_send(socket_, message.data(), message.size(), 0)); }
  void echo() { check(zmq_msg_send(&received_, socket_, 0)); }

  bytes receive() {
    int size = 0;
    do {
      size = zmq_msg_recv(&received_, socket_, receive_flags_);
    } while (size < 0 && zmq_errno() == EAGAIN);
    check(size);
    return {static_cast<const std::byte*>(zmq_msg_data(&received_)), zmq_msg_size(&received_)};
  }

 private:
  const settings& given_;
  int receive_flags_;
  void* context_ = zmq_ctx_new();
  void* socket_ = zmq_socket(context_, ZMQ_DEALER);
  zmq_msg_t received_{};
};

}  // namespace

const std::vector<std::string> tests{"latency", "rate"};
const std::vector<std::string> styles{"sleep", "spin"};

void serve(const settings& given) {
  link client(given, zmq_bind);
  answer_messages(given, client);
}

void run(const settings& given) {
  link server(given, zmq_connect);
  measure_messages(given, server);
}

}  // namespace peers
