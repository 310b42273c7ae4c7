#include "ops/elementwise/map_dense.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "runtime/binder.hpp"
#include "runtime/context.hpp"
#include "runtime/observer.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::ops {
namespace {

/// As many as `pack_types` holds, and with the result as many as any device binds.
constexpr std::size_t most_operands = 6;
/// Even in complex128, this many fit int32 indices and any device's bindings. Beyond it the host's time is hidden.
constexpr std::int64_t most_elements = 1 << 22;

bool is_dense(const Array& x, const runtime::View& like) {
  const runtime::View& view = x.view();
  return view.context == like.context && view.shape == like.shape && x.is_contiguous() && runtime::alignment(x) >= 16;
}

/// The view of an array among the inputs if the call is dense, or else null.
const runtime::View* dense_view(std::span<const Operand> inputs, const Array& out) {
  const runtime::View* first = nullptr;
  if (inputs.size() > most_operands) return nullptr;
  for (const Operand& input : inputs) {
    if (!input.is_array()) continue;
    const Array& x = input.array();
    if (first == nullptr) first = &x.view();
    if (!is_dense(x, *first)) return nullptr;
    if (out.defined() && runtime::may_overlap(x, out) && !runtime::same_elements(x, out)) return nullptr;
  }
  if (first == nullptr || first->size < 2 || first->size > most_elements) return nullptr;
  return !out.defined() || (is_dense(out, *first) && !runtime::is_read_only(out)) ? first : nullptr;
}

std::uint64_t pack_types(std::span<const Operand> inputs) {
  std::uint64_t types = 0;
  for (const Operand& input : inputs) {
    const DType dtype = input.is_array() ? input.array().dtype() : input.number().default_dtype();
    types = types << 8 | (input.is_array() ? 0x80 : 0x40) | static_cast<unsigned>(dtype);
  }
  return types;
}

}  // namespace

DenseMaps::Found DenseMaps::find(const ElementFunction& function, std::span<const Operand> inputs, Device device) {
  const std::uint64_t types = pack_types(inputs);
  const auto matches = [&](const Entry& entry) { return entry.types == types && entry.device == device; };
  {
    const std::lock_guard lock(mutex_);
    if (const auto entry = std::find_if(entries_.begin(), entries_.end(), matches); entry != entries_.end()) {
      if (auto compiled = entry->kernel.lock()) return {entry->result_dtype, {std::move(compiled), entry->tiling}};
    }
  }
  const kernel::Function traced = function.traced(device, inputs);
  std::vector<DType> dtypes{traced.result_types()[0].dtype};
  for (const Operand& input : inputs) {
    if (input.is_array()) dtypes.push_back(input.array().dtype());
  }
  const DenseKernel kernel = dense_kernel(function.name(), device, traced, dtypes);
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, matches);
  entries_.push_back({device, types, dtypes[0], kernel.tiling, kernel.compiled});
  return {dtypes[0], kernel};
}

Array DenseMaps::try_map(const ElementFunction& function, std::span<const Operand> inputs, const Array& out) {
  const runtime::View* view = dense_view(inputs, out);
  if (view == nullptr || !runtime::choices_are_free() || runtime::Recording::current() != nullptr) return {};
  const Device device(*view->context);
  const auto [dtype, kernel] = find(function, inputs, device);
  if (out.defined() && out.dtype() != dtype) return {};
  Array result =
      out.defined() ? out : runtime::empty_strided(view->shape, row_major_strides(view->shape), dtype, device);

  runtime::Binder binder(*kernel.compiled, device, inputs.size() + 3);
  binder.add(result);
  for (const Operand& input : inputs) {
    if (input.is_array()) binder.add(input.array());
  }
  for (const Operand& input : inputs) {
    if (!input.is_array()) binder.add(input.number());
  }
  binder.add(view->size);
  binder.add(kernel.tiling.whole_tiles(view->size));
  view->context->driver().launch(*kernel.compiled->program, kernel.tiling.workgroups(view->size), binder.bound());
  return result;
}

}  // namespace warploom::ops
