#pragma once

#include <span>

#include "ops/reduce/reducers.hpp"
#include "ops/reduce/walk.hpp"
#include "warploom/kernel/function.hpp"
#include "warploom/operand.hpp"
#include "warploom/reduce.hpp"

// The one engine behind every reduction, fused or not.
namespace warploom::ops::reduce {

/// The elements to reduce: one array, or a function with one result of operands that broadcast.
struct Elements {
  std::span<const Operand> operands;
  kernel::Function function{};
};

struct Reduction {
  Kind kind = Kind::sum;
  ReducedAxes axis{};
  bool keepdims = false;
  double correction = 0;
};

/// With no axes listed, every bit is set.
AxisSet axis_set(std::string_view op, const ReducedAxes& axes, int ndim);
void require_reducible(Kind kind, DType dtype, double correction);
/// Refuses an order other than 1, 2 and infinity.
Kind norm_kind(double ord);

/// Checks the arguments, and reduces.
Array reduce(const Reduction& reduction, const Elements& elements, const Array& out = {});

/// Reduces elements of a shape that is not empty into `outputs`, which have length 1 along `axes` and overlap no input.
/// One output gets the result, cast; otherwise there is one for each field of the state, which is left unfinished.
void reduce_into(Kind kind, const Elements& elements, const Shape& shape, AxisSet axes, std::span<const Array> outputs,
                 double correction = 0);

}  // namespace warploom::ops::reduce
