#include "transport/shm/shm_setup.hpp"

#include <sys/socket.h>

#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::string_view magic = "rdmioshm";
constexpr std::uint16_t version = 1;
constexpr std::size_t setup_size = 16;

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

result<void> send_shm_setup(int socket, shm_answer answer, const descriptor& ring) {
  auto bytes = byte_writer()
                   .put_text(magic)
                   .put(version)
                   .put(static_cast<std::uint16_t>(answer))
                   .put(std::uint32_t{0})
                   .take();
  if (send_with_file(socket, bytes, ring) < 0)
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
    return failure(
        errc::access_denied,
        "the server runs as another user and admits only that user (set allow_other_users there)");
  }
  if (answer != shm_answer::ring)
    return failure(errc::refused, "the server is out of memory or file descriptors");
  if (ring) return ring;
  if (truncated) return failure(error::from_errno(EMFILE, "cannot take the peer's shared memory"));
  return failure(errc::protocol, "the peer sent no ring");
}

}  // namespace rdmio::detail
