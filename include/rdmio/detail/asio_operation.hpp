#pragma once

#include <rdmio/detail/asio_driver.hpp>

#include <memory>
#include <optional>
#include <tuple>
#include <utility>

// A job says what one asynchronous operation of Asio's does:
//   signature       its completion signature
//   cancellations   the types of cancellation whose guarantees it keeps
//   begin(loop&)    makes rdmio's operation; the job does not move after this
//   end(result)     turns that operation's result into a tuple of the handler's arguments
// and, if it needs them:
//   when_closed()   its code if it is refused at once with `errc::closed`
//   outlasts_close  that closing its stream does not cancel it

// NOLINTBEGIN(bugprone-exception-escape): posting a handler throws only for lack of memory
namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE {

/// The code that a socket would give, where there is one.
inline asio_error to_asio_error(const error& failure) {
  switch (failure.kind()) {
    case errc::end_of_stream: return net::error::eof;
    case errc::cancelled:
    case errc::closed: return net::error::operation_aborted;
    case errc::timed_out: return net::error::timed_out;
    case errc::peer_closed: return net::error::broken_pipe;
    case errc::peer_lost: return net::error::connection_reset;
    case errc::refused: return net::error::connection_refused;
    case errc::unreachable: return net::error::host_unreachable;
    default: return failure.code();
  }
}

/// Has the handler called on its own executor, never inside this call.
template <class Handler, class Arguments>
void post_completion(const net::any_io_executor& fallback, Handler handler, Arguments arguments) {
  struct bound {
    using allocator_type = net::associated_allocator_t<Handler>;
    allocator_type get_allocator() const noexcept { return net::get_associated_allocator(target); }
    void operator()() { std::apply(std::move(target), std::move(values)); }

    Handler target;
    Arguments values;
  };
  const auto executor = net::get_associated_executor(handler, fallback);
  net::post(executor, bound{std::move(handler), std::move(arguments)});
}

/// An operation in progress, on the list of the object that started it.
class asio_pending : public detached, public list_hook<asio_pending> {
 public:
  ~asio_pending() override { leave_slot(); }
  virtual void cancel() noexcept = 0;
  virtual bool takes(net::cancellation_type type) const noexcept = 0;
  virtual bool outlasts_close() const noexcept = 0;

 protected:
  template <class Slot>
  void enter_slot(Slot slot) {
    if (slot.is_connected()) canceller_ = &slot.template emplace<canceller>(*this);
  }

  void leave_slot() noexcept {
    if (canceller_ != nullptr) std::exchange(canceller_, nullptr)->target = nullptr;
  }

 private:
  /// Lives in the cancellation slot. Either it or the operation may go first.
  struct canceller {
    explicit canceller(asio_pending& pending) noexcept : target(&pending) {}
    canceller(const canceller&) = delete;
    ~canceller() {
      if (target != nullptr) target->canceller_ = nullptr;
    }

    void operator()(net::cancellation_type type) const noexcept {
      if (target != nullptr && target->takes(type)) target->cancel();
    }

    asio_pending* target;
  };

  canceller* canceller_ = nullptr;
};

/// What a stream, a listener or the loop shares with its pending operations.
struct asio_object {
  explicit asio_object(std::shared_ptr<asio_driver> owner) noexcept : driver(std::move(owner)) {}

  void cancel() noexcept {
    for (auto* next = pending.first(); next != nullptr; next = pending.after(*next)) next->cancel();
  }

  template <class T>
  asio_error note(const result<T>& outcome) {
    if (outcome) return {};
    last_error = outcome.error();
    return to_asio_error(*last_error);
  }

  std::shared_ptr<asio_driver> driver;
  list<asio_pending> pending;
  std::optional<error> last_error;
};

template <class Job, class Handler>
class asio_operation final : public asio_pending {
 public:
  asio_operation(std::shared_ptr<asio_object> object, Job job, Handler handler)
      : object_(std::move(object)),
        loop_work_(object_->driver->executor()),
        handler_work_(net::get_associated_executor(handler, object_->driver->executor())),
        job_(std::move(job)),
        handler_(std::move(handler)) {}

  /// Unfinished only if the loop is ending or gone, or a task has thrown.
  ~asio_operation() override {
    if (handler_) complete(std::unexpected(error(errc::cancelled)));
  }

  static void start(std::unique_ptr<asio_operation> self) {
    asio_driver& driver = *self->object_->driver;
    loop* const driven = driver.driven();
    if (driven == nullptr) return;
    scheduler& home = *(self->home_ = driven->yield().home());
    work_type& work = self->work_.emplace(self->job_.begin(*driven));
    if (work.start({.loop = &home, .from = {self.get()}})) {
      self->finish();
    } else {
      self->waited_ = true;
      work.next = continuation::to<&asio_operation::finished>(self.get());
      self->enter_slot(net::get_associated_cancellation_slot(*self->handler_));
      self->object_->pending.push_back(*self);
      home.adopt(std::move(self));
    }
    driver.wake();
  }

  void cancel() noexcept override {
    work_->cancel(errc::cancelled);
    object_->driver->wake();
  }

  bool takes(net::cancellation_type type) const noexcept override {
    return (type & Job::cancellations) != net::cancellation_type::none;
  }

  bool outlasts_close() const noexcept override {
    return requires { Job::outlasts_close; };
  }

 private:
  using work_type = decltype(std::declval<Job&>().begin(std::declval<loop&>()));

  void finished() noexcept {
    const std::unique_ptr<asio_operation> self(this);
    finish();
  }

  void finish() noexcept {
    try {
      complete(work_->finish());
    } catch (...) {
      home_->report(std::current_exception());
    }
  }

  void complete(typename work_type::result_type outcome) {
    // From here on the handler may be running on another thread.
    leave_slot();
    list_hook<asio_pending>::unlink();
    work_.reset();
    Handler handler = std::move(*handler_);
    handler_.reset();
    [[maybe_unused]] const bool was_closed =
        !waited_ && !outcome && outcome.error() == errc::closed;
    auto arguments = job_.end(std::move(outcome));
    if constexpr (requires { job_.when_closed(); }) {
      if (was_closed) std::get<0>(arguments) = job_.when_closed();
    }
    post_completion(object_->driver->executor(), std::move(handler), std::move(arguments));
  }

  std::shared_ptr<asio_object> object_;
  net::executor_work_guard<net::any_io_executor> loop_work_;
  net::executor_work_guard<net::associated_executor_t<Handler, net::any_io_executor>> handler_work_;
  Job job_;
  std::optional<Handler> handler_;
  std::optional<work_type> work_;
  scheduler* home_ = nullptr;
  bool waited_ = false;
};

/// The initiation of every job.
struct asio_initiation {
  using executor_type = net::any_io_executor;
  executor_type get_executor() const noexcept { return object->driver->executor(); }

  template <class Handler, class Job>
  void operator()(Handler handler, Job job) const {
    if constexpr (requires { job.empty(); }) {
      // TLS reads nothing as its way to post a handler, which must not wait behind a real read.
      if (job.empty()) {
        return post_completion(get_executor(), std::move(handler),
                               std::tuple(asio_error(), std::size_t{0}));
      }
    }
    using node = asio_operation<Job, Handler>;
    node::start(std::make_unique<node>(object, std::move(job), std::move(handler)));
  }

  std::shared_ptr<asio_object> object;
};

template <class Token, class Job>
auto initiate(std::shared_ptr<asio_object> object, Job job, std::remove_reference_t<Token>& token) {
  return net::async_initiate<Token, typename Job::signature>(asio_initiation{std::move(object)},
                                                             token, std::move(job));
}

}  // namespace rdmio::detail::inline RDMIO_ASIO_NAMESPACE
// NOLINTEND(bugprone-exception-escape)
