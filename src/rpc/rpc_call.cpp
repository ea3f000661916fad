#include <rdmio/rpc/server.hpp>

#include "base/failure.hpp"
#include "rpc/rpc_client.hpp"

namespace rdmio::detail {

static_assert(rpc::max_method_size == UINT8_MAX, "a method_name holds that much");

error unreadable_payload() noexcept {
  return {errc::unsupported,
          "GPU memory or a dma-buf cannot be a payload (expose it, and send its window)"};
}

scheduler* rpc_call::home() const noexcept { return client != nullptr ? client->home() : nullptr; }

bool rpc_call::submit(const start_context& context) noexcept {
  if (context.stopped()) return refuse_unsent(context.stop);
  tie.request = context.from.request;
  return client != nullptr ? client->submit(*this) : refuse_unsent(errc::closed);
}

bool rpc_call::refuse_unsent(const error& cause) noexcept { return refuse(as_not_run(cause)); }

void rpc_call::withdraw(error cause) noexcept {
  sent_on != nullptr ? sent_on->withdraw(*this, cause) : client->withdraw(*this, std::move(cause));
}

void rpc_call::drop_with_write() noexcept {
  if (client != nullptr && id == not_sent) withdraw(dropped_with_write(errc::cancelled));
}

void rpc_call::settle(error cause) noexcept {
  refuse(std::move(cause));
  client = nullptr;
  sent_on = nullptr;
  alarm.stop();
  unlink();
  sending ? sending->cancel(errc::cancelled) : complete(*started_on);
}

void rpc_call::sent() noexcept {
  const auto left = sending->finish();
  sending.reset();
  undelivered = id != not_sent && !left && had_no_effect(left.error());
  if (client == nullptr) {
    if (undelivered && !outcome) {
      const bool withdrawn = left.error() == errc::cancelled ||
                             outcome.error() == errc::cancelled ||
                             outcome.error() == errc::timed_out;
      refuse(as_not_run(withdrawn ? outcome.error() : left.error()));
    }
    complete(*started_on);
  } else if (id == not_sent) {
    client->transmit_soon();
  } else if (!left) {
    sent_on->on_send_failed(*this, left.error());
  }
}

bool list_call_operation::start(const start_context& context) noexcept {
  if (!outcome) return true;
  if (std::ranges::any_of(held_, on_device<held_view>)) return refuse_unsent(unreadable_payload());
  parts = views_;
  for (const byte_view part : views_) size += part.size();
  return submit(context);
}

task<result<>> list_call_operation::send_parts(rpc_call& call, connection& to, byte_view header) {
  const auto& self = static_cast<list_call_operation&>(call);
  std::vector<memory_view> all{header};
  all.insert(all.end(), self.held_.begin(), self.held_.end());
  return self.in_its_order(to.send(std::span<const memory_view>(all)));
}

}  // namespace rdmio::detail
