#include "rpc/rpc_wire.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/opening/settings.hpp"

namespace rdmio::detail {
namespace {

// They differ, so that a server which echoes is not taken for one of ours.
constexpr std::string_view hello_magic = "rdmioRPC";
constexpr std::string_view welcome_magic = "rdmioSRV";

}  // namespace

std::vector<std::byte> encode_rpc_hello() {
  return byte_writer().put_text(hello_magic).put(rpc_version).take();
}

result<> decode_rpc_hello(byte_view bytes) {
  byte_reader fields(bytes);
  // A client of another version names both when it reads the welcome.
  if (fields.get_text(hello_magic.size()) == hello_magic && fields.get<std::uint32_t>() >= 1)
    return {};
  return failure(errc::protocol, "the peer is not an RPC client: it said " + quote(as_text(bytes)));
}

std::vector<std::byte> encode_rpc_welcome(const rpc_limits& limits) {
  return byte_writer()
      .put_text(welcome_magic)
      .put(rpc_version)
      .put(limits.calls)
      .put(limits.bytes)
      .take();
}

result<rpc_limits> decode_rpc_welcome(byte_view bytes) {
  if (const auto header = rpc_header::decode(bytes); header.type == rpc_type::failure)
    return failure(decode_rpc_failure(header, bytes, {}));
  byte_reader fields(bytes);
  if (fields.get_text(welcome_magic.size()) != welcome_magic) {
    return failure(errc::protocol,
                   "the peer is not an RPC server: it said " + quote(as_text(bytes)));
  }
  if (const auto version = fields.get<std::uint32_t>(); fields.good() && version != rpc_version) {
    return failure(errc::unsupported, "the server speaks version " + std::to_string(version) +
                                          " of the RPC protocol, and this client only version " +
                                          std::to_string(rpc_version));
  }
  const rpc_limits limits{fields.get<std::uint32_t>(), fields.get<std::uint64_t>()};
  if (!fields.good() || limits.calls == 0 || limits.calls > most_rpc_calls || limits.bytes == 0)
    return failure(rpc_violation("set impossible limits"));
  return limits;
}

std::string encode_rpc_failure(const error& cause, std::size_t room) {
  byte_writer fields;
  if (cause == errc::application) fields.put(static_cast<std::uint32_t>(cause.application_code()));
  fields.put_text(std::string_view(text_of(cause)).substr(0, longest_rpc_error));
  return std::string(as_text(fields.take()).substr(0, room));
}

error decode_rpc_failure(const rpc_header& header, byte_view frame,
                         std::string_view method) noexcept {
  const bool known = header.code >= 1 && header.code <= static_cast<int>(errc::application);
  const errc kind = known ? static_cast<errc>(header.code) : errc::io_error;
  byte_view rest = frame.subspan(rpc_header_size);
  int code = 0;
  if (kind == errc::application && rest.size() >= sizeof(std::uint32_t)) {
    code = static_cast<int>(load<std::uint32_t>(rest.data()));
    rest = rest.subspan(sizeof(std::uint32_t));
  }
  std::string_view text = as_text(rest).substr(0, longest_rpc_error);
  if (text.empty()) text = text_of(kind);
  const auto words = [&] {
    return (method.empty() ? "the server turned this client down"
                           : quote(method) + " failed at the server") +
           ": " + printable(text);
  };
  const error told = worded(kind, words, code, text);
  return header.type == rpc_type::not_run ? without_effect(told) : told;
}

error server_is_draining() noexcept { return {errc::refused, "the server is draining"}; }

error too_large_for(const char* what, std::size_t size, std::size_t limit) noexcept {
  return worded(errc::too_large, [&] {
    return std::string("the ") + what + " has " + format_size(size) + " with its header, and " +
           past_message_limit(size, limit);
  });
}

error rpc_violation(const char* what) noexcept {
  return worded(errc::protocol,
                [what] { return std::string("the peer broke the RPC protocol: it ") + what; });
}

}  // namespace rdmio::detail
