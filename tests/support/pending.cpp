#include "support/pending.hpp"

#include <stdexcept>

namespace rdmio::test {

void run_until_set(loop& owner, oneshot<>& signal) {
  if (!owner.run(signal.wait().timeout(patience))) {
    throw std::runtime_error("an operation did not complete");
  }
}

}  // namespace rdmio::test
