#include "backends/cpu/listing.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/chain.hpp"
#include "core/require.hpp"

namespace warploom::backends::cpu {
namespace {

/// Keeps index arithmetic from turning a known base or stride into an unknown one.
std::optional<Register> integer_identity(Math math, Register a, Register b, Register one) {
  if (math == Math::add && a == zero) return b;
  if ((math == Math::add || math == Math::subtract) && b == zero) return a;
  if (math != Math::multiply) return {};
  if (a == zero || b == one) return a;
  if (b == zero || a == one) return b;
  return {};
}

/// A ramp whose stride is the absent second operand.
StepFunction spread_function(DType dtype) { return loop_function(Math::ramp, dtype); }

}  // namespace

Listing::Listing() {
  constant(0);
  add({});                   // group_id_register
  add({.invariant = true});  // group_count_register
}

Register Listing::add(const RegisterInfo& info) {
  registers.push_back(info);
  return static_cast<Register>(registers.size()) - 1;
}

Register Listing::constant(std::uint64_t bits) {
  const auto [entry, is_new] = constants_.try_emplace(bits);
  if (is_new) entry->second = add({.invariant = true, .constant = true, .bits = bits});
  return entry->second;
}

Shape Listing::shape_of(const Step& step) const {
  return (is_scalar(step.in[0]) ? 1 : 0) | (is_scalar(step.in[1]) ? 2 : 0) | (is_scalar(step.in[2]) ? 4 : 0);
}

Register Listing::define(Math math, DType dtype, Step step, int bytes) {
  ensure(step.run != nullptr, "the cpu back end has this operation for this dtype");
  const bool invariant =
      std::all_of(step.in.begin(), step.in.end(), [&](Register r) { return registers[r].invariant; });
  if (invariant) {
    const auto [entry, is_new] = invariants_.try_emplace({math, dtype, step.in}, registers.size());
    if (!is_new) return entry->second;
  }
  step.result = add({.bytes = bytes, .invariant = invariant});
  (invariant ? prologue : body).push_back({Node::Role::math, step, math, dtype});
  return step.result;
}

Register Listing::ramp(DType dtype, Register base, Register stride) {
  dtype = canonical_dtype(Math::ramp, dtype);
  return define(Math::ramp, dtype, {.run = loop_function(Math::ramp, dtype), .in = {base, stride}}, itemsize(dtype));
}

Register Listing::as_lanes(Register value, DType dtype) {
  if (!is_scalar(value)) return value;
  dtype = canonical_dtype(Math::copy, dtype);
  return define(Math::copy, dtype, {.run = spread_function(dtype), .in = {value}}, itemsize(dtype));
}

Register Listing::math(Math math, DType dtype, Register a, Register b, Register c) {
  dtype = canonical_dtype(math, dtype);
  if (is_integer(dtype)) {
    if (const auto same = integer_identity(math, a, b, constant(1))) return *same;
  }
  if (commutes(math) && is_scalar(a)) std::swap(a, b);
  Step step{.in = {a, b, c}};

  if (shape_of(step) == all_scalars) {
    step.run = scalar_function(math, dtype);
    if (step.run == nullptr || !registers[a].constant || !registers[b].constant || !registers[c].constant) {
      const Register result = define(math, dtype, step, 0);
      if (is_integer(dtype)) note_sum(result, math, a, b);
      return result;
    }
    Slot slots[] = {{registers[a].bits}, {registers[b].bits}, {registers[c].bits}};
    Frame frame{.slots = slots};
    step.run({.result = 0, .in = {0, 1, 2}}, frame);
    return constant(slots[0].bits);
  }

  // A link takes scalars as they are, and replaces the function chosen here.
  const bool linked = has_links(math, dtype);
  step.run = vector_function(math, dtype, shape_of(step));
  for (int k = 0; !linked && step.run == nullptr && k < operand_count(math); ++k) {
    step.in[k] = as_lanes(step.in[k], math == Math::select && k == 0 ? bool_ : dtype);
    step.run = vector_function(math, dtype, shape_of(step));
  }
  if (step.run == nullptr) step.run = loop_function(math, dtype);
  return define(math, dtype, step, result_bytes(math, dtype));
}

Register Listing::survey(Register offsets) {
  const auto [entry, is_new] = surveys_.try_emplace(offsets);
  if (is_new) {
    entry->second = add({.bytes = 8, .invariant = true});
    prologue.push_back(
        {Node::Role::across_lanes, {.run = survey_function(), .result = entry->second, .in = {offsets}}});
  }
  return entry->second;
}

Listing::Sum Listing::as_sum(Register value) const {
  if (registers[value].constant) return {zero, static_cast<std::uint32_t>(registers[value].bits)};
  const auto known = sums_.find(value);
  return known != sums_.end() ? known->second : Sum{value};
}

void Listing::note_sum(Register result, Math math, Register first, Register second) {
  if (registers[first].constant) std::swap(first, second);
  const auto name = [&](Register x, Register y) { return rests_.try_emplace({math, x, y}, result).first->second; };
  const Sum a = as_sum(first), b = as_sum(second);
  if (math == Math::add) {
    const auto [lesser, greater] = std::minmax(a.rest, b.rest);
    sums_[result] = {lesser == zero ? greater : name(lesser, greater), a.constant + b.constant};
  } else if (math == Math::multiply && registers[second].constant) {
    sums_[result] = {name(a.rest, second), a.constant * b.constant};
  }
}

bool Listing::follows(Register first, Register second) const {
  const Sum a = as_sum(first), b = as_sum(second);
  return a.rest == b.rest && b.constant - a.constant == 1;
}

void Listing::copy(Register to, Register from, DType dtype) {
  dtype = canonical_dtype(Math::copy, dtype);
  Step step{.result = to, .in = {from}};
  if (is_scalar(to)) {
    step.run = scalar_function(Math::copy, dtype);
  } else {
    step.run = is_scalar(from) ? spread_function(dtype) : loop_function(Math::copy, dtype);
  }
  body.push_back({Node::Role::math, step, Math::copy, dtype});
}

}  // namespace warploom::backends::cpu
