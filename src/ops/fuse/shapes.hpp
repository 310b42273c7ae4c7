#pragma once

#include <span>
#include <vector>

#include "lang/outline.hpp"
#include "ops/fuse/reductions.hpp"
#include "ops/reduce/walk.hpp"

// A fused function's reductions mean what they would in separate calls, so each call works out the shapes that those
// would have, and refuses what is not one set of lines.
namespace warploom::ops::fuse {

/// One call as the row engine sees it.
struct Arrangement {
  Shape shape{};
  reduce::AxisSet axes{};
  /// An array that meets a reduction without keepdims has been given the reduced axes.
  std::vector<Operand> operands{};
  /// Of each result: as the user gets it, and with any reduced axes in place.
  std::vector<Shape> result_shapes{}, placed_shapes{};
};

/// Which arguments and reductions give each reduction and result its shape.
class ShapeGraph {
 public:
  /// With `over_everything`, a reduction takes the shape of all the arguments, as does one that ends a function alone.
  ShapeGraph(const lang::Outline& outline, const std::vector<WrittenAxes>& written, bool over_everything);

  Arrangement arrange(std::string_view name, std::span<const Operand> operands) const;

 private:
  struct Sources {
    std::vector<int> arguments, reductions;
  };
  struct Reduction {
    WrittenAxes written;
    Sources sources;
  };
  class Call;

  /// Each after those that it needs.
  std::vector<Reduction> reductions_;
  std::vector<Sources> results_;
};

}  // namespace warploom::ops::fuse
