#pragma once

#include <rdmio/detail/operation_list.hpp>

#include <cstddef>
#include <exception>
#include <utility>
#include <vector>

namespace rdmio {

/// What `when_quorum` yields. Both lists are in the order of finishing.
template <class T>
struct quorum {
  /// Whether enough have succeeded.
  explicit operator bool() const noexcept { return succeeded.size() >= needed; }

  std::size_t needed = 0;
  /// With those that succeeded although they were no longer needed.
  std::vector<indexed<result<T>>> succeeded;
  /// Without those that failed once the outcome was known.
  std::vector<indexed<error>> failed;
};

namespace detail {

template <class Operation>
class [[nodiscard]] quorum_operation : public awaitable<quorum_operation<Operation>> {
 public:
  using result_type = quorum<typename Operation::result_type::value_type>;
  static constexpr bool holds_value = true;

  struct voter {
    explicit voter(Operation&& given) : work(std::move(given)) {}

    void finished() { owner->one_finished(*this); }

    Operation work;
    quorum_operation* owner = nullptr;
  };

  quorum_operation(std::size_t needed, std::vector<voter> voters) : voters_(std::move(voters)) {
    outcome_.needed = needed;
    outcome_.succeeded.reserve(voters_.size());
    outcome_.failed.reserve(voters_.size());
  }

  scheduler* home() const noexcept {
    for (const voter& each : voters_) {
      if (scheduler* const found = each.work.home()) return found;
    }
    return nullptr;
  }

  bool start(const start_context& context) {
    if (is_decided()) return true;
    unfinished_ = voters_.size() + 1;
    for (voter& each : voters_) {
      each.owner = this;
      if (each.work.start(context)) {
        count(each);
      } else {
        each.work.next = continuation::to<&voter::finished>(&each);
      }
    }
    if (is_decided()) cancel(errc::cancelled);
    return --unfinished_ == 0;
  }

  void cancel(errc why) noexcept {
    for (voter& each : voters_) {
      if (each.owner != nullptr) each.work.cancel(why);
    }
  }

  result_type finish() {
    if (thrown_) std::rethrow_exception(thrown_);
    return std::move(outcome_);
  }

 private:
  bool is_decided() const noexcept {
    return outcome_ || thrown_ || voters_.size() - outcome_.failed.size() < outcome_.needed;
  }

  void count(voter& done) noexcept {
    const auto index = static_cast<std::size_t>(&done - voters_.data());
    done.owner = nullptr;
    --unfinished_;
    try {
      auto got = done.work.finish();
      if (got) return outcome_.succeeded.push_back({index, std::move(got)});
      if (!is_decided()) outcome_.failed.push_back({index, got.error()});
    } catch (const std::bad_expected_access<error>& failure) {
      if (!is_decided()) outcome_.failed.push_back({index, failure.error()});
    } catch (...) {
      if (!thrown_) thrown_ = std::current_exception();
    }
  }

  void one_finished(voter& done) {
    const bool was_decided = is_decided();
    count(done);
    if (!was_decided && is_decided()) cancel(errc::cancelled);
    if (unfinished_ == 0) this->next();
  }

  std::vector<voter> voters_;
  result_type outcome_;
  std::exception_ptr thrown_;
  std::size_t unfinished_ = 0;
};

}  // namespace detail

/// Starts all operations of a range, as `when_all` takes, each of which yields a `result`. Once
/// `needed` of them have succeeded, or so many have failed that they cannot, it cancels the rest
/// and waits for them. Yields a `quorum`. If `needed` is 0 or more than there are, it starts none.
///
/// A task's failed `value()` counts as its failure. Anything else that one throws is rethrown.
/// It takes each result as it comes, as a task would, so destroying it drops those.
template <detail::operation_range Range>
  requires detail::is_result<typename std::ranges::range_value_t<Range>::result_type>
auto when_quorum(std::size_t needed, Range&& operations) {
  using vote = detail::quorum_operation<std::ranges::range_value_t<Range>>;
  return vote(needed, detail::collect<typename vote::voter>(std::forward<Range>(operations)));
}

}  // namespace rdmio
