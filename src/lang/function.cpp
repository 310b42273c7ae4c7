#include "warploom/kernel/function.hpp"

#include <tuple>

#include "lang/outline.hpp"
#include "lang/trace.hpp"

namespace warploom {
namespace lang {

/// Kernels inline the expanded form, and other functions the outline, so that they can be differentiated in turn.
struct TracedFunction {
  Outline outline;
  Outline expanded;
};

}  // namespace lang

namespace kernel {

Function::Function(const DeviceInfo& device, std::span<const ValueType> arguments, const Definition& definition) {
  auto traced = std::make_shared<lang::TracedFunction>();
  traced->outline = lang::trace_outline("function", device, arguments, definition);
  const auto expand = [&](std::span<const Expr> values) {
    std::vector<Buffer> buffers;
    for (const ir::Memory& memory : traced->outline.code.memories) {
      if (memory.space == ir::Space::buffer) buffers.push_back(input(memory.name, memory.dtype));
    }
    return traced->outline(values, buffers);
  };
  traced->expanded = traced->outline.primitives.empty()
                         ? traced->outline
                         : lang::trace_outline("function", device, arguments, expand, lang::Calls::expanded);
  traced_ = std::move(traced);
}

const std::vector<ValueType>& Function::argument_types() const { return traced_->outline.argument_types; }
const std::vector<ValueType>& Function::result_types() const { return traced_->outline.result_types; }
int Function::instruction_count() const { return static_cast<int>(traced_->expanded.code.values.size()); }

Exprs Function::operator()(std::span<const Expr> arguments, std::span<const Buffer> buffers) const {
  return (lang::Trace::current().primitives != nullptr ? traced_->outline : traced_->expanded)(arguments, buffers);
}

std::strong_ordering Function::operator<=>(const Function& other) const {
  if (!defined() || !other.defined()) return defined() <=> other.defined();
  return std::tie(traced_->expanded.identity, traced_->outline.identity) <=>
         std::tie(other.traced_->expanded.identity, other.traced_->outline.identity);
}

}  // namespace kernel
}  // namespace warploom
