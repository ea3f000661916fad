// Unary echo calls on one gRPC channel. The payload is a raw buffer, so nothing is serialized or
// copied outside gRPC. The style "callbacks" runs on gRPC's own threads. In "sleep" and "spin" one
// more thread at each end reads a completion queue.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <latch>
#include <optional>

#include "echo.grpc.pb.h"
#include "harness.hpp"

namespace peers {
namespace {

using schema::Echo;
using queue_service = Echo::WithRawMethod_Call<Echo::Service>;

const std::string method = "/schema.Echo/Call";

std::string address_of(const settings& given) {
  return (given.is_local() ? "unix:" : "") + given.address;
}

template <class Tag>
Tag& next_event(const settings& given, grpc::CompletionQueue& queue) {
  const gpr_timespec deadline =
      (given.style == "spin" ? gpr_inf_past : gpr_inf_future)(GPR_CLOCK_MONOTONIC);
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
  }
  require(ok, "an operation failed");
  return *static_cast<Tag*>(tag);
}

class callback_service final : public Echo::WithRawCallbackMethod_Call<Echo::Service> {
  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context,
                                 const grpc::ByteBuffer* request,
                                 grpc::ByteBuffer* reply) override {
    *reply = *request;
    grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

/// Answers one call after another from a completion queue.
class answerer {
 public:
  answerer(queue_service& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    advance();
  }

  void advance() {
    awaits_call_ = !awaits_call_;
    if (!awaits_call_) return call_->writer.Finish(call_->body, grpc::Status::OK, this);
    call_.emplace();
    service_.RequestCall(&call_->context, &call_->body, &call_->writer, &queue_, &queue_, this);
  }

 private:
  struct call {
    call() : writer(&context) {}
    grpc::ServerContext context;
    grpc::ByteBuffer body;
    grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer;
  };

  queue_service& service_;
  grpc::ServerCompletionQueue& queue_;
  std::optional<call> call_;
  bool awaits_call_ = false;
};

/// Makes one call after another.
class lane {
 public:
  lane(const settings& given, grpc::GenericStub& stub) : given_(given), stub_(stub) {
    const grpc::Slice whole(given.payload.data(), given.payload.size(), grpc::Slice::STATIC_SLICE);
    request_ = grpc::ByteBuffer(&whole, 1);
  }

  void call(grpc::CompletionQueue& queue) {
    reader_.reset();
    reader_ = stub_.PrepareUnaryCall(&context_.emplace(), method, request_, &queue);
    reader_->StartCall();
    reader_->Finish(&reply_, &status_, this);
  }

  void call_until(const std::atomic<bool>& over, std::latch& running) {
    stub_.UnaryCall(&context_.emplace(), method, {}, &request_, &reply_,
                    [this, &over, &running](grpc::Status status) {
                      status_ = std::move(status);
                      if (take_reply(over)) return call_until(over, running);
                      running.count_down();
                    });
  }

  /// Returns whether to call again.
  bool take_reply(bool over) {
    if (!status_.ok()) require(false, status_.error_message().c_str());
    ++count_;
    require(reply_.Length() == given_.payload.size(), "a reply has the wrong size");
    return !over;
  }

  void verify_last_reply() const {
    grpc::Slice echo;
    require(reply_.DumpToSingleSlice(&echo).ok(), "a reply cannot be read");
    verify_echo(given_, std::as_bytes(std::span(echo.begin(), echo.size())));
  }

  std::uint64_t take_count() { return std::exchange(count_, 0); }

 private:
  const settings& given_;
  grpc::GenericStub& stub_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  std::optional<grpc::ClientContext> context_;
  /// It lies in the context's memory.
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader_;
  std::uint64_t count_ = 0;
};

}  // namespace

const std::vector<std::string> tests{"rpc"};
const std::vector<std::string> styles{"callbacks", "sleep", "spin"};

void serve(const settings& given) {
  callback_service by_callbacks;
  queue_service by_queue;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address_of(given), grpc::InsecureServerCredentials());
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (given.style == "callbacks") {
    builder.RegisterService(&by_callbacks);
  } else {
    queue = builder.RegisterService(&by_queue).AddCompletionQueue();
  }
  const auto server = builder.BuildAndStart();
  require(server != nullptr, "cannot listen");
  announce();
  if (!queue) return server->Wait();

  // Twice as many, since a lane's next call can come before its last answerer is free.
  std::deque<answerer> answerers;
  while (answerers.size() < 2 * given.in_flight) answerers.emplace_back(by_queue, *queue);
  for (;;) next_event<answerer>(given, *queue).advance();
}

void run(const settings& given) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel((given.is_local() ? "" : "ipv4:") + address_of(given),
                                grpc::InsecureChannelCredentials(), arguments));
  grpc::CompletionQueue queue;
  std::deque<lane> lanes;
  while (lanes.size() < given.in_flight) lanes.emplace_back(given, stub);

  measure(given, [&](const std::atomic<bool>& over, rdmio::cli::histogram& /*round_trips*/) {
    if (given.style == "callbacks") {
      std::latch running(std::ssize(lanes));
      for (lane& each : lanes) each.call_until(over, running);
      running.wait();
    } else {
      for (lane& each : lanes) each.call(queue);
      for (std::size_t running = lanes.size(); running > 0;) {
        lane& answered = next_event<lane>(given, queue);
        if (answered.take_reply(over)) {
          answered.call(queue);
        } else {
          --running;
        }
      }
    }
    std::uint64_t count = 0;
    for (lane& each : lanes) count += each.take_count();
    return count;
  });
  for (const lane& each : lanes) each.verify_last_reply();
}

}  // namespace peers
