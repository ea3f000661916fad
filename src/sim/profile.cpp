#include <rdmio/sim.hpp>

namespace rdmio::sim {

profile profile::connectx() { return {}; }

profile profile::connectx_vf() { return {.window_defect = window_defect::bind_fails}; }

profile profile::broadcom() {
  return {.max_completions = (1U << 20) - 1,
          .max_sge = 6,
          .max_inline = 96,
          .max_reads = 126,
          .empty_requests = false,
          .after_error = late_post::refused,
          .window_defect = window_defect::absent};
}

profile profile::e810_roce() {
  return {.max_queue_depth = 4063,
          .attainable_send_depth = 4063,
          .max_completions = (1U << 20) - 1,
          .max_sge = 6,
          .max_inline = 101,
          .max_reads = 8,
          .atomics = false,
          .memory_windows = false,
          .shared_receive_queues = false,
          .after_error = late_post::lost};
}

profile profile::e810_iwarp() {
  profile card = e810_roce();
  card.link = link_type::iwarp;
  card.immediates = card.reports_last_receive = false;
  return card;
}

profile profile::mana() {
  return {.max_queue_depth = 4096,
          .attainable_send_depth = 4096,
          .max_completions = (1U << 20) - 1,
          .max_sge = 4,
          .atomics = false,
          .memory_windows = false,
          .shared_receive_queues = false,
          .dma_buf = false,
          .ignores_inline = true};
}

profile profile::iwarp() {
  return {.link = link_type::iwarp,
          .max_queue_depth = 4096,
          .attainable_send_depth = 4095,
          .max_completions = (1U << 20) - 1,
          .max_sge = 4,
          .max_inline = 48,
          .max_reads = 8,
          .immediates = false,
          .atomics = false,
          .memory_windows = false,
          .shared_receive_queues = false,
          .dma_buf = false,
          .empty_requests = false,
          .after_error = late_post::refused,
          .reports_last_receive = false,
          .irregular_post_errors = true,
          .holds_unsignalled_buffers = true};
}

profile profile::minimal() {
  return {.link = link_type::infiniband,
          .mtu = 256,
          .max_message_size = 4096,
          .max_queue_depth = 96,
          .attainable_send_depth = 64,
          .max_completions = 256,
          .max_sge = 1,
          .max_inline = 0,
          .max_reads = 1,
          .atomics = false,
          .memory_windows = false,
          .dma_buf = false,
          .empty_requests = false,
          .after_error = late_post::lost,
          .purges_on_destroy = false};
}

std::vector<device> two_devices(const profile& both) {
  return {{"sim0", "192.0.2.1", both}, {"sim1", "192.0.2.2", both}};
}

}  // namespace rdmio::sim
