#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <span>

#include "warploom/device.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::lang {
struct TracedFunction;
}

namespace warploom::kernel {

struct ValueType {
  DType dtype = float32;
  Firmness firmness = Firmness::array;
  auto operator<=>(const ValueType&) const = default;
};

/// A function of scalars, traced once for one device and then inlined wherever kernels call it. It holds no reference
/// to the code that made it, and two that compute the same compare equal, so it can be part of a kernel's Spec.
class Function {
 public:
  using Definition = std::function<Exprs(std::span<const Expr>)>;

  Function() = default;
  /// Runs `definition` now. It may use variables and control flow, and declare `input` buffers for look-up tables.
  Function(const DeviceInfo& device, std::span<const ValueType> arguments, const Definition& definition);

  bool defined() const { return traced_ != nullptr; }
  const std::vector<ValueType>& argument_types() const;
  const std::vector<ValueType>& result_types() const;
  /// A measure of its cost.
  int instruction_count() const;

  /// Inlines it. Arguments are cast to their types; `buffers` stand for the inputs that it declared, in order.
  Exprs operator()(std::span<const Expr> arguments, std::span<const Buffer> buffers = {}) const;

  std::strong_ordering operator<=>(const Function& other) const;
  bool operator==(const Function& other) const { return (*this <=> other) == 0; }

 private:
  std::shared_ptr<const lang::TracedFunction> traced_;
};

}  // namespace warploom::kernel
