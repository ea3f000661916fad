#pragma once

#include <rdmio/loop_handle.hpp>
#include <rdmio/verbs/cm_id.hpp>
#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "memory/gpu/pci_distance.hpp"
#include "memory/pages.hpp"
#include "memory/registrar.hpp"
#include "transport/rdma/card_traits.hpp"
#include "transport/rdma/card_trial.hpp"

namespace rdmio::detail {

class card_observer {
 public:
  virtual void on_async_event(const verbs::async_event& event) noexcept = 0;

 protected:
  ~card_observer() = default;
};

/// What the process has once for each RDMA device. It is shared by the loops that use the device,
/// and is thread-safe.
class card {
 public:
  /// Points to an observer while it lives. Only its loop's thread looks inside.
  using observer_ref = std::shared_ptr<card_observer*>;

  /// The device that `id` is bound to.
  static result<std::shared_ptr<card>> of(const verbs::cm_id& id);
  /// The device through a context of our own, for queue pairs that do without the connection
  /// manager. That is another card than an id gives, with another protection domain.
  static result<std::shared_ptr<card>> of(const std::string& device_name);

  const verbs::device& device() const noexcept { return device_; }
  const verbs::protection_domain& domain() const noexcept { return registrar_->domain(); }
  const ibv_device_attr& limits() const noexcept { return limits_; }
  const card_traits& traits() const noexcept { return traits_; }

  registrar& registrations() const noexcept { return *registrar_; }
  bool has_windows() const noexcept { return findings_.has_windows(); }
  bool windows_are_bounded() const noexcept { return findings_.windows == window_support::bounded; }
  std::uint32_t inline_size_of(const verbs::queue_pair& pair) const noexcept {
    return std::min(findings_.inline_size, pair.capacity().max_inline_data);
  }
  bool has_atomics() const noexcept {
    return limits_.atomic_cap != IBV_ATOMIC_NONE && traits_.has_atomics;
  }
  /// Whether those are atomic with the processor's.
  bool has_global_atomics() const noexcept { return limits_.atomic_cap == IBV_ATOMIC_GLOB; }
  int numa_node() const noexcept { return numa_node_; }
  pci_distance distance_to(const gpu& device) noexcept;

  /// The byte that peers read to see that the card is there, and one that nobody reads, for our
  /// own probes and peers' flushes. Beyond these two, a peer reaches only what is exposed.
  verbs::remote_address probe_target() const noexcept { return probe_target_.remote(); }
  ibv_sge probe_sink() const noexcept { return probe_sink_.slice(0, 1); }
  verbs::remote_address flush_target() const noexcept { return probe_sink_.remote(); }

  /// In turn, so that the interrupts of several loops go to several processors.
  std::uint32_t take_interrupt_vector() noexcept { return next_vector_++; }

  void subscribe(loop_handle loop, observer_ref observer);
  void unsubscribe(const observer_ref& observer) noexcept;
  /// An event reaches only the thread that fetches it, so this passes each on to every subscriber's
  /// loop. False once the device is gone.
  bool spread_async_events() noexcept;

 private:
  struct subscriber {
    loop_handle loop;
    observer_ref observer;
  };

  template <class Key, class Open>
  static result<std::shared_ptr<card>> find_or_open(const Key& key, Open open_device);
  result<void> open(result<verbs::device> opened);
  void tell_all(const verbs::async_event& event) noexcept;

  verbs::device device_;
  ibv_device_attr limits_{};
  card_traits traits_;
  card_findings findings_;
  int numa_node_ = no_node;
  // Shared so that a region on another thread can tell it that it goes.
  std::shared_ptr<registrar> registrar_;
  pages probe_page_;
  verbs::memory_region probe_target_;
  verbs::memory_region probe_sink_;

  std::atomic<std::uint32_t> next_vector_ = 0;
  std::atomic<bool> gone_ = false;
  std::mutex mutex_;
  std::vector<subscriber> subscribers_;
  std::map<const gpu*, pci_distance> distances_;
};

}  // namespace rdmio::detail
