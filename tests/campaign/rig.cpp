#include "campaign/rig.hpp"

#include "campaign/delivery.hpp"

namespace rdmio::campaign {

std::vector<named_profile> all_profiles() {
  return {{"connectx", sim::profile::connectx()},
          {"iwarp", sim::profile::iwarp()},
          {"minimal", sim::profile::minimal()}};
}

std::vector<named_profile> real_profiles() {
  return {{"connectx", sim::profile::connectx()},     {"connectx_vf", sim::profile::connectx_vf()},
          {"broadcom", sim::profile::broadcom()},     {"e810_roce", sim::profile::e810_roce()},
          {"e810_iwarp", sim::profile::e810_iwarp()}, {"mana", sim::profile::mana()}};
}

bool holds(memory_view bytes, std::string_view content) {
  return std::ranges::equal(bytes.bytes(), std::as_bytes(std::span(content)));
}

rig::rig(const sim::fabric_options& cards, const loop_options& loops, std::size_t loop_count)
    : scene(cards, loops, loop_count, false) {
  set_locked_limit(std::min(cards.locked_memory_limit, usual_locked_limit));
}

rig::~rig() {
  scene.end_loops();
  EXPECT_FALSE(scene.problem()) << *scene.problem();
  EXPECT_TRUE(fabric().live() == sim::object_counts{}) << "objects outlive the loops";
}

result<> rig::run(detail::control_operation work) { return finish(std::move(work)); }

result<> rig::open(const connection_options& options) {
  connection_options servers = options;
  servers.device = {};
  auto listening = listen(scene.loop_at(scene.loop_count() - 1), url, {.connection = servers});
  if (!listening) return std::unexpected(listening.error());
  door = std::move(*listening);
  auto dialled = finish(connect(scene.loop_at(0), door.address(), {.connection = options}));
  if (!dialled) return std::unexpected(dialled.error());
  client = std::move(*dialled);
  auto accepted = finish(door.accept());
  if (!accepted) return std::unexpected(accepted.error());
  server = std::move(*accepted);
  return {};
}

result<> rig::transfer(connection& from, connection& to, std::size_t size, std::size_t count) {
  for (std::size_t number = 0; number < count; ++number)
    from.send(payload(size, number)).then([](const result<>&) {});
  for (std::size_t number = 0; number < count; ++number) {
    const auto got = finish(to.receive());
    if (!got) return std::unexpected(got.error());
    if (got->text() != payload(size, number))
      return std::unexpected(error(errc::protocol, "a message has changed on its way"));
  }
  return {};
}

result<> rig::open_for_bulk() {
  const std::string_view content = payload(128 * kib, 0);
  auto sent = finish(client.send(scene.loop_at(0).pin(content).value()));
  if (sent) finish(server.receive()).value();
  return sent;
}

window rig::offer(memory_view bytes, rights allowed) {
  window made = finish(server.expose(bytes, allowed)).value();
  transfer(server, client, 16).value();
  return made;
}

buffer rig::buffer_of(std::string_view content) {
  buffer made = scene.loop_at(0).allocate(content.size()).value();
  std::ranges::copy(std::as_bytes(std::span(content)), made.data());
  return made;
}

result<> rig::exchange() {
  const auto forth = transfer(client, server, 16);
  return forth ? transfer(server, client, 16) : forth;
}

void rig::drop() {
  door = {};
  client = {};
  server = {};
}

}  // namespace rdmio::campaign
