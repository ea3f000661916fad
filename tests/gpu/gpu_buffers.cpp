#include "gpu/gpu_buffers.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "memory/gpu/gpu.hpp"
#include "memory/region.hpp"

namespace rdmio::test {
namespace {

constexpr std::size_t margin = 264;

class allocations final : public testing::EmptyTestEventListener {
 public:
  static allocations& instance() {
    static allocations* const made = [] {
      auto listening = std::make_unique<allocations>();
      testing::UnitTest::GetInstance()->listeners().Append(listening.get());
      return listening.release();
    }();
    return *made;
  }

  void OnTestEnd(const testing::TestInfo& /*ended*/) override { all.clear(); }

  std::vector<std::unique_ptr<detail::gpu_pages>> all;
};

void copy_on(detail::gpu& device, const detail::gpu_copy& only) {
  const auto stream = device.open_stream().value();
  const auto end = stream->start({&only, 1}).value();
  while (!end->has_passed().value()) std::this_thread::yield();
}

void put(const memory_view& to, std::string_view text) {
  copy_on(*gpu_behind(detail::part_of(to)),
          {address_of(to).data(), std::as_bytes(std::span(text)).data(), text.size()});
}

}  // namespace

memory on_gpu(std::string_view text, int number) {
  if (text.empty()) return {};
  auto& all = allocations::instance().all;
  all.push_back(detail::gpu::open(number).value()->allocate(text.size() + 2 * margin).value());
  memory pinned = loop().pin(all.back()->bytes.subspan(margin, text.size())).value();
  put(pinned, text);
  return pinned;
}

std::span<std::byte> address_of(const memory_view& bytes) {
  return {detail::part_of(bytes).data, bytes.size()};
}

std::string text_of(memory_view bytes) {
  const std::span from = address_of(bytes);
  detail::gpu* const device = gpu_behind(detail::part_of(bytes));
  if (device == nullptr) return {reinterpret_cast<const char*>(from.data()), from.size()};
  std::string text(from.size(), '?');
  copy_on(*device, {reinterpret_cast<std::byte*>(text.data()), from.data(), from.size()});
  return text;
}

void spoil(const memory_view& all, char with) {
  if (all.bytes().empty()) return put(all, std::string(all.size(), with));
  std::ranges::fill(address_of(all), std::byte(with));
}

}  // namespace rdmio::test
