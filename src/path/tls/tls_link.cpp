#include "path/tls/tls_link.hpp"

#include <array>

namespace rdmio::detail {
namespace {

constexpr std::size_t largest_frame = frame_size(max_frame_payload);
/// A smaller sink is not worth a call of its own.
constexpr std::size_t worth_sinking = 1024;

/// Far below the 2^24.5 records that RFC 8446 allows AES-GCM.
constexpr std::uint64_t records_per_key = std::uint64_t{1} << 16;
constexpr duration key_lifetime = std::chrono::hours(1);

}  // namespace

// Sending

bool tls_link::make_room(std::size_t wanted) noexcept {
  seal();
  if (!usable() || !unsealed().empty()) return false;
  renew_keys_if_due();
  wanted = std::min(wanted, largest_frame);
  const std::size_t fits = established_ ? writer_.reserve(wanted) : assured_room;
  if (fits == 0 || !usable()) return false;
  // Small frames fill one record, so that the peer need not put them together.
  const std::size_t size =
      wanted <= record_writer::record_size ? record_writer::record_size : largest_frame;
  if (!output_ || capacity_of(*output_) < size) output_ = pool_.take(size);
  if (!output_) {
    lose({errc::no_resources, "no memory for what is to be encrypted"});
    return false;
  }
  cursor_ = output_->data;
  limit_ = cursor_ + std::min(size, fits);
  flush_later();
  // Or it might end its turn first, and spend on something else the room that it has promised.
  transport_->flush_last();
  return true;
}

void tls_link::seal() noexcept {
  if (!usable() || !established_) return;
  const byte_view frames = unsealed();
  cursor_ = limit_ = nullptr;
  encrypt(frames);
}

void tls_link::encrypt(byte_view plain) noexcept {
  if (plain.empty()) return;
  if (sent_) sent_->add(plain);
  sealed_ += plain.size();
  records_under_key_ += (plain.size() - 1) / record_writer::record_size + 1;
  if (const auto written = usable() ? session_.write(plain) : result<void>(); !written)
    lose(written.error());
}

void tls_link::renew_keys_if_due() noexcept {
  if (!established_ ||
      (records_under_key_ < records_per_key && loop().recent_time() - key_made_ < key_lifetime))
    return;
  records_under_key_ = 0;
  key_made_ = loop().recent_time();
  if (const auto renewed = session_.renew_keys(); !renewed) lose(renewed.error());
}

bool tls_link::send_directly(byte_view fragment, std::uint8_t flags) noexcept {
  static constexpr std::array<std::byte, 8> zeros{};
  if (!make_room(frame_header_size)) return false;
  store(cursor_,
        frame_header{static_cast<std::uint32_t>(fragment.size()), frame_type::fragment, flags}
            .encode());
  cursor_ += frame_header_size;
  seal();
  encrypt(fragment);
  encrypt(byte_view(zeros).first(-fragment.size() % 8));
  return true;
}

void tls_link::transmit() noexcept {
  seal();
  if (usable()) transport_->push();
}

void tls_link::end_turn() noexcept {
  seal();
  // What a lost link has not sealed may yet be replayed.
  if (unsealed().empty()) {
    cursor_ = limit_ = nullptr;
    output_.reset();
  }
}

void tls_link::on_room() noexcept {
  if (closed() || !usable()) return;
  if (writer_.drain()) events().on_room();
}

// Receiving

std::size_t tls_link::on_input(byte_view bytes, block* /*holder*/) noexcept {
  if (!has_heard_) [[unlikely]]
    return take_first_input(bytes);
  link_events* const owner = closed() ? nullptr : &events();
  std::size_t used = bytes.size();
  if (can().byte_stream) {
    wire_received_ += bytes.size();
    take_records(bytes);
    used -= transport_ ? 0 : session_.unread().size();
  } else {
    used = take_frames(bytes);
  }
  if (!transport_) [[unlikely]]
    return used + owner->on_input(bytes.subspan(used), nullptr);
  if (sent_ && is_listening() && received_ - received_at_receipt_ >= replay_log::receipt_interval) {
    received_at_receipt_ = received_;
    events().on_receipt_due();
  }
  return is_listening() ? used : bytes.size();
}

std::size_t tls_link::take_frames(byte_view bytes) noexcept {
  std::size_t used = 0;
  while (is_listening() && bytes.size() - used >= frame_header_size) {
    const auto header = frame_header::decode(load_frame_header(bytes.data() + used));
    if (header.type != frame_type::tls || frame_size(header.length) > bytes.size() - used) {
      fail({errc::protocol, "bytes that are not encrypted have come on an encrypted link"});
      break;
    }
    take_records(bytes.subspan(used + frame_header_size, header.length));
    used += frame_size(header.length);
  }
  return used;
}

void tls_link::decrypt() noexcept {
  while (is_listening() && decrypt_once()) continue;
  if (leftover_ == 0 || !is_listening()) input_.reset();
}

/// False if it needs more input.
bool tls_link::decrypt_once() noexcept {
  std::span<std::byte> into = leftover_ == 0 ? events().input_sink() : std::span<std::byte>();
  const bool sinks = into.size() >= worth_sinking;
  if (!sinks) {
    if (!input_) input_ = pool_.take(largest_frame);
    if (!input_) {
      fail({errc::no_resources, "no memory for what is to be decrypted"});
      return false;
    }
    into = std::span(input_->data, capacity_of(*input_)).subspan(leftover_);
  }
  const auto size = session_.read(into);
  if (!size) fail(size.error());
  if (size.value_or(0) == 0) return false;
  if (sinks) {
    received_ += *size;
    events().on_sink_filled(*size);
    return true;
  }
  // Ours for the duration, since the owner may close the link.
  block_ptr buffer = std::move(input_);
  const std::size_t held = leftover_ + *size;
  const std::size_t used = events().on_input({buffer->data, held}, nullptr);
  received_ += used;
  leftover_ = held - used;
  if (used > 0) std::memmove(buffer->data, buffer->data + used, leftover_);
  input_ = std::move(buffer);
  return true;
}

}  // namespace rdmio::detail
