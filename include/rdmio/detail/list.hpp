#pragma once

#include <rdmio/detail/language.hpp>

namespace rdmio::detail {

template <class T, class Tag>
class list;

/// Puts an object on one `list` at a time, and takes it off when it is destroyed.
/// `Tag` tells the hooks apart in an object that has several.
template <class Tag>
class list_hook {
 public:
  constexpr list_hook() noexcept : next_(nullptr) {}
  /// The new object is on no list.
  list_hook(list_hook&& /*other*/) noexcept : list_hook() {}
  list_hook& operator=(list_hook&&) = delete;
  ~list_hook() { unlink(); }

  bool linked() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (next_ == nullptr) [[likely]]
      return;
    next_->previous_ = previous_;
    previous_->next_ = next_;
    next_ = nullptr;
  }

 protected:
  /// For an object that knows by itself whether it is on a list, and so saves a store. It must call
  /// `mark_unlinked` before it is destroyed.
  struct untracked {};
  explicit list_hook(untracked /*tag*/) noexcept {}

  /// It must be on no list.
  void mark_unlinked() noexcept { next_ = nullptr; }
  /// It must be on a list, or looped.
  void cut_out() noexcept {
    list_hook* const next = next_;
    list_hook* const previous = previous_;
    next->previous_ = previous;
    previous->next_ = next;
  }
  void loop_back() noexcept { next_ = previous_ = this; }

 private:
  template <class, class>
  friend class list;

  list_hook* next_;
  /// Set only while it is linked.
  list_hook* previous_;
};

/// An intrusive queue. It allocates nothing and owns nothing.
template <class T, class Tag = T>
class list {
  using hook = list_hook<Tag>;

 public:
  constexpr list() noexcept { head_.next_ = head_.previous_ = &head_; }
  list(const list&) = delete;
  list& operator=(const list&) = delete;
  ~list() {
    while (!empty()) pop_front();
  }

  bool empty() const noexcept { return head_.next_ == &head_; }
  bool has_one() const noexcept { return head_.next_ == head_.previous_ && !empty(); }
  T& front() const noexcept { return static_cast<T&>(*head_.next_); }

  T& back() const noexcept { return static_cast<T&>(*head_.previous_); }

  /// Null when empty.
  T* first() const noexcept { return item_at(head_.next_); }
  /// Null after the last.
  T* after(const T& item) const noexcept { return item_at(static_cast<const hook&>(item).next_); }
  /// Null before the first.
  T* before(const T& item) const noexcept {
    return item_at(static_cast<const hook&>(item).previous_);
  }

  /// `item` must be on no list.
  void push_back(T& item) noexcept {
    hook& link = item;
    hook* const last = head_.previous_;
    // In this order the compiler cannot pair the two stores to `link`, which costs more.
    link.next_ = &head_;
    last->next_ = &link;
    head_.previous_ = &link;
    link.previous_ = last;
  }

  void push_front(T& item) noexcept {
    hook& link = item;
    link.next_ = head_.next_;
    link.previous_ = &head_;
    head_.next_->previous_ = &link;
    head_.next_ = &link;
  }

  /// As `push_back`, for an item that is on another list.
  void steal(T& item) noexcept {
    const hook& link = item;
    link.next_->previous_ = link.previous_;
    link.previous_->next_ = link.next_;
    push_back(item);
  }

  T& pop_front() noexcept {
    hook& link = *head_.next_;
    head_.next_ = link.next_;
    link.next_->previous_ = &head_;
    link.next_ = nullptr;
    return static_cast<T&>(link);
  }

  /// Moves all of `other` to the end of this list.
  void append(list& other) noexcept {
    if (other.empty()) return;
    other.head_.next_->previous_ = head_.previous_;
    other.head_.previous_->next_ = &head_;
    head_.previous_->next_ = other.head_.next_;
    head_.previous_ = other.head_.previous_;
    other.head_.next_ = other.head_.previous_ = &other.head_;
  }

 private:
  T* item_at(hook* link) const noexcept { return link == &head_ ? nullptr : static_cast<T*>(link); }

  hook head_{};
};

}  // namespace rdmio::detail
