#include "engine/engine_frame.hpp"

#include <rdmio/log.hpp>

namespace rdmio::detail {

result<void> verdict_of(const engine_frame& said) {
  constexpr std::size_t longest_text = 1024;
  const std::uint32_t code = said.header.code;
  if (code == 0) return {};
  const bool is_known = code < static_cast<std::uint32_t>(errc::application);
  const std::string_view text(reinterpret_cast<const char*>(said.body.data()),
                              std::min(said.body.size(), longest_text));
  return std::unexpected(
      error(is_known ? static_cast<errc>(code) : errc::protocol, printable(text)));
}

}  // namespace rdmio::detail
