#include "warploom/search.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "calls.hpp"
#include "core/require.hpp"
#include "dist.hpp"
#include "exchange.hpp"
#include "warploom/registry.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using search::Index;
using OptionalGroup = std::optional<dist::Group>;

constexpr int pickle_version = 1;

/// Rows of which an Index may keep only a share. Those on the host stay there, so that only that share is uploaded.
Array rows_of(nb::handle rows, bool sharded, OptionalDevice device, DType dtype = float32) {
  const bool on_host = is_ndarray(rows) && if_array(rows) == nullptr;
  return asarray_beside(rows, dtype == float64, sharded && on_host ? OptionalDevice("cpu") : device);
}

/// Arrays must be on the device already; anything else is taken there.
Array argument_for(nb::handle object, const Index& index) {
  const Array* array = if_array(object);
  return array != nullptr ? *array : asarray_beside(object, index.dtype() == float64, index.device());
}

/// The host reads them. None gives no array.
Array ids_of(nb::handle ids) {
  if (ids.is_none()) return {};
  return asarray(PyAnySet_Check(ids.ptr()) ? nb::list(ids) : ids, {.device = "cpu"});
}

std::pair<Array, Array> queries_and_mask(const Index& index, std::string_view op, nb::handle queries, nb::handle mask) {
  return converted(index.group(), op, [&] {
    return std::pair(argument_for(queries, index), mask.is_none() ? Array() : argument_for(mask, index));
  });
}

void construct(Index* self, nb::handle base, const std::string& metric, const OptionalGroup& group,
               const DeviceLike& device, nb::handle ids, bool local) {
  search::IndexOptions options{.metric = metric, .group = group.value_or(dist::Group()), .local = local};
  const Array rows = converted(options.group, "Index", [&] {
    options.device = to_optional_device(device);
    options.ids = ids_of(ids);
    return rows_of(base, options.group.size() > 1, options.device);
  });
  if (!options.device && if_array(base) == nullptr && rows.device().backend() == "cpu") {
    options.device = default_device();
  }
  new (self) Index(without_gil([&] { return Index(rows, options); }));
}

void add(Index& self, nb::handle rows, nb::handle ids) {
  const auto given = converted(self.group(), "Index.add",
                               [&] { return std::pair(rows_of(rows, true, {}, self.dtype()), ids_of(ids)); });
  without_gil([&] { self.add(given.first, {given.second}); });
}

nb::object search_index(const Index& self, nb::handle queries, std::int64_t k, nb::handle mask, bool pad) {
  const auto given = queries_and_mask(self, "Index.search", queries, mask);
  const search::Neighbors found = without_gil([&] { return self.search(given.first, k, {given.second, pad}); });
  return result_class(registry::get("search.knn"))(found.scores, found.indices);
}

nb::object range_search(const Index& self, nb::handle queries, double radius, nb::handle mask) {
  const auto given = queries_and_mask(self, "Index.range_search", queries, mask);
  const search::Ranges found = without_gil([&] { return self.range_search(given.first, radius, {given.second}); });
  return result_class("range_search", {"offsets", "scores", "ids"})(found.offsets, found.scores, found.ids);
}

nb::tuple get_state(const Index& self) {
  require<Unsupported>(self.group().size() == 1, "Index: one that is spread over ranks cannot be pickled; use save");
  const search::IndexContents all = without_gil([&] { return self.contents(); });
  return nb::make_tuple(pickle_version, self.device(), all.metric, all.rows, all.ids, all.serials, all.added);
}

void set_state(Index& self, const nb::tuple& state) {
  const int version = nb::cast<int>(state[0]);
  require<Unsupported>(version <= pickle_version,
                       "Index: the pickle has version {}, newer than the {} that this release reads; upgrade Warploom",
                       version, pickle_version);
  const search::IndexContents all{nb::cast<std::string>(state[2]), asarray(state[3]), asarray(state[4]),
                                  asarray(state[5]), nb::cast<std::int64_t>(state[6])};
  new (&self) Index(without_gil([&, device = to_device(state[1])] { return Index::from_contents(all, {device}); }));
}

}  // namespace

void bind_search(nb::module_& module) {
  nb::module_ search = module.def_submodule("search", "Exact nearest neighbours, and k-means.");
  bind_kmeans(search);
  nb::class_<Index>(search, "Index", "A base that is searched many times. Rows that it shares must not change.")
      .def("__init__", construct, "base"_a, "metric"_a = "l2", nb::kw_only(), "group"_a = nb::none(),
           "device"_a = nb::none(), "ids"_a = nb::none(), "local"_a = false)
      .def("add", add, "rows"_a, "ids"_a = nb::none(),
           "Appends a copy of these rows. Without ids, a row's id is the number of rows added before it.")
      .def(
          "remove",
          [](Index& self, nb::handle ids) {
            without_gil([&, list = converted(self.group(), "Index.remove", [&] { return ids_of(ids); })] {
              self.remove(list);
            });
          },
          "ids"_a, "Removes the rows with these ids. An id that is unknown or repeated is refused.")
      .def(
          "reconstruct",
          [](const Index& self, nb::handle ids) {
            const Array list = converted(self.group(), "Index.reconstruct", [&] { return ids_of(ids); });
            return without_gil([&] { return self.reconstruct(list); });
          },
          "ids"_a, "The rows with these ids.")
      .def("search", search_index, "queries"_a, "k"_a, nb::kw_only(), "mask"_a = nb::none(), "pad"_a = false,
           nb::sig("def search(self, queries: object, k: int, *, mask: object | None = None, pad: bool = False) -> "
                   "_knn_result"),
           "Each query's k best scores, and their rows' ids. With pad, k may exceed the rows, and -1 fills the rest.")
      .def("range_search", range_search, "queries"_a, "radius"_a, nb::kw_only(), "mask"_a = nb::none(),
           nb::sig("def range_search(self, queries: object, radius: float, *, mask: object | None = None) -> "
                   "tuple[warploom.Array, warploom.Array, warploom.Array]"),
           "Every row whose score is better than the radius, as (offsets, scores, ids). Query q's lie from offsets[q] "
           "to offsets[q + 1], best first.")
      .def(
          "save",
          [](const Index& self, nb::handle path) { without_gil([&, name = to_path(path)] { self.save(name); }); },
          "path"_a, "Writes a .safetensors file. An interruption leaves the earlier file whole.")
      .def_static(
          "load",
          [](nb::handle path, const DeviceLike& device, const OptionalGroup& group) {
            const search::LoadOptions options{to_optional_device(device), group.value_or(dist::Group())};
            return without_gil([&, name = to_path(path)] { return Index::load(name, options); });
          },
          "path"_a, "device"_a = nb::none(), nb::kw_only(), "group"_a = nb::none(),
          "Reads what `save` wrote, onto any device.")
      .def("__getstate__", get_state)
      .def("__setstate__", set_state)
      .def("__len__", &Index::size, Waits())
      .def("__contains__", &Index::contains, "id"_a, Waits())
      .def("ids", &Index::ids, Waits(), "Every row's id, in the order in which they were added.")
      .def_prop_ro(
          "added", [](const Index& self) { return without_gil([&] { return self.added(); }); },
          "The number of rows ever added, which is the length of a mask.")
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
