#include "cli/service.hpp"

#include <array>
#include <utility>

#include "base/text.hpp"
#include "cli/commands.hpp"

namespace rdmio::cli {
namespace {

/// In the order of `service_kind`.
constexpr std::array<std::string_view, 10> prefixes{
    "rdmio-bench/1 echo ",           "rdmio-bench/1 sink ",   "rdmio-bench/1 rpc ",
    "rdmio-bench/1 buffer-sink ",    "rdmio-bench/1 window ", "rdmio-bench/1 replies ",
    "rdmio-bench/1 buffer-replies ", "rdmio-bench/1 verify ", "rdmio-bench/1 buffer-verify ",
    "rdmio-bench/1 shared-window "};

}  // namespace

std::string greeting_for(const service_request& request) {
  return std::string(prefixes.at(std::to_underlying(request.kind))) + std::to_string(request.size) +
         std::string(request.on_gpu ? gpu_suffix : "");
}

std::optional<service_request> parse_greeting(std::string_view greeting) {
  const bool on_gpu = greeting.ends_with(gpu_suffix);
  if (on_gpu) greeting.remove_suffix(gpu_suffix.size());
  for (std::size_t index = 0; index < prefixes.size(); ++index) {
    if (!greeting.starts_with(prefixes[index])) continue;
    const auto size = detail::parse_count(greeting.substr(prefixes[index].size()));
    if (size && *size <= largest_message) {
      return service_request{
          .kind = static_cast<service_kind>(index), .size = *size, .on_gpu = on_gpu};
    }
  }
  return std::nullopt;
}

}  // namespace rdmio::cli
