#include "warploom/search.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "calls.hpp"
#include "exchange.hpp"
#include "warploom/registry.hpp"

namespace warploom::python {
namespace {

using search::Index;

/// Rows of which an Index may keep only a share. Those on the host stay there, so that only that share is uploaded.
Array rows_of(nb::handle rows, bool sharded, OptionalDevice device, DType dtype = float32) {
  const bool on_host = nb::hasattr(rows, "__array_interface__") && if_array(rows) == nullptr;
  return asarray_beside(rows, dtype == float64, sharded && on_host ? OptionalDevice("cpu") : device);
}

/// Arrays must be on the device already; anything else is taken there.
Array argument_for(nb::handle object, const Index& index) {
  const Array* array = if_array(object);
  return array != nullptr ? *array : asarray_beside(object, index.dtype() == float64, index.device());
}

}  // namespace

void bind_search(nb::module_& module) {
  using namespace nb::literals;
  nb::module_ search = module.def_submodule("search", "Exact nearest neighbours.");
  nb::class_<Index>(search, "Index", "A base that is searched many times. Rows that it shares must not change.")
      .def(
          "__init__",
          [](Index* self, nb::handle base, const std::string& metric, const std::optional<dist::Group>& group,
             const DeviceLike& device) {
            search::IndexOptions options{metric, group.value_or(dist::Group()), to_optional_device(device)};
            const Array rows = rows_of(base, options.group.size() > 1, options.device);
            if (!options.device && if_array(base) == nullptr && rows.device().backend() == "cpu") {
              options.device = default_device();
            }
            new (self) Index(without_gil([&] { return Index(rows, options); }));
          },
          "base"_a, "metric"_a = "l2", nb::kw_only(), "group"_a = nb::none(), "device"_a = nb::none())
      .def(
          "add",
          [](Index& self, nb::handle rows) {
            const Array array = rows_of(rows, true, {}, self.dtype());
            without_gil([&] { self.add(array); });
          },
          "rows"_a, "Appends a copy of these rows, which take the next indices.")
      .def(
          "search",
          [](const Index& self, nb::handle queries, std::int64_t k, nb::handle mask) {
            const Array array = argument_for(queries, self);
            const search::SearchOptions options{mask.is_none() ? Array() : argument_for(mask, self)};
            const search::Neighbors found = without_gil([&] { return self.search(array, k, options); });
            return result_class(registry::get("search.knn"))(found.scores, found.indices);
          },
          "queries"_a, "k"_a, nb::kw_only(), "mask"_a = nb::none(),
          nb::sig("def search(self, queries: object, k: int, *, mask: object | None = None) -> _knn_result"),
          "Each query's k best scores, and their rows' indices.")
      .def("__len__", &Index::size, Waits())
      .def_prop_ro("dimension", &Index::dimension)
      .def_prop_ro("metric", &Index::metric)
      .def_prop_ro("dtype", &Index::dtype)
      .def_prop_ro("device", &Index::device)
      .def("__repr__", [](const Index& self) {
        return nb::str("Index(rows={}, dimension={}, metric={!r}, device={!r})")
            .format(without_gil([&] { return self.size(); }), self.dimension(), self.metric(), self.device().str());
      });
}

}  // namespace warploom::python
