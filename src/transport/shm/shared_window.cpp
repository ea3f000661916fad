#include "transport/shm/shared_window.hpp"

#include <sys/mman.h>

#include "base/failure.hpp"
#include "transport/shm/shm_mapping.hpp"

namespace rdmio::detail {

std::unique_ptr<shared_window> shared_window::create(std::uint64_t id, std::size_t size,
                                                     pages& into) noexcept {
  auto made = create_window_file(round_up(size, page_size()));
  if (!made) return nullptr;
  mapped_window::trailer_of(made->shared.bytes()).id = id;
  std::unique_ptr<shared_window> window;
  if (had_memory([&] {
        window = std::make_unique<shared_window>(std::move(made->file), made->shared.bytes(),
                                                 std::move(made->copy_on_write));
      }))
    into = std::move(made->shared);
  return window;
}

shared_window::~shared_window() {
  mapped_window::trailer_of(shared_).cut = 1;
  if (replacement_.bytes().empty()) return;
  // `mlockall` has had its pages copied long ago.
  ::munlock(replacement_.bytes().data(), shared_.size());
  discard_pages(replacement_.bytes());
  std::move(replacement_).move_over(shared_);
  const std::size_t page = page_size();
  for (std::size_t offset = 0; offset < shared_.size(); offset += page) {
    // A store that changes nothing. The compiler must not make a load of it.
    unsigned char nothing = 0;
    asm volatile("" : "+r"(nothing));
    std::atomic_ref(reinterpret_cast<unsigned char&>(shared_[offset])).fetch_add(nothing);
  }
}

}  // namespace rdmio::detail
