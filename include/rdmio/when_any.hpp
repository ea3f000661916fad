#pragma once

#include <rdmio/detail/operation_list.hpp>

#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace rdmio {
namespace detail {

/// Starts the contenders that `Derived::for_each` visits, and cancels them once one has finished.
template <class Derived>
class any_of : public awaitable<Derived> {
 public:
  static constexpr bool holds_value = true;

  template <class Operation>
  struct contender {
    explicit contender(Operation&& given) : work(std::move(given)) {}

    void finished() { race->one_finished(index); }

    /// Nothing unless it has won or has succeeded all the same.
    std::optional<value_of<Operation>> take(std::size_t winner) {
      if (race == nullptr) return std::nullopt;
      if (index == winner) return finish_as_value(*work);
      if (work->gives_back()) {
        work.reset();
        return std::nullopt;
      }
      try {
        auto value = finish_as_value(*work);
        if constexpr (is_result<decltype(value)>) {
          if (!value) return std::nullopt;
        }
        if constexpr (!std::is_void_v<typename Operation::result_type>) return value;
      } catch (const std::bad_expected_access<error>&) {  // NOLINT(bugprone-empty-catch)
        // This is how a task that uses `value()` ends when it is cancelled.
      }
      return std::nullopt;
    }

    std::optional<Operation> work;
    /// Null unless it has started.
    any_of* race = nullptr;
    std::size_t index = 0;
  };

  scheduler* home() const noexcept {
    scheduler* found = nullptr;
    Derived::for_each(static_cast<const Derived&>(*this), [&](const auto& part) {
      if (found == nullptr) found = part.work->home();
    });
    return found;
  }

  bool start(const start_context& context) {
    // The start counts as one, in case a contender ends an earlier one on the spot.
    unfinished_ = 1;
    std::size_t count = 0;
    Derived::for_each(static_cast<Derived&>(*this), [&]<class Part>(Part& part) {
      if (winner_ != nobody) return;
      part.race = this;
      part.index = count++;
      if (part.work->start(context)) {
        winner_ = std::min(winner_, part.index);
      } else {
        part.work->next = continuation::to<&Part::finished>(&part);
        ++unfinished_;
      }
    });
    if (winner_ != nobody) cancel(errc::cancelled);
    return --unfinished_ == 0;
  }

  void cancel(errc why) noexcept {
    Derived::for_each(static_cast<Derived&>(*this), [&](auto& part) {
      if (part.race != nullptr && part.index != winner_) part.work->cancel(why);
    });
  }

 protected:
  static constexpr std::size_t nobody = ~std::size_t{0};

  std::size_t winner_ = nobody;

 private:
  void one_finished(std::size_t index) {
    if (winner_ == nobody) {
      winner_ = index;
      cancel(errc::cancelled);
    }
    if (--unfinished_ == 0) this->next();
  }

  std::size_t unfinished_ = 0;
};

template <class... Operations>
class [[nodiscard]] any_of_tuple : public any_of<any_of_tuple<Operations...>> {
 public:
  using result_type = std::tuple<std::size_t, std::optional<value_of<Operations>>...>;

  explicit any_of_tuple(Operations&&... parts) : parts_(std::move(parts)...) {}

  template <class Self, class Visit>
  static void for_each(Self& self, Visit visit) {
    std::apply([&](auto&... part) { (visit(part), ...); }, self.parts_);
  }

  result_type finish() { return finish(std::index_sequence_for<Operations...>()); }

 private:
  template <std::size_t... Index>
  result_type finish(std::index_sequence<Index...> /*all*/) {
    const std::size_t winner = this->winner_;
    result_type results;
    std::get<0>(results) = winner;
    const auto take = [&](auto& part, auto& into) {
      if (auto value = part.take(winner)) into.emplace(std::move(*value));
    };
    // The winner last, so that it still has its result to give back if a loser throws.
    ((Index != winner ? take(std::get<Index>(parts_), std::get<Index + 1>(results)) : void()), ...);
    ((Index == winner ? take(std::get<Index>(parts_), std::get<Index + 1>(results)) : void()), ...);
    return results;
  }

  std::tuple<typename any_of<any_of_tuple>::template contender<Operations>...> parts_;
};

template <class Operation>
class [[nodiscard]] any_of_vector : public any_of<any_of_vector<Operation>> {
 public:
  using part = typename any_of<any_of_vector>::template contender<Operation>;
  using result_type = std::vector<indexed<value_of<Operation>>>;

  explicit any_of_vector(std::vector<part> parts) : parts_(std::move(parts)) {}

  template <class Self, class Visit>
  static void for_each(Self& self, Visit visit) {
    for (auto& each : self.parts_) visit(each);
  }

  result_type finish() {
    const std::size_t winner = this->winner_;
    result_type losers;
    result_type results;
    results.reserve(parts_.size());
    for (part& each : parts_) {
      if (&each == &parts_[winner]) continue;
      if (auto value = each.take(winner)) losers.push_back({each.index, std::move(*value)});
    }
    if (!parts_.empty()) results.push_back({winner, finish_as_value(*parts_[winner].work)});
    for (auto& each : losers) results.push_back(std::move(each));
    return results;
  }

 private:
  std::vector<part> parts_;
};

}  // namespace detail

/// Starts the operations from left to right until one finishes, well or not. Then it cancels the
/// others and waits for them. Yields a tuple of the winner's index and a `std::optional` result for
/// each operation, with `std::monostate` for `void`.
///
///     auto [winner, message, slept] = co_await when_any(peer.receive(), loop.sleep(1s));
///
/// What a loser has got is not lost. A `receive`, an `accept` or a semaphore's `acquire` puts it
/// back for the next one. Any other loser that has succeeded all the same, such as a task that had
/// its message already, has its result in the tuple. What a task throws, except for a loser's
/// failed `value()`, is rethrown in place of the tuple.
template <operation First, operation... Others>
auto when_any(First first, Others... others) {
  return detail::any_of_tuple<First, Others...>(std::move(first), std::move(others)...);
}

/// The same for a range, as `when_all` takes. Yields a vector of `indexed` results with the
/// winner's first. It is empty only if the range is.
template <detail::operation_range Range>
auto when_any(Range&& operations) {
  using race = detail::any_of_vector<std::ranges::range_value_t<Range>>;
  return race(detail::collect<typename race::part>(std::forward<Range>(operations)));
}

}  // namespace rdmio
