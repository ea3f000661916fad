#include <rdmio/rdmio.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/pipe/transfer.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// Both ends say this, because only another pipe confirms what it has written.
constexpr std::string_view greeting = "rdmio-pipe/1";

verdict admit(const connect_request& request) {
  if (request.greeting == greeting) return verdict::accept(std::string(greeting));
  return verdict::reject("this is `rdmio pipe --listen`, which talks only to `rdmio pipe`");
}

task<result<connection>> accept_one(loop& owner, std::string_view url) {
  listen_options options;
  options.filter = admit;
  auto entrance = listen(owner, url, options);
  if (!entrance) co_return failure(entrance.error());
  remark("listening on {}", entrance->address());
  co_return co_await entrance->accept();
}

task<result<connection>> connect_to_pipe(loop& owner, std::string_view url) {
  const connect_options options{.greeting = greeting};
  auto peer = co_await connect(owner, url, options);
  if (!peer || peer->greeting() == greeting) co_return peer;
  co_return failure(errc::protocol,
                    fmt::format("the server at {} is not `rdmio pipe --listen`: it replied {}",
                                printable(url), quote(peer->greeting())));
}

}  // namespace

result<void> run(const pipe_settings& settings) {
  // Spinning would only take processor time from the threads and programs that feed the pipe.
  loop owner({.wait = wait_mode::sleep});
  auto peer = owner.run(settings.listen ? accept_one(owner, settings.url)
                                        : connect_to_pipe(owner, settings.url));
  if (!peer) return failure(peer.error());
  return owner.run(transfer(owner, stream(std::move(*peer))));
}

}  // namespace rdmio::cli
