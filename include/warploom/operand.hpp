#pragma once

#include "warploom/array.hpp"

namespace warploom {

/// An argument of an elementwise op: an array, or a number.
class Operand {
 public:
  /// Refuses an undefined array.
  Operand(Array array);
  Operand(Scalar number) : number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T> || ComplexNumber<T>
  Operand(T number) : number_(number) {}

  bool is_array() const { return array_.defined(); }
  const Array& array() const { return array_; }
  Scalar number() const { return number_; }

 private:
  Array array_;
  Scalar number_;
};

}  // namespace warploom
