#pragma once

#include <vector>

#include "blocks/matrix/epilogue.hpp"
#include "warploom/epilogue.hpp"
#include "warploom/operand.hpp"
#include "warploom/registry.hpp"

// A user's epilogue, for gemm and the convolutions.
namespace warploom::ops {

/// The keywords that the registry has no kind for. A variant of the op would not know them, so none takes such a call.
struct Ending {
  /// Only a convolution's: gemm has its own.
  Activation activation = Activation::none;
  TracedEpilogue epilogue{};
  std::vector<Operand> extra{};
};
registry::Results call_gemm(const registry::Call& call, const Ending& ending);
registry::Results call_convolution(const registry::Call& call, const Ending& ending);

/// Checks and traces the epilogue, for sums that will be stored in `result`'s dtype, shape and device. The arrays come
/// back broadcast to that shape, and copied if they overlap `out`, which may be undefined.
kernel::matrix::TracedFinish trace_ending(std::string_view op, const Ending& ending, DType sum_dtype,
                                          const Array& result, const Array& out);

/// Applies it by a launch of its own, to sums of `out`'s shape. They may be `out` itself.
void apply_ending(const kernel::matrix::TracedFinish& ending, const Array& sums, const Array& out);

}  // namespace warploom::ops
