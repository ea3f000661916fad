#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/device_list.hpp>
#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include "base/failure.hpp"
#include "cli/client.hpp"
#include "cli/doctor/gpu_report.hpp"
#include "cli/gpu/gpu_block.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// One page of a GPU's.
constexpr std::size_t trial_size = std::size_t{2} << 20;

template <class T>
std::string why_not(const result<T>& tried) {
  return tried ? std::string() : tried.error().message();
}

result<void> try_copies(gpu& device, std::span<std::byte> there) {
  std::vector<std::byte> sent(4096);
  std::vector<std::byte> back(sent.size());
  fill_varied(sent, 1);
  const auto stream = device.open_stream();
  if (!stream) return failure(stream.error());
  auto step = copy_and_wait(**stream, {there.data(), sent.data(), sent.size()});
  if (step) step = copy_and_wait(**stream, {back.data(), there.data(), sent.size()});
  if (!step || sent == back) return step;
  return failure(errc::io_error, "bytes that were copied to it came back changed");
}

std::string why_no_sharing(gpu& device) {
  const auto ring = device.allocate_shared(trial_size);
  return ring ? why_not(device.map_shared((*ring)->file, trial_size)) : why_not(ring);
}

/// In the order of `registration::make_on_gpu`, but with a reason for each way.
void try_ways(const verbs::protection_domain& domain, std::span<std::byte> bytes,
              const result<exported_range>& exported, card_reach& reach) {
  constexpr unsigned access =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  reach.no_dmabuf = !exported ? why_not(exported)
                              : why_not(verbs::memory_region::create_from_dmabuf(
                                    domain, exported->file.get(), exported->offset, bytes.size(),
                                    reinterpret_cast<std::uintptr_t>(bytes.data()), access));
  if (reach.no_dmabuf.empty()) return;
  // The library's words for this failure are about the host's memory.
  if (const auto made = verbs::memory_region::create(domain, bytes, access); !made)
    reach.no_peer_memory = std::generic_category().message(made.error().system_errno());
}

void try_cards(gpu& device, std::span<std::byte> bytes, gpu_report& report) {
  const auto list = verbs::device_list::query();
  if (!list || list->empty()) return;
  report.no_cards = why_not(device.prepare_for_card(bytes));
  const auto exported = device.export_dmabuf(bytes);
  report.no_export = why_not(exported);
  for (const std::string& name : list->names()) {
    const auto card = verbs::device::open(*list, name);
    const auto domain = card ? verbs::protection_domain::create(*card) : failure(card.error());
    // The card's own findings say why.
    if (!domain) continue;
    card_reach reach{name, distance_between(card->native()->device->ibdev_path, device.facts()),
                     report.no_cards, report.no_cards};
    if (report.no_cards.empty()) try_ways(*domain, bytes, exported, reach);
    report.cards.push_back(std::move(reach));
  }
}

result<void> try_all(gpu_report& report) {
  if (auto counted = assign(report.count, gpu::count()); !counted) return counted;
  const auto device = gpu::open(report.facts.number);
  if (!device) return failure(device.error());
  report.facts = (*device)->facts();
  const auto pages = (*device)->allocate(trial_size);
  if (!pages) return failure(pages.error());
  if (auto copied = try_copies(**device, (*pages)->bytes); !copied) return copied;
  report.no_sharing = why_no_sharing(**device);
  try_cards(**device, (*pages)->bytes, report);
  return {};
}

}  // namespace

gpu_report try_gpu(int number) {
  gpu_report report;
  report.facts.number = number;
  if (const auto tried = try_all(report); !tried) {
    report.problem = tried.error().message();
    report.problem_code = tried.error().kind();
  }
  return report;
}

}  // namespace rdmio::cli
