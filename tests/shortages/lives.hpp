#pragma once

#include <rdmio/loop.hpp>

#include <string>

// Each is the whole life of a listener and of a client on one loop. It ends at the first failure,
// once every operation that it has started has completed. Wrong bytes, and an operation that has
// not completed exactly once, are `errc::protocol`.

namespace rdmio::test {

using life = task<result<>> (*)(loop&, const std::string& url, const std::string& query);

task<result<>> life_with_messages(loop& home, const std::string& url, const std::string& query);
task<result<>> life_with_windows(loop& home, const std::string& url, const std::string& query);
task<result<>> life_with_calls(loop& home, const std::string& url, const std::string& query);

}  // namespace rdmio::test
