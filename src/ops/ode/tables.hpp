#pragma once

#include <vector>

#include "warploom/array.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::ops::ode {

/// Fills a contiguous array of float32 or float64.
void upload_reals(const Array& destination, std::span<const double> values);

/// The tables that a right-hand side looks up with `interp`, which all share one buffer. Each is padded to a power of
/// two by repeating its last row, so neither its values nor its exact length are part of the kernel.
class Tables {
 public:
  explicit Tables(DType dtype) : dtype_(dtype) {}

  /// While it lives, this thread's traced `interp` adds to these tables.
  class Collector {
   public:
    explicit Collector(Tables& tables);
    ~Collector();
    Collector(const Collector&) = delete;
    Collector& operator=(const Collector&) = delete;

   private:
    Tables* outer_;
  };

  /// Traces a look-up. The first one declares the buffer.
  Expr look_up(const Expr& x, const Array& xp, const Array& fp);

  /// Elements of the buffer.
  std::int64_t length() const { return length_; }
  /// Writes them at the start of `buffer`.
  void write(const Array& buffer) const;

 private:
  DType dtype_;
  kernel::Buffer buffer_;
  /// Each table's xp, then its fp.
  std::vector<Array> columns_;
  std::int64_t length_ = 0;
};

}  // namespace warploom::ops::ode
