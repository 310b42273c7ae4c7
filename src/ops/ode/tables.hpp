#pragma once

#include <optional>
#include <vector>

#include "warploom/array.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::ops::ode {

/// Fills a contiguous array of float32 or float64.
void upload_reals(const Array& destination, std::span<const double> values);
/// Reads one. Waits for the device.
std::vector<double> download_reals(const Array& source);

/// The tables that a solve's functions look up with `interp`, which all share one buffer: first those that all systems
/// share, then each system's own. Each is padded to a power of two by repeating its last row, so neither its values nor
/// its exact length are part of the kernel.
class Tables {
 public:
  explicit Tables(DType dtype) : dtype_(dtype) {}

  /// While it lives, this thread's traced `interp` adds to these tables. It serves one traced function, in which
  /// `own_start` is where a system's own tables are.
  class Collector {
   public:
    Collector(Tables& tables, const Expr& own_start);
    ~Collector();
    Collector(const Collector&) = delete;
    Collector& operator=(const Collector&) = delete;

    /// Traces a look-up. The first one declares the buffer.
    Expr look_up(const Expr& x, const Array& xp, const Array& fp);

   private:
    Tables& tables_;
    Expr own_start_;
    std::optional<kernel::Buffer> buffer_;
    Collector* outer_;
  };

  /// Adds a column of [rows], or of [systems, rows], and returns its place among those of its kind.
  std::int64_t add(const Array& column);
  /// Adds what float32 drops of a column.
  std::int64_t add_remainder(const Array& column);
  const std::vector<Array>& own_columns() const { return own_; }

  /// Elements of the buffer: for each system, and in all.
  std::int64_t own_length() const { return own_length_; }
  std::int64_t length(std::int64_t systems) const { return shared_length_ + systems * own_length_; }
  /// Writes them at the start of `buffer`, for some of the systems.
  void write(const Array& buffer, std::int64_t first_system, std::int64_t systems) const;

 private:
  DType dtype_;
  std::vector<Array> shared_, own_;
  std::int64_t shared_length_ = 0;
  std::int64_t own_length_ = 0;
};

}  // namespace warploom::ops::ode
