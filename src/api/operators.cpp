#include "warploom/elementwise.hpp"

namespace warploom {
namespace {

const Array& update(std::string_view op, const Array& a, const Operand& b) {
  elementwise(op, {a, b}, {.out = a});
  return a;
}

}  // namespace

Array operator+(const Operand& a, const Operand& b) { return add(a, b); }
Array operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
Array operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
Array operator/(const Operand& a, const Operand& b) { return divide(a, b); }
Array operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
Array operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
Array operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
Array operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
Array operator<<(const Operand& a, const Operand& b) { return bitwise_left_shift(a, b); }
Array operator>>(const Operand& a, const Operand& b) { return bitwise_right_shift(a, b); }
Array operator==(const Operand& a, const Operand& b) { return equal(a, b); }
Array operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
Array operator<(const Operand& a, const Operand& b) { return less(a, b); }
Array operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
Array operator>(const Operand& a, const Operand& b) { return greater(a, b); }
Array operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

Array operator+(const Array& x) { return positive(x); }
Array operator-(const Array& x) { return negative(x); }
Array operator~(const Array& x) { return bitwise_invert(x); }
Array operator!(const Array& x) { return logical_not(x); }

const Array& operator+=(const Array& a, const Operand& b) { return update("add", a, b); }
const Array& operator-=(const Array& a, const Operand& b) { return update("subtract", a, b); }
const Array& operator*=(const Array& a, const Operand& b) { return update("multiply", a, b); }
const Array& operator/=(const Array& a, const Operand& b) { return update("divide", a, b); }
const Array& operator%=(const Array& a, const Operand& b) { return update("remainder", a, b); }
const Array& operator&=(const Array& a, const Operand& b) { return update("bitwise_and", a, b); }
const Array& operator|=(const Array& a, const Operand& b) { return update("bitwise_or", a, b); }
const Array& operator^=(const Array& a, const Operand& b) { return update("bitwise_xor", a, b); }
const Array& operator<<=(const Array& a, const Operand& b) { return update("bitwise_left_shift", a, b); }
const Array& operator>>=(const Array& a, const Operand& b) { return update("bitwise_right_shift", a, b); }

}  // namespace warploom
