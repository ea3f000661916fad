#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "gpu/fake_cuda/program_calls.hpp"

// All that the fake driver knows. One mutex guards it.

namespace fake_cuda {

using namespace rdmio::detail::cuda;
using time_point = std::chrono::steady_clock::time_point;

// A definition that differs from the library's declaration does not compile.
#define RDMIO_CUDA_DECLARE(name, symbol, ...) extern "C" status symbol(__VA_ARGS__);
// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
RDMIO_CUDA_FUNCTIONS(RDMIO_CUDA_DECLARE)
RDMIO_CUDA_PROGRAM_FUNCTIONS(RDMIO_CUDA_DECLARE)
// NOLINTEND(readability-identifier-naming)

inline constexpr int most_gpus = 8;

/// What a program may remember of a GPU.
struct fixed_traits {
  long ordering = 0;
  long flush = 1;
  std::string pci;

  bool operator==(const fixed_traits&) const = default;
};

struct gpu_settings : fixed_traits {
  long memory = 4L << 30;
  long rdma = 1;
  long dma_buf = 1;
  long vmm = 1;
  bool crashed = false;
};

struct planned_failure {
  std::string function;
  /// Counts down to the call that fails. 0 is every call, and a negative number none.
  long nth;
  status code;
};

struct settings {
  long gpus = 2;
  long version = 13000;
  long delay = 40;
  std::array<gpu_settings, most_gpus> of_gpu;
  std::vector<planned_failure> failures;
};

struct context_state {
  int gpu;
  bool primary;
  fixed_traits traits;
};

/// Bytes to copy, or to fill if `from` is null. These pointers are to the real storage.
struct movement {
  std::byte* to;
  const std::byte* from;
  std::size_t size;
  int byte = 0;
};

struct task {
  std::vector<movement> moves;
  bool is_copy = false;
  time_point due{};
  std::uint64_t serial = 0;
};

/// Which work something waits for.
struct work_scope {
  enum class kind { whole_context, legacy, blocking, non_blocking };

  const context_state* owner = nullptr;
  kind type = kind::whole_context;
  std::uint64_t stream_id = 0;
};

struct stream_state {
  work_scope scope;
  std::deque<task> tasks;
  bool permanent = false;
  bool destroyed = false;
  std::optional<capture_mode> capture;
  bool capture_spoilt = false;
};

struct event_state {
  work_scope scope;
  std::uint64_t last_serial = 0;
};

/// A GPU's memory, which is charged to it for as long as this lasts.
struct physical_memory {
  physical_memory(int on, std::size_t bytes);
  physical_memory(const physical_memory&) = delete;
  ~physical_memory();

  int gpu;
  std::size_t size;
  /// Of cuMemCreate.
  int fd = -1;
  bool exportable = false;
  bool rdma_capable = false;
  bool imported = false;
};

struct mapping {
  std::size_t size;
  std::shared_ptr<physical_memory> memory;
  std::array<protection, most_gpus> rights{};
};

/// An allocation or a reservation. Its addresses cannot be touched; its bytes are in `storage`.
struct address_range {
  enum class kind { plain, managed, pool, reserved };

  kind type;
  std::size_t size;
  const context_state* owner;
  std::shared_ptr<std::byte> storage;
  std::map<address, mapping> mappings;
};

struct machine {
  std::mutex mutex;
  std::condition_variable work_added;
  std::condition_variable work_done;
  settings now;
  std::minstd_rand random{1};

  std::deque<context_state> contexts;
  std::map<std::uint64_t, stream_state> streams;
  std::map<std::uint64_t, event_state> events;
  std::map<address, address_range> ranges;
  std::map<allocation, std::shared_ptr<physical_memory>> handles;
  std::map<address, std::size_t> locked;
  std::array<std::size_t, most_gpus> used{};
  /// For handles and tasks. The smallest numbers are the default streams.
  std::uint64_t last_serial = 16;

  bool has_worker = false;
  bool executing = false;
  bool copies_held = false;
  std::map<std::string, long, std::less<>> calls;
  std::map<int, const char*> blocking_calls;
};

/// It is never destroyed, since its thread outlives `main`.
machine& the_machine();
[[noreturn]] void misuse(std::string_view what);

/// Holds the mutex.
struct session {
  session();
  ~session();

  machine& m = the_machine();
  std::unique_lock<std::mutex> lock;
};

/// What a driver function has in common with others.
enum trait : unsigned {
  needs_context = 1,
  may_block = 2,
  /// Forbidden while another thread captures a graph, unless this one's mode is relaxed.
  unsafe_in_capture = 4,
  /// It takes effect even if it fails.
  always_acts = 8,
  heavy = needs_context | may_block | unsafe_in_capture,
};

struct driver_call : session {
  /// Counts the call, and says whether it is to fail.
  status admit(const char* symbol, unsigned traits, long since_version);
  void note_blocking() const;

  const char* name = "";
  /// The thread's current one.
  const context_state* current = nullptr;
};

bool is_initialised();
void initialise();

template <class Body>
status enter(const char* symbol, unsigned traits, Body body, long since_version = 0) {
  if (!is_initialised()) return status::not_initialized;
  driver_call call;
  const status refusal = call.admit(symbol, traits, since_version);
  if (refusal == status::success) return body(call);
  if ((traits & always_acts) != 0) body(call);
  return refusal;
}

// settings.cpp
void apply(machine& m, std::string_view text);
void restore_settings(machine& m);

// contexts.cpp
const context_state& primary_context(machine& m, int gpu);
const context_state* current_context();
bool thread_is_relaxed();
inline context handle_of(const context_state* state) {
  return reinterpret_cast<context>(const_cast<context_state*>(state));
}

// work.cpp
stream_state& new_stream(machine& m, const context_state& owner, work_scope::kind type);
/// The default streams are those of `owner`.
stream_state& stream_of(machine& m, stream handle, const context_state& owner);
void enqueue(machine& m, stream_state& on, task work);
time_point random_start(machine& m);
bool is_busy(const machine& m, const work_scope& scope, std::uint64_t last_serial);
void wait_for(session& s, work_scope scope);
/// Before memory goes: it waits for kernels that use it, and aborts if a copy does.
void wait_until_unused(session& s, const std::byte* storage, std::size_t size);

// memory.cpp
/// The entry of a map by address that holds `at`, or null.
template <class Map, class Size>
typename Map::value_type* entry_at(Map& entries, address at, Size size_of) {
  const auto after = entries.upper_bound(at);
  if (after == entries.begin()) return nullptr;
  auto& before = *std::prev(after);
  return at - before.first < size_of(before.second) ? &before : nullptr;
}
inline auto* range_holding(machine& m, address at) {
  return entry_at(m.ranges, at, [](const address_range& each) { return each.size; });
}
inline auto* mapping_holding(address_range& range, address at) {
  return entry_at(range.mappings, at, [](const mapping& each) { return each.size; });
}
inline auto* locked_holding(machine& m, address at) {
  return entry_at(m.locked, at, [](std::size_t size) { return size; });
}
bool has_room(const machine& m, int gpu, std::size_t size);
address add_range(machine& m, address_range::kind type, std::size_t size,
                  const context_state* owner);
void remove_range(machine& m, address start);
status allocate(machine& m, address* out, std::size_t size, address_range::kind type,
                const context_state& owner);
status free_allocation(session& s, address start);
/// The real bytes at either kind of address. It aborts unless `gpu` has these rights to them all.
std::byte* storage_for(machine& m, address start, std::size_t size,
                       protection rights = protection::none, int gpu = 0);

}  // namespace fake_cuda
