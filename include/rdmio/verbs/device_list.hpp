#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/owner.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace rdmio::verbs {

/// The host's RDMA devices at one moment. Thread-safe.
class device_list : public owner<ibv_device*> {
 public:
  device_list() = default;

  /// A host with no device, or with no RDMA support in its kernel, gives an empty list.
  [[nodiscard]] static result<device_list> query();

  /// Valid while the list lives. Like the members below, this works on an empty owner too.
  std::span<ibv_device* const> entries() const noexcept;
  std::vector<std::string> names() const;
  std::size_t size() const noexcept { return entries().size(); }
  bool empty() const noexcept { return entries().empty(); }

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
