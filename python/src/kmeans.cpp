#include "warploom/kmeans.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "calls.hpp"
#include "dist.hpp"
#include "exchange.hpp"

namespace warploom::python {
namespace {

nb::object kmeans(nb::handle x, std::int64_t k, nb::handle init, int iterations, double tolerance, std::int64_t seed,
                  const std::optional<dist::Group>& group, nb::handle progress) {
  search::KmeansOptions options{
      .iterations = iterations, .tolerance = tolerance, .seed = seed, .group = group.value_or(dist::Group())};
  // Also the place where Ctrl-C gets through.
  options.progress = [progress](int iteration, double inertia) {
    const AcquiredGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(iteration, inertia);
  };
  const Array rows = converted(options.group, "kmeans", [&] {
    const Array array = asarray(x);
    if (nb::isinstance<nb::str>(init)) {
      options.init = nb::cast<std::string>(init);
    } else {
      options.centres = asarray_beside(init, array.dtype() == float64, array.device());
    }
    return array;
  });
  const search::Clusters found = without_gil([&] { return search::kmeans(rows, k, options); });
  return result_class("kmeans", {"centres", "labels", "inertia"})(found.centres, found.labels, found.inertia);
}

}  // namespace

void bind_kmeans(nb::module_& search) {
  using namespace nb::literals;
  search.def(
      "kmeans", kmeans, "x"_a, "k"_a, nb::kw_only(), "init"_a = "k-means++", "iterations"_a = 25, "tolerance"_a = 1e-4,
      "seed"_a = 0, "group"_a = nb::none(), "progress"_a = nb::none(),
      nb::sig("def kmeans(x: object, k: int, *, init: object = 'k-means++', iterations: int = 25, "
              "tolerance: float = 0.0001, seed: int = 0, group: warploom.dist.Group | None = None, "
              "progress: object | None = None) -> tuple[warploom.Array, warploom.Array, float]"),
      "Clusters the rows of x by Lloyd's algorithm, and gives (centres, labels, inertia).\n\n"
      "init is \"k-means++\", \"random\" or the first centres. progress(iteration, inertia) is called after each "
      "iteration. With a group, each rank passes its own rows.");
}

}  // namespace warploom::python
