#include "ops/fuse/shapes.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/engine.hpp"
#include "ops/rows/rows.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::fuse {
namespace {

using reduce::AxisSet;

/// The row engine gives each a field or two in every thread, and a collective if it waits for another.
constexpr std::size_t max_reductions = 64;

Shape padded(Shape shape, int ndim) {
  while (shape.size() < ndim) shape.insert(0, 1);
  return shape;
}

Shape without(Shape shape, AxisSet axes) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (axes[axis]) shape.erase(axis);
  }
  return shape;
}

bool is_single(const Shape& shape) { return std::ranges::count(shape, 1) == shape.size(); }

}  // namespace

ShapeGraph::ShapeGraph(const lang::Outline& outline, const std::vector<WrittenAxes>& written, bool over_everything) {
  std::map<const ir::Instruction*, int> places;
  const auto sources_of = [&](std::span<const ir::Id> values) {
    Sources sources;
    kernel::visit_needed(outline, values, [&](const ir::Instruction& instruction) {
      if (instruction.op == ir::Op::parameter) sources.arguments.push_back(outline.argument_of(instruction));
      if (places.contains(&instruction)) sources.reductions.push_back(places[&instruction]);
      return !places.contains(&instruction);
    });
    return sources;
  };
  for (const ir::Instruction& instruction : outline.code.blocks[0]) {
    const lang::Primitive* primitive = outline.called(instruction);
    if (primitive == nullptr || !rows::reducer_of(*primitive)) continue;
    require<Unsupported>(reductions_.size() < max_reductions, "{}: a fused function has at most {} reductions",
                         outline.code.name, max_reductions);
    Sources sources = sources_of(instruction.operands);
    // What was folded to a constant, such as isnan of an integer, no longer shows where it came from.
    if (over_everything || (sources.arguments.empty() && sources.reductions.empty())) {
      sources.arguments.resize(outline.argument_types.size());
      std::iota(sources.arguments.begin(), sources.arguments.end(), 0);
    }
    places[&instruction] = static_cast<int>(reductions_.size());
    reductions_.push_back({written[primitive->variant - 1], std::move(sources)});
  }
  for (std::size_t i = 0; i < outline.result_types.size(); ++i)
    results_.push_back(sources_of(outline.parts_of_result(i)));
}

class ShapeGraph::Call {
 public:
  Call(const ShapeGraph& graph, std::string_view name, std::span<const Operand> operands)
      : graph_(graph), name_(name), operands_(operands), found_{.operands = {operands.begin(), operands.end()}} {}

  Arrangement arrange() && {
    for (const Reduction& reduction : graph_.reductions_) infer(reduction);
    std::vector<bool> is_moved(operands_.size());
    for (const Sources& result : graph_.results_) place_beside_dropped_axes(result, is_moved);
    for (const Reduction& reduction : graph_.reductions_) require_in_place(reduction.sources, is_moved);
    for (const Sources& result : graph_.results_) {
      if (shifted_among(result) == nullptr) require_in_place(result, is_moved);
    }
    found_.shape = operand_shape(name_, found_.operands);
    element_count(name_, found_.shape);  // Broadcasting may have made it too large to count.
    if (!inferred_.empty()) require_no_idle_axis();
    for (const Inferred& reduction : inferred_) found_.axes |= axes_of(reduction);
    for (const Inferred& reduction : inferred_) require_whole_lines(reduction);
    for (const Sources& result : graph_.results_) add_result(result);
    return std::move(found_);
  }

 private:
  struct Inferred {
    const WrittenAxes& written;
    Shape input, output;
    AxisSet axes;
    /// Whether dropping the axes has moved others, so that the output no longer broadcasts back along the lines.
    bool is_shifted;
  };

  Shape shape_of(const Sources& sources) const {
    Shape shape;
    for (const int i : sources.arguments) {
      if (operands_[i].is_array()) shape = broadcast_shapes(name_, shape, operands_[i].array().shape());
    }
    for (const int i : sources.reductions) shape = broadcast_shapes(name_, shape, inferred_[i].output);
    return shape;
  }

  const Inferred* shifted_among(const Sources& sources) const {
    for (const int i : sources.reductions) {
      if (inferred_[i].is_shifted) return &inferred_[i];
    }
    return nullptr;
  }

  [[noreturn]] void refuse_dropped(const Inferred& reduction) const {
    fail(
        "{0}: {1} makes {2} of {3}, which does not broadcast back along the reduced axes; write {1}(..., "
        "keepdims=True)",
        name_, reduction.written.op, reduction.output, reduction.input);
  }

  void infer(const Reduction& reduction) {
    if (const Inferred* shifted = shifted_among(reduction.sources)) {
      require(!reduction.sources.arguments.empty(),
              "{}: a fused function's reductions share their axes, but {} reduces what {} left; call it outside", name_,
              reduction.written.op, shifted->written.op);
      refuse_dropped(*shifted);
    }
    const Shape input = shape_of(reduction.sources);
    const AxisSet axes = reduce::axis_set(reduction.written.op, reduction.written.axis, input.size()) &
                         AxisSet((1U << input.size()) - 1);
    const Shape kept = rows::line_shape(input, axes);
    const Shape output = reduction.written.keepdims ? kept : without(input, axes);
    inferred_.push_back({reduction.written, input, output, axes, padded(output, kept.size()) != kept});
  }

  /// In `logsumexp(x, axis=-1) - target`, the target has a value for each line, though its shape lacks their axis.
  void place_beside_dropped_axes(const Sources& result, std::vector<bool>& is_moved) {
    const Inferred* shifted = shifted_among(result);
    if (shifted == nullptr) return;
    for (const int i : result.reductions) {
      const Inferred& other = inferred_[i];
      if (!is_single(other.output) && !(other.is_shifted && other.input.size() == shifted->input.size()))
        refuse_dropped(*shifted);
    }
    for (const int i : result.arguments) {
      if (!operands_[i].is_array() || operands_[i].array().size() == 1) continue;
      const Array& x = operands_[i].array();
      if (x.ndim() > shifted->output.size()) refuse_dropped(*shifted);
      Shape shape = padded(x.shape(), shifted->output.size());
      for (int axis = 0; axis < shifted->input.size(); ++axis) {
        if (shifted->axes[axis]) shape.insert(axis, 1);
      }
      found_.operands[i] = reshape(x, shape);
      is_moved[i] = true;
      mover_ = shifted;
    }
  }

  void require_in_place(const Sources& sources, const std::vector<bool>& is_moved) const {
    if (std::ranges::any_of(sources.arguments, [&](int i) -> bool { return is_moved[i]; })) refuse_dropped(*mover_);
  }

  /// An argument whose only use was folded to a constant may have been meant to shape a reduction, or may not.
  void require_no_idle_axis() const {
    Shape used;
    const auto add = [&](const Sources& sources) {
      for (const int i : sources.arguments) {
        if (operands_[i].is_array()) used = broadcast_shapes(name_, used, found_.operands[i].array().shape());
      }
    };
    for (const Reduction& reduction : graph_.reductions_) add(reduction.sources);
    for (const Sources& result : graph_.results_) add(result);
    require(used == found_.shape,
            "{}: an argument that affects no result makes the shape {}, where the others make {}; leave it out, or "
            "broadcast the others to it",
            name_, found_.shape, used);
  }

  AxisSet axes_of(const Inferred& reduction) const {
    return reduction.axes << (found_.shape.size() - reduction.input.size());
  }

  void require_whole_lines(const Inferred& reduction) const {
    const Shape input = padded(reduction.input, found_.shape.size());
    for (int axis = 0; axis < found_.shape.size(); ++axis) {
      require(
          !found_.axes[axis] || found_.shape[axis] == 1 ||
              (axes_of(reduction)[axis] && input[axis] == found_.shape[axis]),
          "{}: a fused function's reductions share their axes, but {} of {} does not run along all of axis {} of {}; "
          "call it outside, or in a second fused function",
          name_, reduction.written.op, reduction.input, axis, found_.shape);
    }
  }

  void add_result(const Sources& result) {
    const auto is_on_lines = [&](int i) {
      if (!found_.operands[i].is_array()) return true;
      const Shape shape = padded(found_.operands[i].array().shape(), found_.shape.size());
      return rows::line_shape(shape, found_.axes) == shape;
    };
    const bool per_line = !result.reductions.empty() && std::ranges::all_of(result.arguments, is_on_lines);
    const Shape placed = per_line ? rows::line_shape(found_.shape, found_.axes) : found_.shape;
    AxisSet dropped;
    if (per_line && shape_of(result).size() < placed.size()) {
      for (const int i : result.reductions)
        dropped |= inferred_[i].written.keepdims ? AxisSet() : axes_of(inferred_[i]);
    }
    found_.placed_shapes.push_back(placed);
    found_.result_shapes.push_back(without(placed, dropped));
  }

  const ShapeGraph& graph_;
  std::string_view name_;
  std::span<const Operand> operands_;
  Arrangement found_;
  std::vector<Inferred> inferred_;
  /// A reduction beside which arguments were moved.
  const Inferred* mover_ = nullptr;
};

Arrangement ShapeGraph::arrange(std::string_view name, std::span<const Operand> operands) const {
  return Call(*this, name, operands).arrange();
}

}  // namespace warploom::ops::fuse
