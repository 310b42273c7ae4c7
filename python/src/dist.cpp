#include "dist.hpp"

#include <nanobind/stl/string.h>

#include "exchange.hpp"

namespace warploom::python {
namespace {

using dist::Group;

/// One array or several, to be written where they lie.
std::vector<Array> shared_arrays(nb::handle arrays) {
  if (nb::hasattr(arrays, "__dlpack__")) return {asarray(arrays, {.copy = false, .detaches = true})};
  std::vector<Array> result;
  for (const nb::handle x : arrays) result.push_back(asarray(x, {.copy = false, .detaches = true}));
  return result;
}

}  // namespace

void bind_dist(nb::module_& module) {
  using namespace nb::literals;
  nb::module_ dist = module.def_submodule("dist", "Several processes working together, on MPI and NCCL.");
  nb::class_<Group>(dist, "Group", "The processes of one job. Every rank makes the same calls in the same order.")
      .def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("local_rank", &Group::local_rank, "This process's place among those on its machine.")
      .def(
          "all_reduce",
          [](const Group& self, nb::handle arrays, const std::string& op) {
            const auto shared = converted(self, "all_reduce", [&] { return shared_arrays(arrays); });
            without_gil([&] { self.all_reduce(shared, {op}); });
          },
          "arrays"_a, "op"_a = "mean", "Replaces each array by its mean, sum, min or max over the ranks.")
      .def(
          "broadcast",
          [](const Group& self, nb::handle arrays, int root) {
            const auto shared = converted(self, "broadcast", [&] { return shared_arrays(arrays); });
            without_gil([&] { self.broadcast(shared, {root}); });
          },
          "arrays"_a, "root"_a = 0, "Overwrites each array with the root's.")
      .def(
          "all_gather",
          [](const Group& self, nb::handle x) {
            const Array array = converted(self, "all_gather", [&] { return asarray(x, {.detaches = true}); });
            return without_gil([&] { return self.all_gather(array); });
          },
          "x"_a, "Every rank's x, stacked along a new first axis.")
      .def("barrier", &Group::barrier, Waits(), "Returns once every rank has called it.")
      .def("__deepcopy__", [](const Group& self, nb::handle /*memo*/) { return self; })
      .def("__repr__",
           [](const Group& self) { return nb::str("Group(rank={}, size={})").format(self.rank(), self.size()); });
  dist.def("init", dist::init, Waits(), "The processes that mpirun started, or this one alone without it.");
}

}  // namespace warploom::python
