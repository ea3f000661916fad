#pragma once

#include <rdmio/operation.hpp>

namespace rdmio::detail {

class [[nodiscard]] sleep_operation : public awaitable<sleep_operation, waiting_node<void>> {
 public:
  sleep_operation(scheduler& loop, duration delay) noexcept : loop_(loop), delay_(delay) {}

  scheduler* home() const noexcept { return &loop_; }
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;

 private:
  void wake() noexcept { complete(loop_); }

  scheduler& loop_;
  duration delay_;
  timer timer_;
};

class [[nodiscard]] descriptor_operation
    : public awaitable<descriptor_operation, waiting_node<void>> {
 public:
  enum class direction { read, write };

  descriptor_operation(scheduler& loop, int fd, direction wanted) noexcept
      : loop_(loop), fd_(fd), wanted_(wanted) {}
  descriptor_operation(descriptor_operation&&) noexcept = default;
  ~descriptor_operation() { cancel(errc::cancelled); }

  scheduler* home() const noexcept { return &loop_; }
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;

 private:
  scheduler& loop_;
  int fd_;
  direction wanted_;
};

}  // namespace rdmio::detail
