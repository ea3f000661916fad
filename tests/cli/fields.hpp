#pragma once

#include <map>
#include <string>

namespace rdmio::test {

/// The leaves of a JSON text, by paths such as "/0/ports/0/mtu". Parsing throws on anything else.
struct json_fields {
  explicit json_fields(const std::string& text);

  std::map<std::string, double> numbers;
  std::map<std::string, std::string> texts;
};

}  // namespace rdmio::test
