#include "connection/gpu/gpu_ring.hpp"

#include <bit>

#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"

namespace rdmio::detail {
namespace {

constexpr std::size_t gpu_ring_size = slot_reference::slots * slot_reference::slot_size;

}  // namespace

gpu_ring::~gpu_ring() {
  free_off_loop(*home_.context.loop(), std::move(ours_));
  free_off_loop(*home_.context.loop(), std::move(theirs_));
}

bool gpu_ring::serves(gpu& device) noexcept {
  const direct_path* const path = home_.context.is_open() ? home_.context.direct() : nullptr;
  if (path == nullptr || path->is_card() || own_.failed || peer_.failed) return false;
  if (device_ == nullptr) device_ = &device;
  return device_ == &device;
}

std::optional<std::uint32_t> gpu_ring::take_slot(gpu& device) noexcept {
  if (!serves(device)) return std::nullopt;
  if (!ours_ && !making_) {
    const auto begun = or_out_of_memory([&] {
      return assign(
          making_, home_.copier.make_pages(
                       [&device] { return device.allocate_shared(gpu_ring_size); }, home_.waker()));
    });
    if (!begun) give_up(begun.error());
  }
  const std::uint32_t in_use = taken_ | (sent_ ^ peer_.released);
  if (!ours_ || !peer_.mapped || in_use == UINT32_MAX) return std::nullopt;
  const auto slot = static_cast<std::uint32_t>(std::countr_one(in_use));
  taken_ |= 1U << slot;
  return slot;
}

std::byte* gpu_ring::own_slot(loop_order& filling, std::uint32_t slot) const noexcept {
  filling.kept_pages = ours_;
  return ours_->bytes.data() + slot * slot_reference::slot_size;
}

void gpu_ring::release(std::uint32_t slots) noexcept {
  own_.released ^= slots;
  home_.wake();
}

void gpu_ring::on_frame(ring_state said) noexcept {
  const bool is_news = said.passed && !peer_.passed;
  peer_ = {said.released, peer_.passed || said.passed, peer_.mapped || said.mapped,
           peer_.failed || said.failed};
  if (!is_news) return;
  const auto begun = or_out_of_memory([this]() -> result<void> {
    auto file = std::make_shared<descriptor>(home_.context.direct()->take_gpu_file());
    if (device_ == nullptr || !*file) return failure(errc::no_resources, "its file has not come");
    return assign(mapping_, home_.copier.make_pages(
                                [&device = *device_, file] {
                                  return device.map_shared(*file, gpu_ring_size);
                                },
                                home_.waker()));
  });
  if (!begun) give_up(begun.error());
}

void gpu_ring::pump() noexcept {
  connection_context& context = home_.context;
  if (!context.is_open()) return;
  const auto take = [this](order_ptr& from, std::shared_ptr<gpu_pages>& into) {
    if (!from || !from->is_done()) return false;
    const order_ptr done = std::move(from);
    if (!done->outcome) give_up(done->outcome.error());
    if (done->outcome && !had_memory([&] { into = std::move(done->pages); }))
      give_up(out_of_memory());
    return into != nullptr;
  };
  if (take(making_, ours_)) {
    own_.passed = context.direct()->pass_gpu_file(ours_->file);
    if (!own_.passed) give_up(error::from_errno(errno, "cannot pass its file"));
    ours_->file.reset();
  }
  own_.mapped |= take(mapping_, theirs_);
  if (peer_.failed && !peer_.mapped) free_off_loop(*context.loop(), std::move(ours_));
  if (std::exchange(told_, own_) != own_) context.post(frame_type::gpu_ring, own_.encode());
}

void gpu_ring::give_up(const error& cause) noexcept {
  if (std::exchange(own_.failed, true)) return;
  home_.wake();
  home_.context.note_fallback(in_context("cannot copy from GPU to GPU", cause));
}

}  // namespace rdmio::detail
