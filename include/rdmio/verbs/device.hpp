#pragma once

#include <infiniband/verbs.h>
#include <rdmio/error.hpp>
#include <rdmio/verbs/async_event.hpp>
#include <rdmio/verbs/owner.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::verbs {

class cm_id;
class device_list;

/// One used entry of a port's GID table.
struct gid_entry {
  ibv_gid gid{};
  std::uint32_t index = 0;
  ibv_gid_type type = IBV_GID_TYPE_IB;
  std::uint32_t netdev_index = 0;  ///< 0 if the entry has no network interface.
  std::string netdev;              ///< Empty if it has none in this network namespace.
};

/// An open device. Thread-safe.
class device : public owner<ibv_context> {
 public:
  device() = default;

  /// Opens a context of its own, which queue pairs on a `cm_id` cannot use: see `borrow`.
  [[nodiscard]] static result<device> open(const device_list& list, std::string_view name);
  [[nodiscard]] static result<device> open(std::string_view name);

  /// The context that `id` is bound to, which librdmacm shares across the process: `native()` is
  /// the same for all ids on one device. It stays valid after the id is destroyed. This takes a
  /// descriptor and a port, so borrow once for each device rather than for each connection.
  [[nodiscard]] static result<device> borrow(const cm_id& id);

  std::string_view name() const noexcept { return native()->device->name; }
  bool is_iwarp() const noexcept { return native()->device->transport_type == IBV_TRANSPORT_IWARP; }

  /// The maxima in here are upper bounds, which a device may not reach in combination.
  [[nodiscard]] result<ibv_device_attr> query() const;
  /// Ports count from 1.
  [[nodiscard]] result<ibv_port_attr> query_port(std::uint8_t port) const;
  /// The used entries, by rising index. The table has holes, and changes with the addresses.
  [[nodiscard]] result<std::vector<gid_entry>> query_gids(std::uint8_t port) const;
  /// An entry of the partition table, which has `pkey_tbl_len` of them. In host order.
  [[nodiscard]] result<std::uint16_t> query_pkey(std::uint8_t port, std::uint16_t index) const;

  /// Readable when an asynchronous event is pending. Non-blocking and close-on-exec.
  int fd() const noexcept { return native()->async_fd; }
  /// The next event, or nothing if none is pending. Each event reaches one reader of the context.
  [[nodiscard]] result<std::optional<async_event>> next_event() const;

 private:
  using owner::owner;
};

}  // namespace rdmio::verbs
