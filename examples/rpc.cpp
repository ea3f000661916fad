// A key-value server and its client: methods, errors, calls side by side, and a deadline.
//   rpc rdma://192.0.2.7:0      (an address of this host)

#include <rdmio/rpc.hpp>

#include <iostream>
#include <map>

using namespace std::chrono_literals;
using answer = rdmio::task<rdmio::result<rdmio::rpc::reply>>;
using table = std::map<std::string, std::string, std::less<>>;

void add_methods(rdmio::rpc::server& server, rdmio::loop& loop, table& values) {
  // The payloads are bytes in any format that you like. Here a request is "key=value".
  server.add("put", [&](rdmio::rpc::request& request) -> answer {
    const std::string_view text = request.body.text();
    const std::size_t split = text.find('=');
    if (split == text.npos) co_return std::unexpected(rdmio::errc::invalid_argument);
    values[std::string(text.substr(0, split))] = text.substr(split + 1);
    co_return "stored";
  });

  server.add("get", [&](rdmio::rpc::request& request) -> answer {
    const auto found = values.find(request.body.text());
    if (found != values.end()) co_return found->second;
    co_return std::unexpected(rdmio::error(rdmio::errc::invalid_argument, "no such key"));
  });

  server.add("compact", [&](rdmio::rpc::request& /*request*/) -> answer {
    // Whatever a handler awaits fails once its caller has given up.
    const auto worked = co_await loop.sleep(1h);
    if (!worked) co_return std::unexpected(worked.error());
    co_return "compacted";
  });
}

rdmio::task<> use(rdmio::rpc::client& store) {
  (co_await store.call("put", "colour", "=", "green")).value();

  const auto replies =
      co_await rdmio::when_all(store.call("get", "colour"), store.call("get", "size"));
  const auto& [colour, size] = replies;
  std::cout << "colour: " << colour.value().text() << '\n';
  if (!size) std::cout << "size: " << size.error().reply() << '\n';

  const auto compacted = co_await store.call("compact").timeout(20ms);
  if (!compacted && compacted.error() == rdmio::errc::timed_out) std::cout << "compact: too slow\n";
  (co_await store.close()).value();
}

int main(int argc, char** argv) try {
  table values;
  rdmio::loop loop;
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:0").value();
  rdmio::rpc::server server(loop);
  add_methods(server, loop, values);
  loop.spawn(server.serve(listener));

  rdmio::rpc::client store(loop, listener.address());
  loop.run(use(store));
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
