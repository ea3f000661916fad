#pragma once

#include <rdmio/engine/operation.hpp>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/engine_errors.hpp"

namespace rdmio::detail {

/// The state behind an `engine_operation`.
class engine_job {
 public:
  using outcome = result<std::shared_ptr<void>>;
  /// Returns a value that nobody has taken to where it came from.
  using give_back = std::move_only_function<void(std::shared_ptr<void>)>;

  /// What cancelling does.
  enum class kind {
    wait,     ///< It only waits, and so fails at once.
    work,     ///< `stop` is requested, and whoever does the work completes it.
    release,  ///< Nothing: it gives memory back, in a bounded time.
  };

  explicit engine_job(kind what) : kind_(what) {}
  engine_job(const engine_job&) = delete;
  ~engine_job();

  static std::shared_ptr<engine_job> completed(outcome value);

  /// The first outcome counts. Returns whether that is this one; `announce` must follow then, once
  /// the caller holds no lock.
  bool settle(outcome value, give_back undo = {}) noexcept;
  void announce() noexcept;
  void complete(outcome value) noexcept {
    if (!made_.inherited() && settle(std::move(value))) announce();
  }

  bool done() noexcept;
  /// Whether it has yet to complete, and a callback waits for that.
  bool owes_callback() noexcept;
  bool done_within(duration limit);
  outcome take(duration timeout);
  void cancel(errc why) noexcept;
  void abandon() noexcept;
  void then(std::move_only_function<void()> callback);

  /// Keeps `needed` until it has completed. Call it before the job is shared.
  void keep(std::shared_ptr<void> needed) noexcept { kept_ = std::move(needed); }
  std::stop_token stop() const noexcept { return stop_.get_token(); }

 private:
  const kind kind_;
  const process_mark made_;
  std::stop_source stop_;
  std::shared_ptr<void> kept_;

  std::mutex mutex_;
  /// On the heap, since a forked child must leak it: destruction waits for the parent's waiters.
  std::unique_ptr<std::condition_variable> settled_ = std::make_unique<std::condition_variable>();
  std::optional<outcome> outcome_;
  give_back undo_;
  std::optional<errc> cancelled_;
  std::vector<std::move_only_function<void()>> callbacks_;
};

/// Completes a job when it is destroyed, so that none is forgotten when a loop ends.
class engine_promise {
 public:
  engine_promise() = default;
  explicit engine_promise(std::shared_ptr<engine_job> job) noexcept : job_(std::move(job)) {}
  engine_promise(engine_promise&&) noexcept = default;
  ~engine_promise() {
    if (job_) job_->complete(outcome_ ? std::move(*outcome_) : std::unexpected(engine_closed()));
  }

  void set(const result<void>& done) noexcept {
    outcome_ = done ? engine_job::outcome() : std::unexpected(done.error());
  }
  template <class T>
  void set(result<T> made) {
    if (!made) return set(result<void>(std::unexpect, made.error()));
    outcome_ = std::make_shared<T>(std::move(*made));
  }

  std::stop_token stop() const noexcept { return job_->stop(); }

 private:
  std::shared_ptr<engine_job> job_;
  std::optional<engine_job::outcome> outcome_;
};

template <class T = void>
engine_operation<T> failed_operation(error cause) {
  return engine_operation<T>(engine_job::completed(std::unexpected(std::move(cause))));
}

/// Passes a stop on from one source to another.
class stop_link {
 public:
  stop_link(const std::stop_token& from, std::stop_source to)
      : callback_(from, request{std::move(to)}) {}

 private:
  struct request {
    void operator()() const noexcept { target.request_stop(); }
    std::stop_source target;
  };

  std::stop_callback<request> callback_;
};

}  // namespace rdmio::detail
