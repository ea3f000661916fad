// rdmio._native: the engine as it is. The package around it has the conversions, the lifetimes of
// Python's objects and asyncio. An engine's own threads never take the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <rdmio/engine.hpp>

#include <cstring>
#include <mutex>

namespace rdmio::python {
namespace {

namespace nb = nanobind;

using seconds = std::chrono::duration<double>;
/// An address, a size, and whether it is writable.
using extent = std::tuple<std::uintptr_t, std::size_t, bool>;
/// A stream's handle. -1 is no work, as in DLPack, and nothing is all of the GPU's.
using stream_number = std::optional<std::intptr_t>;

/// The name and the exception of each `errc`. Its reference is never given up.
nb::handle error_kinds;

/// Lets other threads run Python meanwhile.
class without_gil {
 public:
  without_gil() = default;
  without_gil(const without_gil&) = delete;
  ~without_gil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // The interpreter is exiting, and unwinds its daemon threads. From here that would abort the
      // process, so the thread hangs, as Python 3.14 makes it.
      while (true) ::pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using blocking = nb::call_guard<without_gil>;

/// For a call that enters the GPU's driver, which may keep it waiting for another thread.
template <class Work>
auto without_gil_on_gpu(const engine_pool& pool, Work work) {
  if (!pool.gpu()) return work();
  const without_gil meanwhile;
  return work();
}

gpu_stream stream_of(stream_number number) {
  if (!number) return {};
  return *number == -1 ? gpu_stream::none() : gpu_stream(reinterpret_cast<void*>(*number));
}

std::span<const std::byte> bytes_of(const nb::bytes& given) {
  return {static_cast<const std::byte*>(given.data()), given.size()};
}

std::span<const std::byte> bytes_at(std::uintptr_t address, std::size_t size) {
  return {reinterpret_cast<const std::byte*>(address), size};
}

nb::bytes to_bytes(std::span<const std::byte> bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

block_list unpack_blocks(const nb::bytes& packed) {
  block_list list;
  list.numbers.resize(packed.size() / sizeof(std::int64_t));
  std::ranges::copy(bytes_of(packed).first(list.numbers.size() * sizeof(std::int64_t)),
                    reinterpret_cast<std::byte*>(list.numbers.data()));
  return list;
}

/// It runs no Python code, in which an exiting interpreter could end a daemon thread under us.
void raise_error(const error& failure) {
  const std::string text = failure.message();
  const nb::object entry =
      error_kinds[std::min(std::size_t(failure.kind()), nb::len(error_kinds)) - 1];
  const nb::object type = entry[1];
  const nb::object made =
      type(nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")));
  made.attr("kind") = entry[0];
  PyErr_SetObject(type.ptr(), made.ptr());
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::bad_expected_access<error>& failed) {
    raise_error(failed.error());
  } catch (const std::invalid_argument& failed) {
    raise_error({errc::invalid_argument, failed.what()});
  } catch (const std::system_error& failed) {
    raise_error({errc::no_resources, failed.what()});
  }
}

/// Log records on their way to the thread that hands them to `logging`, which the tag 0 wakes.
class log_buffer {
 public:
  using record = std::pair<bool, std::string>;

  explicit log_buffer(engine_queue wake) : wake_(std::move(wake)) {}

  void add(const log_record& added) {
    constexpr std::size_t most_records = 4096;
    const std::scoped_lock lock(mutex_);
    if (records_.empty()) wake_.push(0);
    if (records_.size() < most_records) {
      records_.emplace_back(added.level == log_level::warning, added.text);
    } else if (records_.size() == most_records) {
      records_.emplace_back(true, "further log records have been dropped");
    }
  }

  std::vector<record> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(records_, {});
  }

 private:
  const engine_queue wake_;
  std::mutex mutex_;
  std::vector<record> records_;
};

/// What the engines of one process report to.
struct reports {
  engine_queue queue;
  // Shared with their threads.
  std::shared_ptr<log_buffer> log = std::make_shared<log_buffer>(queue);
};

/// Asks the package whether a pool's tensors are still in place. It runs on a worker thread, which
/// has ended once its engine is closed, and so before the interpreter goes.
result<void> check_tensors(std::uint64_t key) {
  const nb::gil_scoped_acquire held;
  try {
    nb::module_::import_("rdmio._service").attr("check_regions")(key);
    return {};
  } catch (const nb::python_error& thrown) {
    return std::unexpected(error(errc::invalid_argument, nb::str(thrown.value()).c_str())
                               .with_context("at the lease's owner"));
  }
}

/// Queues `key` once nothing uses the memory that the package holds under it.
std::shared_ptr<void> owner_of(std::uint64_t key, const reports& to) {
  // It only has to be other than null.
  return {&error_kinds, [queue = to.queue, key](void* /*unused*/) { queue.push(key); }};
}

engine_operation<engine_pool> register_pool(const engine& own, const std::vector<extent>& extents,
                                            std::size_t block_bytes, const reports& to,
                                            std::uint64_t key, bool can_move) {
  pool_options options;
  options.owner = owner_of(key, to);
  if (can_move) options.check = [key] { return check_tensors(key); };
  std::vector<pool_region> regions;
  for (const auto& [address, size, writable] : extents)
    regions.emplace_back(bytes_at(address, size)).writable = writable;
  return own.register_pool(regions, block_bytes, std::move(options));
}

std::uintptr_t address_of(nb::handle contiguous_view) {
  Py_buffer view;
  if (PyObject_GetBuffer(contiguous_view.ptr(), &view, PyBUF_FULL_RO) != 0)
    throw nb::python_error();
  const auto address = reinterpret_cast<std::uintptr_t>(view.buf);
  PyBuffer_Release(&view);
  return address;
}

/// Keeps an array that was exported through DLPack.
struct dlpack_array {
  explicit dlpack_array(nb::handle exporter) {
    nb::ndarray<> changeable;
    writable = nb::try_cast(exporter, changeable, false);
    if (writable) {
      array = nb::ndarray<nb::ro>(changeable);
    } else if (!nb::try_cast(exporter, array, false)) {
      throw std::invalid_argument("its DLPack export has failed");
    }
  }

  bool is_contiguous() const {
    std::int64_t expected = 1;
    for (std::size_t i = array.ndim(); i-- > 0; expected *= std::int64_t(array.shape(i))) {
      if (array.shape(i) > 1 && array.stride(i) != expected) return false;
    }
    return true;
  }

  extent where() const {
    const std::size_t bits = array.size() * array.dtype().bits * array.dtype().lanes;
    return {reinterpret_cast<std::uintptr_t>(array.data()), bits / 8, writable};
  }

  nb::ndarray<nb::ro> array;
  bool writable;
};

template <class T, class Convert = std::identity>
void bind_operation(nb::module_& module, const char* name, Convert convert = {}) {
  nb::class_<engine_operation<T>, engine_operation<>>(module, name)
      .def("result", [convert](const engine_operation<T>& self) -> nb::object {
        return nb::cast(convert(self.wait().value()));
      });
}

void bind_operations(nb::module_& module) {
  using any = engine_operation<>;
  nb::class_<any>(module, "Operation")
      .def("done", &any::done)
      .def("cancel", &any::cancel)
      .def("abandon", &any::abandon)
      .def("result", [](const any& self) { self.wait().value(); })
      .def(
          "time_out", [](const any& self) { static_cast<void>(self.wait(seconds(0))); }, blocking())
      .def(
          "done_within",
          [](const any& self, double limit) { return self.done_within(seconds(limit)); },
          blocking());
  bind_operation<engine_pool>(module, "PoolOperation");
  bind_operation<engine_peer>(module, "PeerOperation");
  bind_operation<engine_message>(module, "MessageOperation",
                                 [](const engine_message& got) { return to_bytes(got.bytes()); });
  bind_operation<lease_end>(module, "EndOperation", [](lease_end why) {
    return why == lease_end::revoked ? "revoked" : "expired";
  });

  nb::class_<engine_queue>(module, "Queue")
      .def(nb::init<>())
      .def("fileno", &engine_queue::fd)
      .def("watch", &engine_queue::watch)
      .def("push", &engine_queue::push)
      .def("pop", &engine_queue::pop);
}

engine_lease grant_lease(const engine_pool& self, const nb::bytes& blocks, bool writes, double ttl,
                         stream_number after) {
  block_list listed = unpack_blocks(blocks);
  const rights allowed = writes ? rights::write : rights::read;
  return without_gil_on_gpu(self, [&] {
    return self.lease(std::move(listed), allowed, seconds(ttl), stream_of(after)).value();
  });
}

void bind_pools(nb::module_& module) {
  module.attr("MAX_LISTED_BLOCKS") = max_listed_blocks;
  module.attr("MAX_POOL_REGIONS") = max_pool_regions;
  module.def("address_of", address_of);
  module.def("gpu_of", [](std::uintptr_t address) {
    return locate(bytes_at(address, 0).data()).value().gpu;
  });
  nb::class_<dlpack_array>(module, "DLPackArray")
      .def(nb::init<nb::handle>())
      .def("is_contiguous", &dlpack_array::is_contiguous)
      .def("extent", &dlpack_array::where);

  nb::class_<engine_lease>(module, "Lease")
      .def("token", [](const engine_lease& self) { return to_bytes(self.token()); })
      .def("renew", [](const engine_lease& self, double ttl) { self.renew(seconds(ttl)).value(); })
      .def("revoke", &engine_lease::revoke)
      .def("ended", &engine_lease::ended)
      .def("finished", &engine_lease::finished);

  nb::class_<engine_pool>(module, "Pool")
      .def("regions", &engine_pool::regions)
      .def("blocks", &engine_pool::blocks)
      .def("block_bytes", &engine_pool::block_bytes)
      .def("gpu", &engine_pool::gpu)
      .def("close", &engine_pool::close)
      .def("lease", grant_lease);
}

template <auto Start>
engine_operation<> start_transfer(const engine_peer& self, const engine_pool& pool,
                                  const nb::bytes& blocks, const nb::bytes& token,
                                  stream_number after) {
  block_list listed = unpack_blocks(blocks);
  const auto presented = bytes_of(token);
  return without_gil_on_gpu(
      pool, [&] { return (self.*Start)(pool, std::move(listed), presented, stream_of(after)); });
}

engine_operation<> send_borrowed(const engine_peer& self, std::uintptr_t address, std::size_t size,
                                 stream_number after, const reports& to, std::uint64_t key) {
  return self.send(bytes_at(address, size), stream_of(after), owner_of(key, to));
}

void bind_peers(nb::module_& module) {
  nb::class_<engine_peer>(module, "Peer")
      .def("read", start_transfer<&engine_peer::read>)
      .def("write", start_transfer<&engine_peer::write>)
      .def("send", [](const engine_peer& self, std::uintptr_t address,
                      std::size_t size) { return self.send(bytes_at(address, size)); })
      .def("send_borrowed", send_borrowed, blocking())
      .def("receive", &engine_peer::receive)
      .def("close", &engine_peer::close)
      .def("address", &engine_peer::address)
      .def("identity", &engine_peer::identity)
      .def("transport",
           [](const engine_peer& self) { return std::string(self.transport().name()); })
      .def("max_message_size", &engine_peer::max_message_size);

  nb::class_<engine_listener>(module, "Listener")
      .def("address", &engine_listener::address)
      .def("accept", &engine_listener::accept)
      .def("close", &engine_listener::close, blocking());
}

void bind_engine(nb::module_& module) {
  nb::class_<reports>(module, "Reports")
      .def(nb::init<>())
      .def_ro("queue", &reports::queue)
      .def("take_log", [](const reports& self) { return self.log->take(); });

  nb::class_<engine>(module, "Engine")
      .def("__init__",
           [](engine* self, unsigned threads, const reports& to) {
             engine_options options{.threads = threads};
             options.loop.log = [log = to.log](const log_record& record) { log->add(record); };
             new (self) engine(options);
           })
      .def(
          "listen",
          [](const engine& self, const std::string& url) { return self.listen(url).value(); },
          blocking())
      .def(
          "connect", [](const engine& self, const std::string& url) { return self.connect(url); },
          blocking())
      .def("register", register_pool, blocking())
      .def(
          "counters", [](const engine& self) { return self.counters().value(); }, blocking())
      .def("close", &engine::close, blocking());
}

}  // namespace
}  // namespace rdmio::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's
NB_MODULE(_native, module) {
  using namespace rdmio::python;
  // Daemon threads and forked children keep objects until the process ends.
  nb::set_leak_warnings(false);
  error_kinds = nb::object(nb::module_::import_("rdmio._errors").attr("KINDS")).release();
  nb::register_exception_translator(translate_exception);
  module.attr("VERSION") = RDMIO_VERSION;
  bind_operations(module);
  bind_pools(module);
  bind_peers(module);
  bind_engine(module);
}
