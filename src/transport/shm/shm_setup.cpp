#include "transport/shm/shm_setup.hpp"

#include <sys/socket.h>

#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

constexpr std::string_view magic = "rdmioshm";
constexpr std::uint16_t version = 1;
constexpr std::size_t setup_size = 16;
constexpr std::size_t longest_reason = 240;

/// A message of `bytes` with room for one descriptor.
struct envelope {
  explicit envelope(std::span<std::byte> bytes) noexcept : vector{bytes.data(), bytes.size()} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec vector;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

descriptor enclosed_descriptor(const msghdr& header) noexcept {
  const cmsghdr* const part = CMSG_FIRSTHDR(&header);
  if (part == nullptr || part->cmsg_type != SCM_RIGHTS || part->cmsg_len != CMSG_LEN(sizeof(int)))
    return {};
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(part), sizeof fd);
  return descriptor(fd);
}

}  // namespace

ssize_t send_with_file(int socket, std::span<std::byte> bytes, const descriptor& file) noexcept {
  envelope out(bytes);
  if (file) {
    cmsghdr* const part = CMSG_FIRSTHDR(&out.header);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    part->cmsg_len = CMSG_LEN(sizeof(int));
    const int fd = file.get();
    std::memcpy(CMSG_DATA(part), &fd, sizeof fd);
  } else {
    out.header.msg_controllen = 0;
  }
  return ::sendmsg(socket, &out.header, MSG_NOSIGNAL);
}

ssize_t receive_with_file(int socket, std::span<std::byte> bytes, descriptor& file,
                          bool* truncated) noexcept {
  envelope in(bytes);
  const ssize_t size = ::recvmsg(socket, &in.header, MSG_CMSG_CLOEXEC);
  if (size > 0) file = enclosed_descriptor(in.header);
  if (truncated != nullptr) *truncated = (in.header.msg_flags & MSG_CTRUNC) != 0;
  return size;
}

result<void> send_shm_setup(int socket, shm_answer answer, const descriptor& ring,
                            std::string_view reason) noexcept {
  std::array<std::byte, setup_size + longest_reason> bytes{};
  reason = reason.substr(0, longest_reason);
  copy_bytes(bytes.data(), view_of(magic));
  store(&bytes[8], version);
  store(&bytes[10], std::to_underlying(answer));
  copy_bytes(&bytes[setup_size], view_of(reason));
  if (send_with_file(socket, std::span(bytes).first(setup_size + reason.size()), ring) < 0)
    return system_failure("cannot pass shared memory to the peer");
  return {};
}

result<descriptor> receive_shm_setup(int socket) {
  std::array<std::byte, setup_size> bytes{};
  descriptor ring;
  bool truncated = false;
  const ssize_t size = receive_with_file(socket, bytes, ring, &truncated);
  if (size <= 0) return failure(errc::peer_lost, "the peer hung up during the handshake");

  byte_reader fields(byte_view(bytes).first(static_cast<std::size_t>(size)));
  const bool ours =
      fields.get_text(magic.size()) == magic && fields.get<std::uint16_t>() >= version;
  const auto answer = static_cast<shm_answer>(fields.get<std::uint16_t>());
  if (!ours || size != setup_size) return failure(not_rdmio());
  if (answer == shm_answer::other_user) {
    return failure(errc::access_denied,
                   "the server admits only its own user, and this is another, or one that its user "
                   "namespace hides (set allow_other_users there)");
  }
  if (answer != shm_answer::ring) {
    std::array<char, longest_reason> reason{};
    const ssize_t length = ::recv(socket, reason.data(), reason.size(), 0);
    return failure(errc::refused,
                   "the server refused: " +
                       (length > 0 ? printable({reason.data(), static_cast<std::size_t>(length)})
                                   : "it is out of resources"));
  }
  if (ring) return ring;
  if (truncated) return failure(error::from_errno(EMFILE, "cannot take the peer's shared memory"));
  return failure(errc::protocol, "the peer sent no ring");
}

}  // namespace rdmio::detail
