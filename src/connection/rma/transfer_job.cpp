#include "connection/rma/transfer_job.hpp"

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

transfer_job::transfer_job() noexcept = default;
transfer_job::~transfer_job() = default;

void transfer_job::forget_aim() noexcept {
  aimed = direct = bulk = piecewise = false;
  registration.reset();
  keyed_end = SIZE_MAX;
  striped.reset();
}

void transfer_job::stage(connection_context& context) noexcept {
  gpu* const device = gpu_behind(local);
  if (device == nullptr || what != transfer_kind::write || staged || exhausted()) return;
  const bool made = had_memory([&] {
    std::vector<byte_view> left;
    left.reserve(ranges.size());
    for (const transfer& each : ranges)
      left.emplace_back(local.data + each.local_offset, each.size);
    left.front() = left.front().subspan(offset);
    staged = std::make_unique<staged_source>(context.staging(), *device, std::move(left),
                                             target->takes_slots);
  });
  if (!made) context.requests().fail_for_memory();
}

bool transfer_job::writes_to_gpu() const noexcept {
  return what == transfer_kind::write && target->on_gpu;
}

bool transfer_job::aim_at_rails(connection_context& context, std::size_t size) noexcept {
  // One that has been interrupted may have to be repeated as it was.
  rail_set* const rails =
      size >= stripe::least_size && interruptions == 0 && !staged ? context.want_rails() : nullptr;
  if (rails == nullptr) return false;
  had_memory([&] {
    if (!stripe::suits(*this, size, context.has_card())) return;
    striped = std::make_unique<stripe>(rails->stripes(), *this, size);
    direct = bulk = false;
  });
  return striped != nullptr;
}

result<bool> transfer_job::aim_at_window(connection_context& context) noexcept {
  const bool has_card = context.has_card();
  const bool on_device = target->card_only || is_dmabuf(local);
  if (on_device && !has_card)
    return detail::failure(errc::unsupported, "a dma-buf works only on RDMA, without encryption");
  card_only = on_device || (is_atomic() && target->card_atomics && has_card);
  bulk = !card_only && has_card && target->takes_bulk && worth_bulk;
  direct = has_card && (bulk || !target->keyless) && (card_only || !is_atomic());
  // Frames outlast a path, so a job that has been interrupted is sure to get through with them.
  if (!card_only && (!target->key_works || interruptions > 0 || staged)) direct = bulk = false;
  if (card_only && !target->key_works && !target->revoked) return false;
  if (card_only && (!direct || !target->key_works))
    return detail::failure(errc::access_denied, "the window has lost its key with a queue pair");
  if (!direct) return true;

  remote = {target->place.address + base, target->place.key};
  const auto tested = is_atomic() ? context.requests().test_atomics(*target) : result<void>();
  auto ready = tested ? prepare_path(context) : detail::failure(tested.error());
  if (ready || card_only) return ready;
  direct = false;
  if (ready.error() != errc::unsupported || local.on_device) context.note_fallback(ready.error());
  return true;
}

result<bool> transfer_job::aim_at_offer(connection_context& context, bool key_works) noexcept {
  direct = bulk = false;
  if (!key_works || context.direct() == nullptr || remote == message_offer::framed) return true;
  const bool keyless = context.has_card() && remote.address == 0;
  if (keyless && local.home == nullptr) return true;
  if (local.on_device && !context.has_card()) return true;
  bulk = keyless;
  const auto ready = prepare_path(context);
  if (!ready) context.note_fallback(ready.error());
  return ready.value_or(true);
}

result<bool> transfer_job::prepare_path(connection_context& context) noexcept {
  auto ready = bulk ? context.bulk().open() : true;
  if (ready && *ready && bulk && writes_to_device() && !context.bulk().can_pad())
    ready = detail::failure(errc::unsupported, "a card takes only one part in each request");
  if (ready && *ready) {
    if (const auto keyed = context.direct()->prepare(*this); !keyed)
      ready =
          keyed.error() == errc::would_block ? result<bool>(false) : detail::failure(keyed.error());
  }
  direct = ready.value_or(false);
  bulk = bulk && direct;
  return ready;
}

}  // namespace rdmio::detail
