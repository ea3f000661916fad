#include "cli/gpu/gpu_block.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "base/failure.hpp"
#include "cli/byte_block.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

result<void> copy_once(gpu& device, const gpu_copy& copy) {
  const auto stream = device.open_stream();
  return stream ? copy_and_wait(**stream, copy) : failure(stream.error());
}

/// The fastest of several, since the first wakes the GPU and its link.
result<std::uint64_t> speed_of(copy_stream& stream, const gpu_copy& copy) {
  constexpr auto now = std::chrono::steady_clock::now;
  const time_point end = now() + std::chrono::milliseconds(30);
  std::chrono::duration<double> fastest = duration::max();
  for (int done = 0; done < 2 || now() < end; ++done) {
    const time_point start = now();
    if (const auto copied = copy_and_wait(stream, copy); !copied) return failure(copied.error());
    fastest = std::min<std::chrono::duration<double>>(fastest, now() - start);
  }
  return static_cast<std::uint64_t>(static_cast<double>(copy.size) / fastest.count());
}

result<copy_speeds> measure_copies(gpu& device) {
  constexpr std::size_t size = std::size_t{32} << 20;
  const byte_block block(size);
  const auto pages = device.allocate(size);
  const auto stream = pages ? device.open_stream() : failure(pages.error());
  auto step = stream ? device.lock_pages(block.span()) : failure(stream.error());
  if (!step) return failure(step.error());
  std::byte* const near = block.span().data();
  std::byte* const far = (*pages)->bytes.data();
  copy_speeds speeds;
  step = assign(speeds.to_gpu, speed_of(**stream, {far, near, size}));
  if (step) step = assign(speeds.from_gpu, speed_of(**stream, {near, far, size}));
  device.unlock_pages(block.span());
  if (!step) return failure(step.error());
  return speeds;
}

}  // namespace

task<result<gpu_block>> gpu_block::make(loop& owner, gpu& device,
                                        std::span<const std::byte> contents) {
  gpu_block made;
  made.device_ = &device;
  result<void> step;
  const auto ran = co_await owner.offload([&] {
    step = assign(made.pages_, device.allocate(contents.size()));
    if (step)
      step = copy_once(device, {made.pages_->bytes.data(), contents.data(), contents.size()});
  });
  if (!ran) step = ran;
  if (step) step = assign(made.pinned_, owner.pin(made.pages_->bytes.first(contents.size())));
  if (!step) co_return failure(step.error());
  co_return made;
}

result<void> gpu_block::copy_to(std::span<std::byte> host) const {
  if (host.empty()) return {};
  return copy_once(*device_, {host.data(), pages_->bytes.data(), host.size()});
}

result<measured_gpu> open_and_measure(int number) {
  const auto refuse = [number](const error& cause) {
    return failure(in_context(fmt::format("cannot use GPU {}", number), cause));
  };
  const auto count = gpu::count();
  if (!count) return refuse(count.error());
  if (number >= *count)
    return refuse({errc::no_device, fmt::format("the driver has {}, numbered from 0", *count)});
  const auto device = gpu::open(number);
  const auto speeds = device ? measure_copies(**device) : failure(device.error());
  if (!speeds) return refuse(speeds.error());
  return measured_gpu{*device, *speeds};
}

result<void> copy_and_wait(copy_stream& stream, const gpu_copy& copy) {
  const auto end = stream.start({&copy, 1});
  if (!end) return failure(end.error());
  for (;; std::this_thread::yield()) {
    const auto passed = (*end)->has_passed();
    if (!passed) return failure(passed.error());
    if (*passed) return {};
  }
}

}  // namespace rdmio::cli
