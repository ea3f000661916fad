// Makes the mistake that its argument names, for AddressSanitizer to report.

#include <unistd.h>

#include <rdmio/rdmio.hpp>

#include <string>

int main(int count, char** words) try {
  const std::string_view mistake = count > 1 ? words[1] : "";
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, "shm://mistakes-" + std::to_string(::getpid())).value();
  auto client = loop.run(rdmio::connect(loop, listener.address())).value();
  auto server = loop.run(listener.accept()).value();
  rdmio::buffer owned = loop.allocate(48).value();
  const std::span<std::byte> bytes = owned.bytes();
  const std::string text(bytes.size(), 'x');

  if (mistake == "touch_message" || mistake == "touch_one_of_many") {
    const int messages = mistake == "touch_message" ? 1 : 400;
    for (int sent = 0; sent < messages; ++sent) client.try_send(text).value();
    loop.run(client.flush()).value();
    for (int taken = 0; taken < messages / 2; ++taken) loop.run(server.receive()).value();
    const std::string_view gone = loop.run(server.receive()).value().text();
    return gone.front();
  }
  if (mistake == "receive_into" || mistake == "none")
    server.receive_into(bytes).then([](const rdmio::result<std::size_t>& /*size*/) {});
  if (mistake != "none") owned = {};
  if (mistake == "touch_after_reuse") owned = loop.allocate(bytes.size()).value();
  if (mistake.starts_with("touch")) bytes.front() = std::byte{1};
  if (mistake == "expose") loop.run(server.expose(bytes, rdmio::rights::write)).value();
  loop.run(client.send(mistake == "send" ? bytes : std::as_bytes(std::span(text)))).value();
  loop.run();
} catch (const std::exception&) {
  return 1;
}
