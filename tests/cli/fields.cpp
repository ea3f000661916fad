#include "cli/fields.hpp"

#include <nlohmann/json.hpp>

namespace rdmio::test {

json_fields::json_fields(const std::string& text) {
  const auto leaves = nlohmann::json::parse(text).flatten();
  for (const auto& [path, value] : leaves.items()) {
    if (value.is_number()) numbers[path] = value.get<double>();
    if (value.is_string()) texts[path] = value.get<std::string>();
  }
}

}  // namespace rdmio::test
