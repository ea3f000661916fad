#include <charconv>
#include <cstdlib>

#include "gpu/fake_cuda/state.hpp"

namespace fake_cuda {
namespace {

/// Removes and returns what comes before the first `separator`, or all.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

long number_in(std::string_view text) {
  long value = -1;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  if (parsed.ptr != text.end() || value < 0) misuse("not a number: " + std::string(text));
  return value;
}

void set_on_gpu(gpu_settings& gpu, std::string_view name, std::string_view value) {
  const std::map<std::string_view, long*> numbers{
      {"memory", &gpu.memory}, {"ordering", &gpu.ordering}, {"flush", &gpu.flush},
      {"rdma", &gpu.rdma},     {"dma_buf", &gpu.dma_buf},   {"vmm", &gpu.vmm}};
  if (name == "pci") {
    gpu.pci = value;
  } else if (numbers.contains(name)) {
    *numbers.at(name) = number_in(value);
  } else {
    misuse("no such setting: " + std::string(name));
  }
}

void set(machine& m, std::string_view name, std::string_view value) {
  const std::map<std::string_view, long*> numbers{
      {"gpus", &m.now.gpus}, {"version", &m.now.version}, {"delay", &m.now.delay}};
  if (numbers.contains(name)) {
    *numbers.at(name) = number_in(value);
  } else if (name == "seed") {
    m.random.seed(number_in(value));
  } else if (name == "fail") {
    const std::string_view function = take_until(value, ':');
    const long nth = number_in(take_until(value, ':'));
    const status code = value.empty() ? unknown_error : static_cast<status>(number_in(value));
    m.now.failures.push_back({std::string(function), nth, code});
  } else if (name.contains('.')) {
    gpu_settings& gpu = m.now.of_gpu.at(number_in(take_until(name, '.')));
    set_on_gpu(gpu, name, value);
  } else {
    for (gpu_settings& gpu : m.now.of_gpu) set_on_gpu(gpu, name, value);
  }
}

}  // namespace

void apply(machine& m, std::string_view text) {
  while (!text.empty()) {
    std::string_view value = take_until(text, ',');
    const std::string_view name = take_until(value, '=');
    set(m, name, value);
  }
  if (m.now.gpus > most_gpus) misuse("too many GPUs");
}

void restore_settings(machine& m) {
  m.now = {};
  // The driver writes them in upper case, and sysfs in lower.
  for (int gpu = 0; gpu < most_gpus; ++gpu)
    m.now.of_gpu[gpu].pci = std::string("0000:") + "3456789A"[gpu] + "B:00.0";
  if (const char* const text = std::getenv("RDMIO_FAKE_CUDA")) apply(m, text);
}

}  // namespace fake_cuda
