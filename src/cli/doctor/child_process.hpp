#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>

#include <functional>
#include <string>

namespace rdmio::cli {

/// What `work` returns in a forked child. It fails if the child crashes or takes too long.
result<std::string> run_in_child(const std::function<std::string()>& work, duration timeout);

}  // namespace rdmio::cli
