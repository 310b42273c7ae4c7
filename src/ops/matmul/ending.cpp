#include "ops/matmul/ending.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom {

std::shared_ptr<const ops::ElementFunction> TracedEpilogue::wrap(Definition definition) {
  return std::make_shared<ops::ElementFunction>(
      "epilogue", [definition = std::move(definition)](std::span<const Expr> x) {
        // The sum has the label of the dtype that it will be stored in, as in a fused function of the result.
        const Expr value = definition(x[0], x.subspan(1));
        require(is_complex(x[0].dtype()) || !is_complex(value.dtype()), "epilogue: gives {} for a result of {}",
                value.dtype(), x[0].dtype());
        return kernel::Exprs{cast(value, compute_dtype(x[0].dtype()))};
      });
}

namespace ops {

using kernel::matrix::TracedFinish;

TracedFinish trace_ending(std::string_view op, const Ending& ending, DType sum_dtype, const Array& result,
                          const Array& out) {
  require(ending.epilogue.defined() || ending.extra.empty(), "{}: extra is for an epilogue, but there is none", op);
  if (!ending.epilogue.defined() && ending.activation == Activation::none) return {};
  const Device device = result.device();
  const DType dtype = compute_dtype(result.dtype()) == sum_dtype || is_integer(sum_dtype) ? result.dtype() : sum_dtype;
  TracedFinish finish{.activation = ending.activation};
  std::vector<Operand> operands{empty({0}, {dtype, device})};
  for (const Operand& x : ending.extra) {
    operands.push_back(x);
    if (!x.is_array()) {
      finish.numbers.push_back(x.number());
      continue;
    }
    const Array& array = x.array();
    common_device(op, {result, array});
    require(broadcasts_to(array.shape(), result.shape()),
            "{}: extra has an array of {}, which does not broadcast to the result's {}", op, array.shape(),
            result.shape());
    const bool is_overwritten = out.defined() && runtime::may_overlap(array, out);
    finish.arrays.push_back(broadcast_to(is_overwritten ? copy(array) : array, result.shape()));
  }
  static const TracedEpilogue unchanged = [](const Expr& sum, std::span<const Expr>) { return sum; };
  finish.function = (ending.epilogue.defined() ? ending.epilogue : unchanged).function().traced(device, operands);
  return finish;
}

namespace {

struct ApartKey {
  const runtime::Context* device;
  kernel::Function function;
  Activation activation;
  DType sums;
  auto operator<=>(const ApartKey&) const = default;
};

/// The activation and then the function, of sums in this dtype.
kernel::Function as_one_function(const TracedFinish& ending, const Array& sums) {
  static std::mutex mutex;
  static auto& known = *new std::map<ApartKey, kernel::Function>;
  const std::lock_guard lock(mutex);
  constexpr std::size_t most_known = 256;
  if (known.size() >= most_known) known.clear();
  kernel::Function& whole = known[{&sums.device().context(), ending.function, ending.activation, sums.dtype()}];
  if (whole.defined()) return whole;
  std::vector<kernel::ValueType> types = ending.function.argument_types();
  const DType label = std::exchange(types[0].dtype, sums.dtype());
  return whole = {sums.device().info(), types, [&](std::span<const Expr> x) {
                    kernel::Exprs arguments(x.begin(), x.end());
                    arguments[0] = activate(kernel::expect_dtype(x[0], label), ending.activation);
                    return ending.function(arguments);
                  }};
}

}  // namespace

void apply_ending(const TracedFinish& ending, const Array& sums, const Array& out) {
  std::vector<Operand> operands{sums};
  auto array = ending.arrays.begin();
  auto number = ending.numbers.begin();
  for (const kernel::ValueType& type : std::span(ending.function.argument_types()).subspan(1))
    operands.push_back(type.firmness == Firmness::number ? Operand(*number++) : Operand(*array++));
  map_into("epilogue", as_one_function(ending, sums), operands, {&out, 1});
}

}  // namespace ops
}  // namespace warploom
