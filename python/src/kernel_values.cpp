// Threads, collectives, and the functions that are one instruction. The elementwise ops are `warploom`'s own.
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "kernel.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/random.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using kernel::Exprs;
using kernel::Team;

template <class>
using AsTraced = Traced;

template <class... Values>
auto taking_traced(Expr (*function)(const Values&...)) {
  return [function](const AsTraced<Values>&... values) { return function(values...); };
}

kernel::Combine to_combine(const nb::callable& combine) {
  return [combine](const Expr& a, const Expr& b) { return to_expr("combine", combine(wrap(a), wrap(b))); };
}

nb::object team_reduce(Team team, const Traced& value, const nb::callable& combine) {
  if (!nb::isinstance<nb::tuple>(value)) return wrap(kernel::team_reduce(team, value, to_combine(combine)));
  return wrap(kernel::team_reduce(team, to_exprs(value),
                                  [&](const Exprs& a, const Exprs& b) { return to_exprs(combine(wrap(a), wrap(b))); }));
}

/// A sum of bools counts them, as `wl.sum` does.
Expr addend(const Expr& x) { return x.dtype() == bool_ ? cast(x, int32) : x; }

std::pair<Expr, Expr> as_pair(const kernel::Scan& scan) { return {scan.before, scan.total}; }

void bind_threads(nb::module_& module) {
  module.def("target", [] { return kernel::target(); }, "The DeviceInfo of the device for which this is being traced.");
  module.def("workgroup_size", kernel::workgroup_size, "A Python int.");
  module.def("local_id", kernel::local_id, "This thread's place in its workgroup.");
  module.def("group_id", kernel::group_id, "This workgroup's place in the launch.");
  module.def("group_count", kernel::group_count, "The launch's number of workgroups.");
  module.def("global_id", kernel::global_id, "dtype"_a = "int32", "group_id() * workgroup_size() + local_id().");
  module.def(
      "barrier", [] { kernel::barrier(caller()); },
      "Waits for the whole workgroup, whose earlier stores it then sees. Every thread must reach it.");
  module.def(
      "fence", [] { kernel::fence(caller()); },
      "Orders this thread's accesses to arrays for the whole device. Needs the capability `fences`.");
  module.def(
      "assume_uniform", [](const Traced& x) { return kernel::assume_uniform(x, caller()); }, "x"_a,
      "Promises that every thread of the workgroup holds the same value, so that it may guard a barrier.");
  module.def("shuffle", taking_traced(kernel::shuffle), "value"_a, "lane"_a,
             "The value of the thread at that lane of this subgroup, all of which must call it.");
  module.def(
      "shuffle_xor", [](const Traced& value, int mask) { return kernel::shuffle_xor(value, mask); }, "value"_a,
      "mask"_a, "The value of the thread whose lane differs from this one's by the bits in `mask`.");
  module.def("subgroup_any", taking_traced(kernel::subgroup_any), "condition"_a, "Whether it holds in any lane.");
}

void bind_collectives(nb::module_& module) {
  nb::class_<Team>(module, "Team",
                   "Splits the workgroup into teams of `size` threads whose local ids are `stride` apart.")
      .def(nb::init<int, int>(), "size"_a, "stride"_a = 1)
      .def("member", &Team::member, "This thread's place in its team.")
      .def("index", &Team::index, "Its team's place in the workgroup.");
  module.def("team_reduce", team_reduce, "team"_a, "value"_a, "combine"_a,
             "Combines a value, or a tuple of them, across each team. Every thread of the workgroup must call it.");
  module.def(
      "team_sum", [](Team team, const Traced& value) { return kernel::team_sum(team, addend(value)); }, "team"_a,
      "value"_a);
  module.def(
      "workgroup_reduce",
      [](const Traced& value, const nb::callable& combine) {
        return team_reduce({kernel::workgroup_size()}, value, combine);
      },
      "value"_a, "combine"_a, "As `team_reduce`, across the workgroup: `k.workgroup_reduce(x, wl.maximum)`.");
  module.def("workgroup_sum", [](const Traced& value) { return kernel::workgroup_sum(addend(value)); }, "value"_a);
  module.def(
      "team_exclusive_scan",
      [](int size, const Traced& value, const Traced& identity, const nb::callable& combine) {
        return as_pair(kernel::team_exclusive_scan(size, value, identity, to_combine(combine)));
      },
      "size"_a, "value"_a, "identity"_a, "combine"_a,
      "(the values of all earlier threads combined, those of all), in each team of `size` consecutive threads.");
  module.def(
      "workgroup_exclusive_scan",
      [](const Traced& value, const Traced& identity, const nb::callable& combine) {
        return as_pair(kernel::workgroup_exclusive_scan(value, identity, to_combine(combine)));
      },
      "value"_a, "identity"_a, "combine"_a, "As `team_exclusive_scan`, across the workgroup.");
  module.def(
      "workgroup_exclusive_sum",
      [](const Traced& value) { return as_pair(kernel::workgroup_exclusive_sum(addend(value))); }, "value"_a,
      "(the sum over all earlier threads, the sum over all).");
}

}  // namespace

Exprs to_exprs(nb::handle sequence) {
  Exprs values;
  for (const nb::handle value : sequence) values.push_back(to_expr("kernel", value));
  return values;
}

void bind_kernel_values(nb::module_& module) {
  bind_threads(module);
  bind_collectives(module);
  module.def("constant", kernel::constant, "value"_a, "dtype"_a, "A number with a dtype of its own.");
  module.def(
      "cast", [](const Traced& x, DType dtype) { return cast(x, dtype); }, "x"_a, "dtype"_a,
      "As `astype`, of numbers too.");
  module.def(
      "bitcast", [](const Traced& x, DType dtype) { return kernel::bitcast(x, dtype); }, "x"_a, "dtype"_a,
      "The same bits as another dtype of that size.");
  module.def("select", taking_traced(kernel::select), "condition"_a, "if_true"_a, "if_false"_a,
             "Both sides are evaluated, loads included: guard a load with `when`, or clamp its index.");
  module.def("min", taking_traced(kernel::min), "a"_a, "b"_a, "Either operand if one is NaN, unlike `wl.minimum`.");
  module.def("max", taking_traced(kernel::max), "a"_a, "b"_a, "Either operand if one is NaN, unlike `wl.maximum`.");
  module.def("fma", taking_traced(kernel::fma), "a"_a, "b"_a, "c"_a, "a * b + c, rounded once on most devices.");
  module.def("multiply_high", taking_traced(kernel::multiply_high), "a"_a, "b"_a,
             "The upper half of a uint32 product.");
  module.def("count_leading_zeros", taking_traced(kernel::count_leading_zeros), "x"_a, "Of a uint32.");
  module.def("approximate_exp2", taking_traced(kernel::approximate_exp2), "x"_a,
             "One instruction, where there is one.");
  module.def("approximate_reciprocal", taking_traced(kernel::approximate_reciprocal), "x"_a,
             "One instruction, where there is one.");
  module.def(
      "philox",
      [](const std::array<Traced, 4>& counter, const std::array<Traced, 2>& key, int rounds) {
        return kernel::philox({counter[0], counter[1], counter[2], counter[3]}, {key[0], key[1]}, rounds);
      },
      "counter"_a, "key"_a, "rounds"_a = 10, "Four random uint32, from a counter of four words and a key of two.");
  module.def("unit_interval", taking_traced(kernel::unit_interval), "word"_a, "A float32 in [0, 1), from a uint32.");
  module.def(
      "comment", [](const std::string& text) { kernel::comment(text); }, "text"_a, "A line in the printed source.");
}

}  // namespace warploom::python
