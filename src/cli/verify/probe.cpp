#include "cli/verify/probe.hpp"

#include <fmt/format.h>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/service.hpp"

namespace rdmio::cli {

using namespace detail;

namespace {

[[noreturn]] void give_up(errc kind, std::string_view message) {
  throw std::bad_expected_access<error>(error(kind, message));
}

}  // namespace

std::size_t verification::pinnable_size() const {
  std::size_t size = report.settings.size;
  if (report.path->kind != transport_kind::rdma) return size;
  // The library's pools and the card's queues take most of the limit.
  for (const host_summary* end : {&report.client, &report.server})
    size = std::min<std::uint64_t>(size, end->locked_memory.value_or(UINT64_MAX) / 8);
  return std::max(size, verify_settings::least_size);
}

void verification::require_same_path(const transport_info& path) const {
  if (describe(path) == describe(*report.path)) return;
  give_up(errc::unsupported, fmt::format("this connection took {}, and the first took {}: {}",
                                         describe(path), describe(*report.path), path.reason));
}

void require(bool condition, std::string_view otherwise) {
  if (!condition) give_up(errc::io_error, otherwise);
}

void require_failure(const result<void>& outcome, errc kind) {
  require(!outcome, "it succeeded, and should have failed");
  if (outcome.error() != kind) outcome.value();
}

task<probe> probe::open(verification& run, std::size_t size, bool in_buffer) {
  run.step.clear();
  const std::string service =
      greeting_for({in_buffer ? service_kind::buffer_verify : service_kind::verify, size});
  auto peer = (co_await connect_for(run.owner, run.report.settings.url, service, size)).value();
  if (!run.report.path) run.report.path = peer.transport();
  run.require_same_path(peer.transport());
  if (peer.greeting() != service) {
    give_up(errc::unsupported,
            "the server is not `rdmio serve`, or is too old: it replied " + quote(peer.greeting()));
  }
  auto local = test_memory::make(peer, size, in_buffer).value();
  probe opened{run, std::move(peer), std::move(local)};
  co_return opened;
}

task<> probe::ask(order asked) {
  co_await post(asked);
  co_await answer();
}

task<> probe::post(order asked) {
  const order::encoded bytes = asked.encode();
  (co_await peer.send(bytes)).value();
}

task<> probe::answer() {
  constexpr std::size_t longest = 1000;
  const message reply = (co_await peer.receive()).value();
  require(!reply.empty(), "the server's answer is empty");
  said = reply.text().substr(1, longest);
  if (reply.text().front() != '+') give_up(errc::io_error, "the server says: " + printable(said));
}

task<remote_window> probe::expose_there(std::size_t offset, std::size_t size) {
  run.step = "exposing " + format_size(size) + " at the server";
  co_await ask({verb::expose, offset, size});
  co_return remote_window::decode(std::as_bytes(std::span(said))).value();
}

task<> probe::exchange(std::size_t size) {
  const std::span bytes = local.bytes().first(size);
  run.step = "a message of " + format_size(size) + " to the server";
  std::uint64_t seed = run.new_seed();
  fill_pattern(bytes, seed);
  co_await post({verb::take, 0, size, seed});
  (co_await peer.send(local.view(0, size))).value();
  co_await answer();

  run.step = "a message of " + format_size(size) + " from the server";
  seed = run.new_seed();
  co_await ask({verb::fill, 0, size, seed});
  co_await post({verb::give, 0, size});
  const std::size_t arrived = (co_await peer.receive_into(local.view(0, size))).value();
  require(arrived == size, fmt::format("{} bytes arrived", arrived));
  check_pattern(bytes, seed).value();
  co_await answer();
}

task<conclusion> probe::pass(std::string text) {
  run.step = "closing";
  (co_await peer.close()).value();
  co_return conclusion{check_status::passed, std::move(text)};
}

}  // namespace rdmio::cli
