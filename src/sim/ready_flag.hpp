#pragma once

namespace rdmio::sim {

/// A descriptor that is readable exactly while the flag is set.
class ready_flag {
 public:
  ready_flag();
  ready_flag(const ready_flag&) = delete;
  ready_flag& operator=(const ready_flag&) = delete;
  ~ready_flag() { close(); }

  /// Negative if the process is out of descriptors.
  int fd() const { return fd_; }
  bool blocking() const;
  void set(bool ready);
  void close();

 private:
  int fd_;
  bool ready_ = false;
};

}  // namespace rdmio::sim
