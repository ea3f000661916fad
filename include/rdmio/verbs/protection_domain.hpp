#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>

namespace rdmio::verbs {

class device;

/// A region's keys work through every queue pair of its domain. Keeps its device alive.
/// Thread-safe.
class protection_domain : public owner<ibv_pd> {
 public:
  protection_domain() = default;

  [[nodiscard]] static result<protection_domain> create(const device& parent);

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
