#pragma once

#include <rdmio/oneshot.hpp>

#include <functional>
#include <type_traits>
#include <utility>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

void run_on_worker(loop_core& loop, std::move_only_function<void()> job);

/// Starts `call`, which returns a `result`, off the loop's thread, and gives the operation that
/// waits for it. Cancelling ends only the wait, so `call` must own all that it uses.
template <class Call>
auto run_blocking(loop_core& loop, Call call) {
  oneshot<typename std::invoke_result_t<Call&>::value_type> answer;
  run_on_worker(loop, [done = answer.sender(), call = std::move(call)]() mutable {
    // What the call owns is released before its waiter runs on.
    auto outcome = Call(std::move(call))();
    done.set(std::move(outcome));
  });
  return answer.wait();
}

}  // namespace rdmio::detail
