#pragma once

// How a party starts an operation: plainly, with a deadline and a stop token, or so that it can be
// destroyed in flight.

#include "campaign/party.hpp"

namespace rdmio::campaign {

struct party::callback {
  void operator()(const result<>& outcome) const {
    owner->complete(*entry, outcome ? nullptr : &outcome.error());
  }

  /// The size of what was received, or what an atomic found.
  void operator()(const result<std::uint64_t>& number) const {
    if (number && is_receive(entry->what))
      entry->received = entry->memory.text().substr(0, *number);
    entry->found = number.value_or(0);
    owner->complete(*entry, number ? nullptr : &number.error());
  }

  void operator()(result<message> got) const {
    if (!got) return owner->complete(*entry, &got.error());
    entry->received = got->text();
    if (owner->random_.one_in(3)) entry->kept = std::move(*got);
    owner->complete(*entry, nullptr);
  }

  void operator()(result<window> opened) const {
    if (!opened) return owner->complete(*entry, &opened.error());
    entry->target->handle = std::move(*opened);
    owner->complete(*entry, nullptr);
  }

  party* owner;
  record* entry;
};

/// It drives the operation as a task does, since a task would start it only on the next turn.
template <class Operation>
class party::framed final : public held_operation {
 public:
  framed(Operation work, callback done, detail::scheduler& home)
      : work_(std::move(work)), done_(done) {
    const bool finished = work_.start({.loop = &home});
    work_.next = detail::continuation::to<&framed::deliver>(this);
    if (finished) home.make_ready(work_);
  }

  bool waiting() const override {
    // A receive can be destroyed at any time, since it gives back what it has got.
    if constexpr (!std::derived_from<Operation, detail::receive_request> &&
                  requires { work_.waiting; }) {
      return work_.waiting;
    } else {
      return true;
    }
  }

 private:
  void deliver() {
    const auto self = std::move(done_.entry->frame);
    done_(work_.finish());
  }

  Operation work_;
  callback done_;
};

template <class Operation>
void party::launch(record& entry, Operation work, bool plain) {
  if constexpr (requires { std::move(work).independent(); }) {
    const bool can_be_told =
        entry.what != job::send || (!as_stream_ && entry.content.size() >= telling_size);
    if (!entry.independent && shared_.uses_independence && can_be_told && random_.one_in(3)) {
      entry.independent = true;
      return launch(entry, std::move(work).independent(), plain);
    }
  }
  shared_.scene.trace("%s starts %s #%zu (%zu)%s", name_.c_str(), name_of(entry.what), entry.number,
                      std::max(entry.content.size(), entry.memory.size()),
                      entry.independent ? ", independent" : "");
  const callback done{this, &entry};
  starting_ = true;
  entry.may_be_withdrawn = !plain && random_.one_in(3);
  if (!entry.may_be_withdrawn) {
    std::move(work).then(done);
  } else if (shared_.uses_memory && random_.one_in(5)) {
    detail::scheduler& home = *work.home();
    entry.frame = std::make_unique<framed<Operation>>(std::move(work), done, home);
  } else {
    duration limit = duration::max();
    if (random_.one_in(2)) {
      limit = random_.up_to(random_.among<duration>({0us, 20us, 200us, 5ms}));
      entry.deadline = shared_.scene.now() + limit;
    }
    entry.stop = {};
    std::move(work).timeout(limit).stop_on(entry.stop.get_token()).then(done);
  }
  starting_ = false;
}

}  // namespace rdmio::campaign
