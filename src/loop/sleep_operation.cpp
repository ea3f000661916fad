#include <rdmio/detail/loop_operations.hpp>

namespace rdmio::detail {

bool sleep_operation::start(const start_context& context) noexcept {
  if (context.stopped()) return refuse(context.stop);
  if (delay_ <= duration::zero()) {
    loop_.give_way();
    wake();
  } else {
    timer_.start(loop_, delay_, continuation::to<&sleep_operation::wake>(this));
  }
  return false;
}

void sleep_operation::cancel(errc why) noexcept {
  if (!timer_.running()) return;
  timer_.stop();
  fail(loop_, why);
}

}  // namespace rdmio::detail
