// The part of `receiver` that takes in messages which are announced, offered or come in fragments.

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/eager/receiver.hpp"
#include "connection/rendezvous/rendezvous_receiver.hpp"

namespace rdmio::detail {

bool receiver::on_offer(byte_view payload, bool keys_work) noexcept {
  const auto offer = message_offer::decode(payload);
  // Rails fetch with frames, and so does a new path.
  const link& in = context_.carrier();
  if (!offer || (in.direct() == nullptr && !in.can().replay) || (offers_ && offers_->full()))
    return violation("offered a message that it may not");
  if (!may_start(offer->message_size(), true)) return false;
  const rendezvous_receiver::terms terms{
      incoming_.announced, incoming_.early,
      keys_work && std::ranges::any_of(std::span(offer->pieces).first(offer->count),
                                       [](const message_offer::piece& each) {
                                         return each.place != message_offer::framed;
                                       })};
  incoming_ = {};
  serve();
  const bool added = had_memory([&] {
    if (!offers_)
      offers_ =
          std::make_unique<rendezvous_receiver>(context_, static_cast<rendezvous_events&>(*this));
    offers_->add(*offer, payload.last(offer->enclosed), terms, claim_);
  });
  claim_.drop();
  if (!added) return lack_memory(offer->message_size());
  update_fast_path();
  // A receive that is too small fails first.
  serve();
  offers_->plan();
  return true;
}

void receiver::on_fetched(std::uint64_t total) noexcept {
  control_.post(frame_type::fetched, total);
  serve();
}

void receiver::on_offers_taken() noexcept {
  update_fast_path();
  if (fetching()) grant_early();
}

void receiver::on_no_memory(std::size_t size) noexcept {
  lack_memory(size);
  context_.fail(problem_);
}

bool receiver::on_path_lost() noexcept {
  if (!fetching()) return true;
  offers_->forget_keys();
  // No card is filling them any more, so they can let go of their memory.
  for (auto [asking, why] = offers_->take_cancelled(); asking != nullptr;
       std::tie(asking, why) = offers_->take_cancelled()) {
    if (!withdraw(*asking, why)) return false;
    if (!asking->served()) return lack_memory(asking->into.size());
  }
  return true;
}

bool receiver::on_announce(std::uint64_t size) noexcept {
  if (peer_ended_ || incoming_.reached != stage::none || size <= account_.first_size() ||
      size > max_message_size_) {
    return violation("announced a message that it may not send");
  }
  ++announcements_;
  incoming_.reached = stage::announced;
  incoming_.announced = true;
  incoming_.size = size;
  update_fast_path();
  if (discarding_) grant();
  return true;
}

void receiver::prepare_for(receive_request& asking) noexcept {
  if (offers_) offers_->review_early_claim();
  if (fetching()) {
    offers_->plan();
    return grant_early();
  }
  if (incoming_.recalled) return;
  const bool has_memory = asking.what == receive_request::kind::message_into;
  if (incoming_.reached == stage::announced) {
    // A card does not fetch into ordinary memory.
    if (!has_memory || must_claim_ || (asking.home_region == nullptr && context_.card() != nullptr))
      return claim_.make(incoming_.size);
    // In case the receive is cancelled half way. With no claim, the message is recalled then.
    claim_.try_to_make_firm(incoming_.size);
    grant();
  } else if (incoming_.reached == stage::assembling && has_memory &&
             incoming_.borrower == nullptr) {
    copy_bytes(asking.into.data(), {incoming_.data, incoming_.filled});
    incoming_.data = asking.into.data();
    incoming_.borrower = &asking;
    incoming_.storage.reset();
  }
}

/// Keeps the wire full behind messages that are being fetched. This one is at most one ahead of the
/// program's receives, and takes only memory that nobody else waits for.
void receiver::grant_early() noexcept {
  if (incoming_.reached != stage::announced || incoming_.recalled || !offers_->all_are_awaited())
    return;
  claim_.try_to_make_firm(incoming_.size);
  incoming_.early = claim_.firm();
  if (incoming_.early) grant();
}

void receiver::grant() noexcept {
  if (incoming_.reached != stage::announced || incoming_.recalled) return;
  if (!claim_.held()) claim_.drop();
  incoming_.reached = stage::granted;
  incoming_.provisional = !claim_.firm() && !discarding_;
  control_.post(frame_type::grant, announcements_,
                incoming_.provisional ? grant_is_provisional : 0);
}

void receiver::recall() noexcept {
  incoming_.recalled = must_claim_ = true;
  incoming_.borrower = nullptr;
  incoming_.storage.reset();
  incoming_.data = nullptr;
  control_.post(frame_type::resend, announcements_);
}

bool receiver::on_begin(std::uint64_t size) noexcept {
  if (size == 0) return violation("began an empty message");
  if (!may_start(size)) return false;
  incoming_.reached = stage::assembling;
  incoming_.size = size;
  update_fast_path();
  serve();
  return discarding_ || incoming_.recalled || incoming_.borrower != nullptr ||
         assemble_in_own_memory();
}

bool receiver::assemble_in_own_memory() noexcept {
  incoming_.borrower = nullptr;
  if (incoming_.announced && !claim_.held()) {
    // It was granted to a `receive_into` that has been cancelled since.
    if (incoming_.provisional) {
      recall();
      return true;
    }
    claim_.seize(incoming_.size);
  }
  incoming_.storage = take_storage(incoming_.size);
  if (!incoming_.storage) return lack_memory(incoming_.size);
  copy_bytes(incoming_.storage->data, {incoming_.data, incoming_.filled});
  incoming_.data = incoming_.storage->data;
  return true;
}

bool receiver::on_fragment(std::size_t length) noexcept {
  if (incoming_.reached != stage::assembling || length == 0 ||
      length > incoming_.size - incoming_.filled) {
    return violation("sent a fragment that fits no message");
  }
  fragment_left_ = length;
  padding_left_ = -length % 8;
  return true;
}

void receiver::on_fragment_for(fragment_target& other, std::size_t length) noexcept {
  diverted_to_ = &other;
  fragment_left_ = length;
  padding_left_ = -length % 8;
  update_fast_path();
}

std::span<std::byte> receiver::sink() const noexcept {
  if (diverted_to_ != nullptr) return diverted_to_->sink(fragment_left_);
  if (incoming_.data == nullptr) return {};
  return {incoming_.data + incoming_.filled, fragment_left_};
}

bool receiver::take_fragment_bytes(byte_view& bytes) noexcept {
  const byte_view payload = bytes.first(std::min(bytes.size(), fragment_left_));
  const std::size_t padding = std::min(bytes.size() - payload.size(), padding_left_);
  bytes = bytes.subspan(payload.size() + padding);
  padding_left_ -= padding;
  if (padding > 0) update_fast_path();
  if (payload.empty()) return true;
  if (const std::span to = sink(); !to.empty()) copy_bytes(to.data(), payload);
  return on_sink_filled(payload.size());
}

bool receiver::on_sink_filled(std::size_t size) noexcept {
  fragment_left_ -= size;
  if (fragment_target* const other = diverted_to_) {
    if (fragment_left_ == 0) diverted_to_ = nullptr;
    update_fast_path();
    other->on_filled(size, fragment_left_ == 0);
    return true;
  }
  incoming_.filled += size;
  claim_.note_progress(size);
  if (gpu_) follow_incoming();
  return incoming_.filled < incoming_.size || incoming_.recalled || finish_incoming();
}

bool receiver::finish_incoming() noexcept {
  const bool taken =
      incoming_.storage
          ? hold_back(std::move(incoming_.storage), incoming_.size, incoming_.announced)
          : take_whole(nullptr, incoming_.size, incoming_.announced, incoming_.borrower);
  if (taken && incoming_.provisional) context_.confirm();
  must_claim_ = false;
  forget_incoming();
  return taken;
}

bool receiver::on_withdraw() noexcept {
  if (incoming_.reached == stage::none)
    return violation("withdrew a message that it had not started");
  if (incoming_.reached == stage::assembling)
    account_.release(message_charge(incoming_.size, incoming_.announced));
  forget_incoming();
  return true;
}

void receiver::forget_incoming() noexcept {
  incoming_ = {};
  claim_.drop();
  update_fast_path();
}

}  // namespace rdmio::detail
