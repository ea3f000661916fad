#pragma once

#include <infiniband/verbs.h>

namespace rdmio::detail {

inline bool is_soft_roce(const ibv_device_attr& device) noexcept {
  return device.vendor_id == 0xffffff;
}

inline bool is_soft_iwarp(const ibv_device_attr& device) noexcept {
  return device.vendor_id == 0x626d74;
}

}  // namespace rdmio::detail
