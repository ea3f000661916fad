#include "campaign/rig.hpp"

#include "campaign/delivery.hpp"

namespace rdmio::campaign {

std::vector<named_profile> all_profiles() {
  return {{"connectx", sim::profile::connectx()},
          {"iwarp", sim::profile::iwarp()},
          {"minimal", sim::profile::minimal()}};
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
