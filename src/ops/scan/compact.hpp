#pragma once

#include "warploom/array.hpp"

// Stream compaction: keeping the elements that a mask marks.
namespace warploom::ops::scan {

/// The places where an array of any dtype is not zero, counted row-major. Making one waits for the device.
class Marks {
 public:
  explicit Marks(const Array& mask);

  /// On an offline device, the most that it could be.
  std::int64_t count() const { return count_; }
  /// As int64.
  Array positions() const;
  /// Those elements of x, which has as many as the mask.
  Array select(const Array& x) const;

 private:
  Array mask_;
  /// How many marks precede each tile.
  Array offsets_;
  std::int64_t count_ = 0;
};

}  // namespace warploom::ops::scan
