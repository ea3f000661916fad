#pragma once

#include <rdmio/detail/payload.hpp>
#include <rdmio/message.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace rdmio {

class buffer;
class memory;
class shared_buffer;

namespace detail {

class buffer_pool;
class region;
struct memory_access;

/// Bytes, and the region that they can be registered through. That is null for ordinary memory.
/// The processor cannot reach what is `on_device`: a GPU's memory, or a dma-buf.
struct memory_part {
  std::byte* data = nullptr;
  std::size_t size = 0;
  region* home = nullptr;
  bool writable = false;
  bool on_device = false;
  /// What keeps the bytes and the region in existence. Null for ordinary memory.
  shared_block* holder = nullptr;

  memory_part slice(std::size_t offset, std::size_t length) const noexcept {
    return {data + offset, length, home, writable, on_device, holder};
  }
};

/// Nothing smaller is ever moved without a copy.
inline constexpr std::size_t least_zero_copy = 4096;

region* region_of(const shared_block& held) noexcept;

template <class T>
concept memory_owner = std::same_as<T, buffer> || std::same_as<T, shared_buffer> ||
                       std::same_as<T, memory> || std::same_as<T, message>;

/// Not something that only points to bytes: a list of those would pass for its addresses.
template <class T>
concept plain_value = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
                      !std::ranges::borrowed_range<T> && !std::same_as<T, memory_view>;

template <class T>
concept plain_range =
    std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
    std::ranges::borrowed_range<T> && !char_array<T> && plain_value<std::ranges::range_value_t<T>>;

}  // namespace detail

/// A slice of a `buffer`, a `memory`, a `message` or ordinary memory. A transfer may fill it if
/// what it came from is writable.
///
/// It owns nothing. But an operation, a window or a reply that is handed one keeps that buffer,
/// message or pin alive for as long as it needs it.
class memory_view {
 public:
  memory_view() = default;
  memory_view(buffer& whole) noexcept;
  memory_view(const buffer& whole) noexcept;
  memory_view(const shared_buffer& whole) noexcept;
  memory_view(const memory& whole) noexcept;
  memory_view(const message& whole) noexcept
      : part_{.data = const_cast<std::byte*>(whole.data_),
              .size = whole.size(),
              .home = whole.size() >= detail::least_zero_copy ? detail::region_of(*whole.block_)
                                                              : nullptr,
              .holder = whole.block_} {}

  /// It would outlive its bytes.
  template <detail::memory_owner Owner>
  memory_view(const Owner&&) = delete;

  /// Ordinary memory, such as a span or a vector. A card has to register it anew for each use.
  template <detail::plain_range Range>
  memory_view(Range&& plain) noexcept {
    const std::span all(std::ranges::data(plain), std::ranges::size(plain));
    part_ = {.data = const_cast<std::byte*>(std::as_bytes(all).data()),
             .size = all.size_bytes(),
             .writable = !std::is_const_v<typename decltype(all)::element_type>};
  }

  /// Empty for a GPU's memory and a dma-buf, which the processor cannot reach.
  std::span<const std::byte> bytes() const noexcept {
    return {part_.data, part_.on_device ? 0 : part_.size};
  }
  std::size_t size() const noexcept { return part_.size; }

  /// By default, to the end. Throws `std::out_of_range` if the slice does not lie inside.
  memory_view view(std::size_t offset, std::size_t size = std::dynamic_extent) const;

 private:
  friend detail::memory_access;
  explicit memory_view(const detail::memory_part& part) noexcept : part_(part) {}

  detail::memory_part part_;
};

/// Pooled memory from `loop::allocate` or `connection::allocate`, which large messages and
/// one-sided operations use without a copy. It starts as zeros, unless it comes from a
/// `_for_overwrite` call.
///
/// It is valid on every loop and device, and may be destroyed on any thread, even after its loop.
/// From 4 KiB up it starts on a page boundary, as `O_DIRECT` needs. A forked child must not touch
/// its bytes, which it may not have.
class buffer {
 public:
  buffer() = default;
  buffer(buffer&& other) noexcept
      : share_(std::move(other.share_)),
        part_(std::exchange(other.part_, {})),
        capacity_(std::exchange(other.capacity_, 0)) {}
  buffer& operator=(buffer&& other) noexcept {
    buffer taken(std::move(other));
    std::swap(share_, taken.share_);
    std::swap(part_, taken.part_);
    std::swap(capacity_, taken.capacity_);
    return *this;
  }
  ~buffer() = default;

  std::span<std::byte> bytes() noexcept { return {part_.data, part_.size}; }
  std::span<const std::byte> bytes() const noexcept { return {part_.data, part_.size}; }
  std::byte* data() noexcept { return part_.data; }
  const std::byte* data() const noexcept { return part_.data; }
  std::size_t size() const noexcept { return part_.size; }
  /// The size that it was allocated with.
  std::size_t capacity() const noexcept { return capacity_; }
  /// Keeps the bytes where they are. Throws `std::out_of_range` past the capacity.
  void resize(std::size_t size);

  /// As `memory_view::view`.
  memory_view view(std::size_t offset = 0, std::size_t size = std::dynamic_extent) & {
    return memory_view(*this).view(offset, size);
  }
  memory_view view(std::size_t offset = 0, std::size_t size = std::dynamic_extent) const& {
    return memory_view(*this).view(offset, size);
  }
  /// It would outlive its bytes.
  void view(std::size_t offset = 0, std::size_t size = 0) const&& = delete;

 private:
  friend detail::buffer_pool;
  friend memory_view;
  friend shared_buffer;

  detail::block_share share_;
  detail::memory_part part_;
  std::size_t capacity_ = 0;
};

/// A `buffer` that no longer changes, for sending to many peers: each send keeps a share. Copies
/// share the bytes, and may be on different threads.
class shared_buffer {
 public:
  shared_buffer() = default;
  explicit shared_buffer(buffer filled) noexcept : held_(std::move(filled)) {}
  shared_buffer(const shared_buffer& other) noexcept {
    held_.share_ = other.held_.share_;
    held_.part_ = other.held_.part_;
  }
  shared_buffer(shared_buffer&&) noexcept = default;
  shared_buffer& operator=(shared_buffer other) noexcept {
    held_ = std::move(other.held_);
    return *this;
  }
  ~shared_buffer() = default;

  std::span<const std::byte> bytes() const noexcept { return held_.bytes(); }
  std::size_t size() const noexcept { return held_.size(); }
  /// As `memory_view::view`.
  memory_view view(std::size_t offset = 0, std::size_t size = std::dynamic_extent) const& {
    return held_.view(offset, size);
  }
  void view(std::size_t offset = 0, std::size_t size = 0) const&& = delete;

 private:
  friend memory_view;

  buffer held_;
};

/// Part of a dma-buf, for `loop::pin`. The descriptor stays the caller's.
struct dmabuf {
  int fd = -1;
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

/// The program's own memory, from `loop::pin`. Each device registers it on first use, until this
/// and the operations and windows on it have gone. The bytes must stay mapped for that long.
///
/// It is valid on every loop, and may be destroyed on any thread, even after its loop.
class memory {
 public:
  memory() = default;
  memory(memory&& other) noexcept
      : share_(std::move(other.share_)), part_(std::exchange(other.part_, {})) {}
  memory& operator=(memory&& other) noexcept {
    share_ = std::move(other.share_);
    part_ = std::exchange(other.part_, {});
    return *this;
  }
  ~memory() = default;

  /// Empty for a GPU's memory and a dma-buf.
  std::span<const std::byte> bytes() const noexcept { return memory_view(*this).bytes(); }
  std::size_t size() const noexcept { return part_.size; }
  /// As `memory_view::view`.
  memory_view view(std::size_t offset = 0, std::size_t size = std::dynamic_extent) const& {
    return memory_view(*this).view(offset, size);
  }
  void view(std::size_t offset = 0, std::size_t size = 0) const&& = delete;

 private:
  friend detail::memory_access;
  friend memory_view;

  detail::block_share share_;
  detail::memory_part part_;
};

/// Makes the registration caches of all loops forget every range that overlaps `bytes`. With
/// `loop_options::registration_cache` on, call it before freeing or unmapping memory that has been
/// pinned: a card keeps using the old pages otherwise. Any thread may call it.
void invalidate_pins(memory_view bytes) noexcept;

inline memory_view::memory_view(buffer& whole) noexcept : part_(whole.part_) {}
inline memory_view::memory_view(const buffer& whole) noexcept : part_(whole.part_) {
  part_.writable = false;
}
inline memory_view::memory_view(const shared_buffer& whole) noexcept : memory_view(whole.held_) {}
inline memory_view::memory_view(const memory& whole) noexcept : part_(whole.part_) {}

namespace detail {

struct memory_access {
  static const memory_part& part(const memory_view& viewed) noexcept { return viewed.part_; }
  static memory_view view(const memory_part& part) noexcept { return memory_view(part); }
  /// Takes over a share of the part's holder.
  static memory adopt(const memory_part& part) noexcept {
    memory made;
    made.share_ = block_share::adopt(part.holder);
    made.part_ = part;
    return made;
  }
};

inline memory_part part_of(const memory_view& viewed) noexcept {
  return memory_access::part(viewed);
}

/// A view that keeps alive what it is a view of.
class held_view : public memory_view {
 public:
  held_view() = default;
  explicit held_view(const memory_view& viewed) noexcept
      : memory_view(viewed), share_(part_of(viewed).holder) {}

 private:
  block_share share_;
};

/// The same for bytes that are only ever copied.
struct held_bytes {
  byte_view bytes() const noexcept { return viewed; }

  byte_view viewed;
  block_share share;
};

/// The types that know where their bytes are registered.
template <class T, class Bare = std::remove_cvref_t<T>>
concept registered = memory_owner<Bare> || std::derived_from<Bare, memory_view>;

/// What a send keeps of a part: the object itself if it was moved in and owns bytes; else a share
/// of the library's own memory; else only where the bytes are.
template <payload T>
auto keep(T&& part) {
  constexpr bool moved_in = !std::is_lvalue_reference_v<T> && !c_string<T> &&
                            !std::ranges::borrowed_range<T> &&
                            !std::same_as<std::remove_cv_t<T>, memory_view>;
  if constexpr (moved_in) {
    return std::remove_cv_t<T>(std::forward<T>(part));
  } else if constexpr (registered<T>) {
    return held_view(part);
  } else if constexpr (requires {
                         { part.view() } -> std::same_as<memory_view>;
                       }) {
    return held_bytes{view_of(part), block_share(part_of(part.view()).holder)};
  } else {
    return view_of(part);
  }
}

template <class T>
using kept = decltype(keep(std::declval<T>()));

/// For an operation that has completed, and may yet last long.
template <class Kept>
void let_go(Kept& part) noexcept {
  if constexpr (std::same_as<Kept, held_view> || std::same_as<Kept, held_bytes>) part = {};
}

/// As `view_of`, but with the size of what the processor cannot reach too.
template <class T>
byte_view extent_of(const T& part) noexcept {
  if constexpr (registered<T>) {
    const memory_part all = part_of(part);
    return {all.data, all.size};
  } else {
    return view_of(part);
  }
}

template <class T>
region* region_behind(const T& part) noexcept {
  if constexpr (registered<T>) {
    return part_of(part).home;
  } else {
    return nullptr;
  }
}

}  // namespace detail
}  // namespace rdmio
