#include <rdmio/error.hpp>

#include <cerrno>
#include <ostream>

#include "base/failure.hpp"

namespace rdmio {
namespace {

const char* sentence_for(errc kind) noexcept {
  switch (kind) {
    case errc::end_of_stream: return "the peer has finished sending";
    case errc::timed_out: return "the operation timed out";
    case errc::cancelled: return "the operation was cancelled";
    case errc::closed: return "this end is closed";
    case errc::peer_closed: return "the peer has closed the connection";
    case errc::peer_lost: return "the peer was lost";
    case errc::rejected: return "the server rejected the connection";
    case errc::refused: return "the connection was refused";
    case errc::unreachable: return "the address cannot be reached";
    case errc::address_in_use: return "the address is in use";
    case errc::no_device: return "no RDMA device";
    case errc::would_block: return "there is no room just now";
    case errc::too_large: return "the size is past its limit";
    case errc::invalid_argument: return "invalid argument";
    case errc::unsupported: return "not supported";
    case errc::access_denied: return "access denied";
    case errc::no_resources: return "out of resources";
    case errc::protocol: return "the peer broke the protocol";
    case errc::io_error: return "input or output failed";
    case errc::application: return "the application has failed";
  }
  return "unknown rdmio error";
}

class category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "rdmio"; }

  std::string message(int value) const override {
    const bool known = value >= 1 && value <= static_cast<int>(errc::application);
    return sentence_for(static_cast<errc>(value)) + (known ? "" : " " + std::to_string(value));
  }

  std::error_condition default_error_condition(int value) const noexcept override {
    switch (static_cast<errc>(value)) {
      case errc::timed_out: return std::errc::timed_out;
      case errc::cancelled: return std::errc::operation_canceled;
      case errc::peer_closed: return std::errc::broken_pipe;
      case errc::peer_lost: return std::errc::connection_reset;
      case errc::refused: return std::errc::connection_refused;
      case errc::address_in_use: return std::errc::address_in_use;
      case errc::would_block: return std::errc::operation_would_block;
      case errc::too_large: return std::errc::message_size;
      case errc::invalid_argument: return std::errc::invalid_argument;
      case errc::access_denied: return std::errc::permission_denied;
      default: return {value, *this};
    }
  }
};

errc kind_of(int number) noexcept {
  switch (number) {
    case ETIMEDOUT: return errc::timed_out;
    case ECANCELED: return errc::cancelled;
    case ECONNRESET:
    case ECONNABORTED:
    case EPIPE: return errc::peer_lost;
    case ECONNREFUSED: return errc::refused;
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETUNREACH:
    case ENETDOWN:
    case EADDRNOTAVAIL: return errc::unreachable;
    case EADDRINUSE: return errc::address_in_use;
    case ENODEV: return errc::no_device;
    case EAGAIN: return errc::would_block;
    case EMSGSIZE: return errc::too_large;
    case EINVAL:
    case EBADF:
    case EFAULT: return errc::invalid_argument;
    case EOPNOTSUPP:
    case EAFNOSUPPORT:
    case EPROTONOSUPPORT:
    case ENOSYS: return errc::unsupported;
    case EACCES:
    case EPERM: return errc::access_denied;
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EFBIG:
    case ETOOMANYREFS:
    case EMFILE:
    case ENFILE: return errc::no_resources;
    case EPROTO: return errc::protocol;
    default: return errc::io_error;
  }
}

/// The limit of the host that an errno stands for.
const char* limit_behind(int number) noexcept {
  switch (number) {
    case EMFILE:
    case ETOOMANYREFS: return " (raise `ulimit -n`)";
    case ENFILE: return " (raise fs.file-max)";
    case EFBIG: return " (raise `ulimit -f`)";
    default: return "";
  }
}

}  // namespace

const std::error_category& error_category() noexcept {
  static const category instance;
  return instance;
}

struct error::texts {
  std::string message;
  std::string reply;
};

error::error(errc kind, std::string_view message, int system_errno, std::string_view reply) noexcept
    : kind_(static_cast<std::uint16_t>(kind)), number_(system_errno) {
  if (message.empty() && reply.empty()) return;
  detail::had_memory([&] {
    texts_ = std::make_shared<const texts>(texts{std::string(message), std::string(reply)});
  });
}

error error::from_errno(int number, std::string_view doing) noexcept {
  const auto words = [&] {
    return std::string(doing) + ": " + std::generic_category().message(number) +
           limit_behind(number);
  };
  return detail::worded(kind_of(number), words, number);
}

const char* detail::text_of(const error& failure) noexcept {
  if (failure.texts_) return failure.texts_->message.c_str();
  return failure.system_errno() == ENOMEM ? "out of memory" : sentence_for(failure.kind());
}

error error::with_context(std::string_view context) const noexcept {
  error told = detail::worded(
      kind(), [&] { return std::string(context) + ": " + detail::text_of(*this); }, number_,
      reply());
  if (!told.texts_) return *this;
  told.no_effect_ = no_effect_;
  return told;
}

error detail::without_effect(error failure) noexcept {
  failure.no_effect_ = true;
  return failure;
}

bool detail::had_no_effect(const error& failure) noexcept { return failure.no_effect_; }

std::string error::message() const { return texts_ ? texts_->message : detail::text_of(*this); }

error detail::out_of_memory() noexcept { return {errc::no_resources, {}, ENOMEM}; }

std::string_view error::reply() const noexcept {
  return texts_ ? texts_->reply : std::string_view();
}

std::ostream& operator<<(std::ostream& out, const error& failure) {
  return out << failure.message();
}

}  // namespace rdmio
