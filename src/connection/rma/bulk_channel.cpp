#include "connection/rma/bulk_channel.hpp"

#include "connection/connection_context.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// A firewall may drop the dial. Transfers are copied from then on, until it gets through.
constexpr duration longest_opening = std::chrono::seconds(1);
constexpr duration pause_after_refusal = std::chrono::seconds(10);
/// If the peer has closed or died, the path is about to say so, and need not be replaced.
constexpr duration wait_for_verdict = std::chrono::milliseconds(1);

}  // namespace

result<bool> bulk_channel::open() noexcept {
  if (stage_ == stage::closed) {
    stage_ = stage::opening;
    timer_.start(*context_.loop(), longest_opening,
                 continuation::to<&bulk_channel::time_out>(this));
    if (const auto dialling = context_.dial_for_bulk(); !dialling) {
      refuse(dialling.error());
    } else if (!*dialling) {
      tell(bulk_word::wanted);
    }
  }
  if (stage_ == stage::broken) replace_path(*cause_);
  if (stage_ == stage::refused || (stage_ == stage::opening && has_been_refused_))
    return failure(*cause_);
  return stage_ == stage::open;
}

result<void> bulk_channel::attach(link_ptr opened) noexcept {
  drop_link();
  // Keys belong to one card.
  if (opened->description().transport.device != context_.description().transport.device)
    return failure(errc::unsupported, "it would take another card than the connection");
  if (!had_memory([&] { queues_ = std::make_unique<queues>(opened->bulk()->depth()); }))
    return failure(out_of_memory());
  link_ = std::move(opened);
  link_->hand_to(*this);
  path().report_to(*this);
  return {};
}

void bulk_channel::on_dialled(result<link_ptr> opened) noexcept {
  if (!may_join()) return;
  const auto attached = opened ? attach(std::move(*opened)) : failure(opened.error());
  attached ? become_open() : refuse(attached.error());
  if (attached) tell(bulk_word::ready);
  context_.pump();
}

/// It is open only once the client has said that it has taken the link too.
void bulk_channel::on_joined(link_ptr opened, byte_view answer) noexcept {
  if (!may_join()) return;
  if (const auto attached = attach(std::move(opened)); !attached) return refuse(attached.error());
  write_set_up_frame(*link_, frame_type::joined, answer);
}

void bulk_channel::become_open() noexcept {
  stage_ = stage::open;
  has_been_refused_ = false;
  timer_.stop();
}

void bulk_channel::refuse(const error& cause) noexcept {
  stage_ = stage::refused;
  has_been_refused_ = true;
  cause_ = in_context("cannot open a queue pair for bulk data", cause);
  timer_.start(*context_.loop(), pause_after_refusal,
               continuation::to<&bulk_channel::forget_refusal>(this));
  tell(bulk_word::failed);
}

void bulk_channel::time_out() noexcept {
  refuse({errc::timed_out, "the peer is stopped, or a firewall drops the request"});
  context_.pump();
}

void bulk_channel::forget_refusal() noexcept { stage_ = stage::closed; }

void bulk_channel::tell(bulk_word word) noexcept {
  untold_ = word;
  pump();
}

result<void> bulk_channel::on_word(std::uint64_t word) noexcept {
  if (word == std::to_underlying(bulk_word::wanted)) {
    if (stage_ == stage::refused) tell(bulk_word::failed);
    static_cast<void>(open());
  } else if (word == std::to_underlying(bulk_word::ready)) {
    if (stage_ == stage::broken) return {};
    become_open();
    if (!queues_) on_lost({errc::peer_lost, "the queue pair for bulk data has gone"});
  } else if (word != std::to_underlying(bulk_word::failed)) {
    return failure(protocol_violation("sent a malformed frame"));
  } else if (stage_ == stage::opening) {
    refuse({errc::refused, "the peer could not (see its log)"});
  }
  context_.pump_soon();
  return {};
}

result<void> bulk_channel::on_frame(frame_header header, byte_view payload) noexcept {
  const bool has_number = header.type == frame_type::bulk || header.type == frame_type::landed;
  if (!context_.has_card() ||
      payload.size() != (has_number ? sizeof(std::uint64_t) : served_request::wire_size))
    return failure(protocol_violation("sent a malformed frame"));
  if (header.type == frame_type::bulk) return on_word(load_frame_header(payload.data()));
  if (stage_ != stage::open) {
    replace_path({errc::peer_lost, "the queue pair for bulk data has gone"});
    return {};
  }
  return has_number ? on_landed(load_frame_header(payload.data()))
                    : on_request(header, served_request::decode(payload));
}

void bulk_channel::on_lost(error cause) noexcept {
  const bool in_use = queues_ && (!queues_->receives.empty() || !queues_->sends.empty() ||
                                  !queues_->pushes.empty() || queues_->unreported > 0);
  if (in_use) return replace_path(cause);
  drop_link();
  if (stage_ != stage::open) return;
  // Whoever needs it next replaces the path. A job may have been aimed at it already.
  stage_ = stage::broken;
  cause_ = std::move(cause);
  parts_.requests.pump_soon();
}

void bulk_channel::replace_path(const error& cause) noexcept {
  if (stage_ == stage::broken && timer_.running()) return;
  cause_ = cause;
  drop_link();
  stage_ = stage::broken;
  timer_.start(*context_.loop(), wait_for_verdict,
               continuation::to<&bulk_channel::stop_path>(this));
}

void bulk_channel::stop_path() noexcept { context_.replace_path(error(*cause_)); }

void bulk_channel::drop_link() noexcept {
  if (queues_) path().cut();
  queues_.reset();
}

void bulk_channel::cut() noexcept {
  drop_link();
  stage_ = stage::broken;
  cause_ = errc::closed;
  untold_.reset();
  timer_.stop();
}

void bulk_channel::on_path_lost() noexcept {
  cut();
  stage_ = stage::closed;
  has_been_refused_ = false;
}

}  // namespace rdmio::detail
