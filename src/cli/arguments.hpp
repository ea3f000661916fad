#pragma once

#include <rdmio/error.hpp>

#include <functional>

namespace rdmio::cli {

using action = std::function<result<void>()>;

/// What the command line asks for. Bad usage is `errc::invalid_argument`.
result<action> parse_arguments(int count, const char* const* words);

}  // namespace rdmio::cli
