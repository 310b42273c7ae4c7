#pragma once

#include <cstdint>
#include <optional>

#include "warploom/array.hpp"

// New row-major arrays. `empty` and `empty_like` are in array.hpp.
namespace warploom {

/// float32 by default.
Array zeros(const Shape& shape, const CreationOptions& options = {});
Array ones(const Shape& shape, const CreationOptions& options = {});
/// By default of the value's kind: bool, int64, float32 or complex64.
Array full(const Shape& shape, Scalar value, const CreationOptions& options = {});

/// With x's shape, and by default its dtype and device.
Array zeros_like(const Array& x, const CreationOptions& options = {});
Array ones_like(const Array& x, const CreationOptions& options = {});
Array full_like(const Array& x, Scalar value, const CreationOptions& options = {});

/// start, start + step, ... short of stop. By default int64 if all three are integers, else float32.
Array arange(Scalar stop, const CreationOptions& options = {});
Array arange(Scalar start, Scalar stop, const CreationOptions& options = {});
Array arange(Scalar start, Scalar stop, Scalar step, const CreationOptions& options = {});

struct LinspaceOptions {
  std::optional<DType> dtype{};
  OptionalDevice device{};
  bool endpoint = true;
};

/// `num` evenly spaced values, whose ends are exact.
Array linspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options = {});

struct EyeOptions {
  /// As many as rows if left out.
  std::optional<std::int64_t> n_cols{};
  /// Which diagonal holds the ones; positive is above the main one.
  std::int64_t k = 0;
  std::optional<DType> dtype{};
  OptionalDevice device{};
};

Array eye(std::int64_t n_rows, const EyeOptions& options = {});

}  // namespace warploom
