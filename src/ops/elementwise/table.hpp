#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "ops/elementwise/map.hpp"

// The elementwise ops by name. Arrays in C++, the registry and `fuse` all find them here.
namespace warploom::ops {

/// Its operands are undefined where they were left out, and `mode` is one of the op's.
using ElementDefinition = std::function<Expr(std::span<const Expr> operands, std::string_view mode)>;

struct ElementwiseRow {
  std::string_view name;
  std::vector<std::string_view> operands;
  ElementDefinition definition;
  std::string_view summary;
  /// How many of the last operands may be left out.
  int optional = 0;
  /// A string parameter, and its values with the default first.
  std::string_view mode_name{};
  std::vector<std::string_view> modes = {""};
};

const std::vector<ElementwiseRow>& elementwise_rows();

class ElementwiseOp {
 public:
  explicit ElementwiseOp(const ElementwiseRow& row);

  /// Bit i of `left_out` says that the i-th optional operand is not among `operands`.
  Array apply(std::span<const Operand> operands, const Array& out, std::string_view mode = {},
              unsigned left_out = 0) const;
  Expr trace(std::span<const Expr> operands, std::string_view mode) const;

 private:
  std::size_t mode_position(std::string_view mode) const;

  const ElementwiseRow& row_;
  /// For each mode, one for each value of `left_out`.
  std::deque<ElementFunction> functions_;
};

/// Throws KernelNotFound if there is none of that name.
const ElementwiseOp& elementwise_op(std::string_view name);

}  // namespace warploom::ops
