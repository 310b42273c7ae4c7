#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace warploom {

inline constexpr int max_ndim = 8;

/// One integer for each axis: a shape, strides, or a list of axes. Never allocates.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values);
  explicit Dims(std::span<const std::int64_t> values);
  static Dims filled(int count, std::int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  std::int64_t back() const { return values_[size_ - 1]; }
  const std::int64_t* begin() const { return values_; }
  const std::int64_t* end() const { return values_ + size_; }
  std::int64_t* begin() { return values_; }
  std::int64_t* end() { return values_ + size_; }

  /// Growing past `max_ndim` throws InvalidArgument.
  void push_back(std::int64_t value) { insert(size_, value); }
  void insert(int position, std::int64_t value);
  void erase(int position);

  bool operator==(const Dims& other) const;

 private:
  std::int64_t values_[max_ndim] = {};
  int size_ = 0;
};

using Shape = Dims;
/// Counted in elements; zero and negative strides are allowed.
using Strides = Dims;

/// "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace warploom
