#include "transport/shm/shm_transport.hpp"

#include <sys/un.h>

#include "base/back_off.hpp"
#include "base/failure.hpp"
#include "base/url.hpp"
#include "transport/shm/shm_link.hpp"
#include "transport/shm/shm_setup.hpp"
#include "transport/shm/shm_users.hpp"
#include "transport/socket_acceptor.hpp"

namespace rdmio::detail {
namespace {

/// An address in the abstract namespace, which vanishes with its socket and leaves no file.
class meeting_point {
 public:
  explicit meeting_point(const std::string& name) noexcept {
    constexpr std::string_view prefix("\0rdmio/", 7);
    static_assert(prefix.size() + max_shm_name_size <= sizeof address_.sun_path);
    address_.sun_family = AF_UNIX;
    prefix.copy(address_.sun_path, prefix.size());
    const std::size_t length =
        prefix.size() + name.copy(address_.sun_path + prefix.size(), max_shm_name_size);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
  }

  const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un address_{};
  socklen_t size_;
};

result<descriptor> open_socket() {
  auto socket = descriptor::open(
      [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) return system_failure("cannot open a Unix socket");
  return socket;
}

bool admits(const link_settings& settings, const descriptor& socket) noexcept {
  return settings.allow_other_users || is_own_user(socket);
}

/// A client has no address of its own, so it goes by its process id.
std::string client_url(pid_t process) { return "shm://pid-" + std::to_string(process); }

result<ring_mapping> try_to_give_ring(const descriptor& socket, std::size_t size) {
  const auto file = create_ring_file(size);
  auto mapping = file ? ring_mapping::map(*file) : failure(file.error());
  const auto sent =
      mapping ? send_shm_setup(socket.get(), shm_answer::ring, *file) : result<void>();
  // A peer that has hung up may have left its reason to read.
  if (!sent && sent.error() != errc::peer_lost) return failure(sent.error());
  return mapping;
}

/// The descriptors that all of a user's processes have in flight count against each one's
/// `ulimit -n`. In a crowd that passes as the peers take them.
task<result<ring_mapping>> give_ring(loop_core& owner, const descriptor& socket, std::size_t size) {
  using namespace std::chrono_literals;
  const time_point deadline = owner.now() + 4s;
  for (back_off pauses(2ms, 250ms, owner.now());;) {
    auto given = try_to_give_ring(socket, size);
    if (given || given.error().system_errno() != ETOOMANYREFS || owner.now() >= deadline)
      co_return given;
    const auto waited = co_await owner.sleep(pauses.next());
    if (!waited) co_return failure(waited.error());
  }
}

task<result<ring_mapping>> take_ring(loop_core& owner, const descriptor& socket) {
  const auto answered = co_await owner.readable(socket.get());
  const auto file = answered ? receive_shm_setup(socket.get()) : failure(answered.error());
  co_return file ? ring_mapping::map(*file) : failure(file.error());
}

link_description describe_shm(std::string local_address, std::string peer_address) {
  return {{transport_kind::shm, {}, {}}, std::move(local_address), std::move(peer_address)};
}

class shm_arrival final : public arrival {
 public:
  shm_arrival(descriptor socket, std::string name) noexcept
      : socket_(std::move(socket)), name_(std::move(name)) {}

  transport_kind kind() const noexcept override { return transport_kind::shm; }

  task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                              link_events& events) override {
    if (!admits(settings, socket_)) {
      static_cast<void>(send_shm_setup(socket_.get(), shm_answer::other_user, {}));
      co_return failure(errc::access_denied,
                        "it is not sure to run as this user (set allow_other_users at both ends)");
    }
    // The client's first, so that a silent one costs no ring, and any failure can still be told.
    auto outbound = co_await take_ring(owner, socket_);
    if (!outbound) co_return give_up(outbound.error());
    auto inbound = co_await give_ring(owner, socket_, settings.ring_size);
    if (!inbound) co_return give_up(inbound.error());
    auto ends = describe_shm("shm://" + name_, client_url(peer_of(socket_).pid));
    shm_link::parts made{std::move(socket_), std::move(*inbound), std::move(*outbound),
                         std::move(ends)};
    co_return shm_link::open(owner, std::move(made), settings, events);
  }

  void refuse(const error& cause) noexcept override {
    if (socket_)
      static_cast<void>(
          send_shm_setup(socket_.get(), shm_answer::no_resources, {}, text_of(cause)));
  }

 private:
  std::unexpected<error> give_up(const error& cause) noexcept {
    if (cause == errc::no_resources) refuse(cause);
    return failure(cause);
  }

  descriptor socket_;
  std::string name_;
};

}  // namespace

task<result<link_ptr>> dial_shm(loop_core& owner, std::string name, const link_settings& settings,
                                link_events& events) {
  auto socket = open_socket();
  if (!socket) co_return failure(socket.error());
  const meeting_point address(name);
  if (::connect(socket->get(), address.get(), address.size()) != 0) {
    if (errno == ECONNREFUSED)
      co_return failure(
          error(errc::refused,
                "connection refused: nobody is listening on that name in this network namespace",
                ECONNREFUSED));
    if (errno == EAGAIN)
      co_return failure(
          error(errc::refused, "connection refused: the server's backlog is full", EAGAIN));
    co_return system_failure("cannot reach the server's Unix socket");
  }
  // Anyone can take a free name, so the client checks too.
  if (!admits(settings, *socket)) {
    const uid_t user = peer_of(*socket).uid;
    const std::string who = user == ::geteuid() ? "a user that this user namespace hides"
                                                : "another user, " + std::to_string(user);
    co_return failure(errc::access_denied,
                      "the server runs as " + who + " (set allow_other_users at both ends)");
  }
  auto inbound = co_await give_ring(owner, *socket, settings.ring_size);
  if (!inbound) co_return failure(inbound.error());
  auto outbound = co_await take_ring(owner, *socket);
  if (!outbound) co_return failure(outbound.error());
  auto ends = describe_shm(client_url(::getpid()), "shm://" + name);
  shm_link::parts made{std::move(*socket), std::move(*inbound), std::move(*outbound),
                       std::move(ends)};
  co_return shm_link::open(owner, std::move(made), settings, events);
}

result<std::unique_ptr<acceptor>> listen_shm(loop_core& loop, const std::string& name,
                                             acceptor_events& events) {
  auto socket = open_socket();
  if (!socket) return failure(socket.error());
  const meeting_point address(name);
  if (::bind(socket->get(), address.get(), address.size()) != 0)
    return system_failure("cannot take the name");
  return socket_acceptor::start(loop, std::move(*socket), events,
                                [name](descriptor client, const sockaddr_storage& /*peer*/) {
                                  return std::make_unique<shm_arrival>(std::move(client), name);
                                });
}

}  // namespace rdmio::detail
