#pragma once

#if defined(ASIO_STANDALONE) || !__has_include(<boost/asio/version.hpp>)
#include <asio/any_io_executor.hpp>
#include <asio/associated_allocator.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/async_result.hpp>
#include <asio/buffer.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/basic_stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/strand.hpp>
// Each library gets a namespace of its own, so that one program may hold both.
#define RDMIO_ASIO_NAMESPACE with_standalone_asio
namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE {
namespace net = ::asio;
using asio_error = std::error_code;
}  // namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE
#else
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/buffer.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>
#define RDMIO_ASIO_NAMESPACE with_boost_asio
namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE {
namespace net = ::boost::asio;
using asio_error = ::boost::system::error_code;
}  // namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE
#endif

#include <rdmio/loop.hpp>

#include <memory>
#include <optional>
#include <utility>

namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE {

/// Gives a loop its turns on an `io_context`. Shared with the handlers that it has queued there and
/// with streams, any of which may outlive the loop.
class asio_driver : public std::enable_shared_from_this<asio_driver> {
 public:
  using context_executor = net::io_context::executor_type;

  asio_driver(context_executor context, net::any_io_executor executor, const loop_options& options)
      : context_(std::move(context)),
        executor_(std::move(executor)),
        loop_(std::make_unique<loop>(options)),
        descriptor_(std::in_place, context_, loop_->fd()) {}

  void shut_down() noexcept {
    descriptor_->release();
    descriptor_.reset();
    loop_.reset();
  }

  const net::any_io_executor& executor() const noexcept { return executor_; }
  /// Null after `shut_down`.
  loop* driven() const noexcept { return loop_.get(); }

  /// Queues a turn. Whatever touches the loop from outside must call it.
  void wake() {
    if (!loop_ || turn_queued_) return;
    net::post(executor_, [self = shared_from_this()] {
      self->turn_queued_ = false;
      self->turn();
    });
    turn_queued_ = true;
  }

 private:
  void turn() {
    if (!loop_) return;
    try {
      if (loop_->poll() || !loop_->arm()) return wake();
    } catch (...) {
      // The program may catch this and run the context again.
      wake();
      throw;
    }
    if (!waiting_) wait();
  }

  // The loop does what the kernel does for a socket, so it must listen even with no operation
  // pending, and yet must not keep `run()` from returning. So this wait is taken off the context's
  // count of work until its handler runs. That handler is on no strand, which could delay it.
  void wait() {
    descriptor_->async_wait(net::posix::descriptor_base::wait_read,
                            [self = shared_from_this()](const asio_error& /*failure*/) {
                              self->context_.on_work_started();
                              net::dispatch(self->executor_, [self] {
                                self->waiting_ = false;
                                self->turn();
                              });
                            });
    waiting_ = true;
    context_.on_work_finished();
  }

  context_executor context_;
  net::any_io_executor executor_;
  std::unique_ptr<loop> loop_;
  std::optional<net::posix::basic_stream_descriptor<context_executor>> descriptor_;
  bool turn_queued_ = false;
  bool waiting_ = false;
};

}  // namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE
