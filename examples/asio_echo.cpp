// A server and its client as Asio coroutines, on one io_context.
//   asio_echo rdma://192.0.2.7:0      (an address of this host)

#include <asio/co_spawn.hpp>
#include <asio/read.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>
#include <rdmio/asio.hpp>

#include <iostream>

constexpr std::string_view text = "hello from Asio";

asio::awaitable<void> answer(rdmio::asio_listener listener) {
  rdmio::asio_stream client = co_await listener.async_accept(asio::use_awaitable);
  std::string got(text.size(), 0);
  co_await asio::async_read(client, asio::buffer(got), asio::use_awaitable);
  co_await asio::async_write(client, asio::buffer(std::as_const(got)), asio::use_awaitable);
}

asio::awaitable<void> ask(rdmio::asio_loop& loop, const std::string& url) {
  rdmio::asio_stream server(loop);
  co_await server.async_connect(url, asio::use_awaitable);
  co_await asio::async_write(server, asio::buffer(text), asio::use_awaitable);
  std::string reply(text.size(), 0);
  co_await asio::async_read(server, asio::buffer(reply), asio::use_awaitable);
  std::cout << reply << " over " << server.underlying().transport().name() << '\n';
}

void rethrow(const std::exception_ptr& thrown) {
  if (thrown) std::rethrow_exception(thrown);
}

int main(int argc, char** argv) try {
  asio::io_context context;
  rdmio::asio_loop loop(context);
  auto listener = rdmio::listen(loop, argc > 1 ? argv[1] : "auto://127.0.0.1:0").value();
  const std::string address = listener.address();
  asio::co_spawn(context, ask(loop, address), rethrow);
  asio::co_spawn(context, answer(std::move(listener)), rethrow);
  context.run();
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
