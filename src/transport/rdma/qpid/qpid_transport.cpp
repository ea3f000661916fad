#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/cm_steps.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/qpid/qpid_link.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

qpid_terms limits_of(const link_settings& settings) noexcept {
  return {static_cast<std::uint32_t>(settings.max_message_size),
          static_cast<std::uint16_t>(std::min(settings.queue_depth, qpid_receives)),
          static_cast<std::uint16_t>(settings.qpid_version)};
}

std::string describe(const qpid_terms& terms) {
  return "messages of " + format_size(terms.message_size) + " and " + std::to_string(terms.credit) +
         " credits";
}

class qpid_arrival final : public arrival {
 public:
  qpid_arrival(cm_endpoint cm, const qpid_terms& terms, verbs::connection_parameters asked) noexcept
      : line_(std::move(cm)), terms_(terms), asked_(asked) {}

  transport_kind kind() const noexcept override { return transport_kind::rdma; }

  task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                              link_events& events) override {
    const auto home = device_context::of(owner, line_.cm.id);
    if (!home) co_return refused(line_, home.error());
    link_ptr owned(std::make_unique<qpid_link>(**home, settings, events).release());
    auto& link = static_cast<qpid_link&>(*owned);
    link.agree_with(asked_);
    auto step = link.prepare(line_, terms_);
    if (step) step = link.watch_control_channel(url_scheme::qpid);
    if (!step) co_return refused(link.parts() ? link.parts()->line : line_, step.error());
    co_return owned;
  }

  void refuse(const error& cause) noexcept override { reject_request(line_.cm.id, cause); }

 private:
  static std::unexpected<error> refused(const control_channel& line, const error& cause) {
    reject_request(line.cm.id, cause);
    return failure(cause);
  }

  control_channel line_;
  qpid_terms terms_;
  verbs::connection_parameters asked_;
};

result<std::unique_ptr<arrival>> read_qpid_request(verbs::cm_event& request,
                                                   const qpid_terms& limits) {
  const auto terms = decode_qpid_terms(request.private_data);
  if (!terms) return failure(errc::protocol, "this server speaks only qpid://, version 0 or 1");
  if (terms->message_size > limits.message_size || terms->credit > limits.credit) {
    return failure(errc::too_large,
                   "it takes at most " + describe(limits) +
                       " (lower max_message_size, or queue_depth to no less than 34)");
  }
  auto cm = take_endpoint(request);
  if (!cm) return failure(cm.error());
  return std::make_unique<qpid_arrival>(std::move(*cm), *terms, request.parameters);
}

task<result<link_ptr>> dial_qpid_once(loop_core& owner, ip_address server,
                                      const link_settings& settings, link_events& events) {
  auto cm = co_await find_route(owner, server, settings, nullptr);
  const auto home = cm ? device_context::of(owner, cm->id) : failure(cm.error());
  if (!home) co_return failure(home.error());
  control_channel line(std::move(*cm));
  const auto port = (*home)->device().device().query_port(line.port);
  if (!port) co_return failure(port.error());
  qpid_terms terms = limits_of(settings);
  terms.message_size =
      std::min(terms.message_size, port->max_msg_sz - std::uint32_t{qpid_trailer_size});

  link_ptr owned(std::make_unique<qpid_link>(**home, settings, events).release());
  auto& link = static_cast<qpid_link&>(*owned);
  auto step = link.prepare(line, terms);
  if (!step) co_return failure(step.error());
  verbs::cm_event answer;
  auto connecting = request_connection(owner, link, encode(terms), answer);
  step = co_await connecting;
  if (!step && is_bare_rejection(answer)) {
    const std::string doubt = answer.status < 0 ? "nobody is listening there, or " : "";
    co_return failure(errc::refused,
                      doubt + "the server has turned down " + describe(terms) +
                          " (lower max_message_size, or queue_depth to no less than 34)");
  }
  if (!step) co_return failure(step.error());
  const auto granted = decode_qpid_terms(answer.private_data);
  step = granted ? link.start(*granted) : failure(granted.error());
  if (!step) co_return failure(step.error());
  co_return owned;
}

}  // namespace

result<void> fit_to_qpid(const url& address, std::string_view greeting, link_settings& settings) {
  if (settings.secured)
    return failure(errc::unsupported, "Qpid's wire cannot use credentials (use rdma://)");
  if (!greeting.empty()) return failure(errc::unsupported, "Qpid's wire cannot carry a greeting");
  const bool in_query = std::ranges::any_of(
      address.query, [](const auto& item) { return item.first == "max_message_size"; });
  if (!in_query && settings.max_message_size == connection_options().max_message_size)
    settings.max_message_size = usual_qpid_message;
  if (settings.max_message_size > largest_qpid_message) {
    return failure(errc::invalid_argument,
                   "bad option max_message_size: " + format_size(settings.max_message_size) +
                       " is more than the most for qpid://, " + format_size(largest_qpid_message));
  }
  settings.receive_window =
      std::max(settings.receive_window, qpid_link::least_window(settings.max_message_size));
  return {};
}

task<result<link_ptr>> dial_qpid(loop_core& owner, ip_address server, const link_settings& settings,
                                 link_events& events) {
  return dial_afresh(dial_qpid_once, owner, server, settings, events);
}

result<std::unique_ptr<acceptor>> listen_qpid(loop_core& loop, ip_address& address, bool one_family,
                                              const link_settings& settings,
                                              acceptor_events& events) {
  return listen_for_requests(loop, address, one_family, settings, events,
                             [limits = limits_of(settings)](verbs::cm_event& request) {
                               return read_qpid_request(request, limits);
                             });
}

}  // namespace rdmio::detail
