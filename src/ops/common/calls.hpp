#pragma once

#include <optional>

#include "warploom/operand.hpp"
#include "warploom/reduce.hpp"
#include "warploom/registry.hpp"

// From the arguments of a call by name to the types of the C++ functions. None gives an empty optional.
namespace warploom::ops {

inline Operand operand_of(const registry::Value& value) {
  if (const auto* array = std::get_if<Array>(&value)) return *array;
  return std::get<Scalar>(value);
}

inline std::optional<Operand> optional_operand(const registry::Call& call, std::string_view name) {
  return call.has(name) ? std::optional(operand_of(call.value(name))) : std::nullopt;
}

inline std::optional<std::int64_t> optional_integer(const registry::Call& call, std::string_view name) {
  return call.has(name) ? std::optional(call.integer(name)) : std::nullopt;
}

inline std::optional<Dims> optional_dims(const registry::Call& call, std::string_view name) {
  return call.has(name) ? std::optional(call.dims(name)) : std::nullopt;
}

inline std::optional<int> optional_axis(const registry::Call& call) {
  return call.has("axis") ? std::optional(call.small_integer("axis")) : std::nullopt;
}

inline ReducedAxes reduced_axes(const registry::Call& call) {
  return call.has("axis") ? ReducedAxes(call.dims("axis")) : ReducedAxes();
}

}  // namespace warploom::ops
