#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "ops/fuse/shapes.hpp"
#include "ops/rows/rows.hpp"

namespace warploom::ops::fuse {

/// Refuses a function of more than `rows::instruction_limit`, once exp and its like are written out.
void require_compilable(const lang::Outline& outline, const DeviceInfo& device);

/// A fused function on the row engine: one that uses its reductions' results, or any whose derivatives are wanted.
class FusedRows {
 public:
  using Changes = FusedTraces::Changes;

  FusedRows(Device device, lang::Outline outline, const std::vector<WrittenAxes>& written,
            bool over_everything = false);

  // As FusedTraces' own.
  std::vector<Array> call(std::span<const Operand> operands, std::span<const Array> out) const;
  std::vector<Array> vjp(Changes cotangents, std::span<const Operand> operands, std::span<const int> wanted) const;
  std::vector<Array> jvp(Changes tangents, std::span<const Operand> operands) const;

 private:
  /// What a derivative's trace depends on.
  struct Form {
    bool is_reverse = false;
    /// Of the arguments, then of the changes that were given.
    std::vector<kernel::ValueType> types{};
    /// For each of those changes, its result or argument.
    std::vector<int> changed{};
    /// For the reverse: each argument, then each result.
    std::vector<bool> per_line{};
    auto operator<=>(const Form&) const = default;
  };

  const std::string& name() const { return function_.outline().code.name; }
  const rows::RowFunction& derivative(const Form& form) const;
  std::vector<kernel::ValueType> types_of(const Arrangement& call) const;
  /// Appends a change in a value of this shape, as an operand that the engine sees with `placed`.
  void add_change(Arrangement& call, const Operand& change, const Shape& shape, const Shape& placed,
                  std::string_view role) const;
  std::vector<Array> run(const rows::RowFunction& function, const Arrangement& call, std::span<const Array> out) const;

  Device device_;
  ShapeGraph shapes_;
  rows::RowFunction function_;
  mutable std::mutex mutex_;
  mutable std::map<Form, rows::RowFunction> derivatives_;
};

}  // namespace warploom::ops::fuse
