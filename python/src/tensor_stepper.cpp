// Steps on PyTorch's tensors. A step costs one look at each: all else is worked out once, and watched for changes.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/require.hpp"
#include "exchange.hpp"
#include "ops/optim/stepper.hpp"
#include "runtime/access.hpp"
#include "runtime/recording.hpp"
#include "tensors.hpp"

namespace warploom::python {
namespace {

using namespace ops::optim;

/// Remembers which objects some dicts and lists hold.
class Watch {
 public:
  explicit Watch(std::vector<nb::object> containers) : containers_(std::move(containers)) {
    visit([&](PyObject* item) { items_.push_back(nb::borrow(item)); });
  }

  bool unchanged() const {
    std::size_t seen = 0;
    bool same = true;
    visit([&](PyObject* item) { same &= seen < items_.size() && items_[seen++].ptr() == item; });
    return same && seen == items_.size();
  }

 private:
  template <class Visitor>
  void visit(const Visitor& see) const {
    for (const nb::object& container : containers_) {
      see(container.ptr());
      if (!PyDict_Check(container.ptr())) {
        for (const nb::handle item : container) see(item.ptr());
        continue;
      }
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(container.ptr(), &position, nullptr, &value) != 0;) see(value);
    }
  }

  std::vector<nb::object> containers_;
  std::vector<nb::object> items_;
};

/// PyTorch checks signs only when an optimizer is made, and its schedulers may end a little below 0.
Settings checked_settings(Method method, const Settings& given, Negatives negatives = Negatives::allowed) {
  return changed_settings(method, default_settings(method), given, negatives);
}

class TensorStepper {
 public:
  /// A parameter, its state and the number of its group.
  using Entry = std::tuple<nb::object, nb::dict, int>;

  TensorStepper(const std::string& name, Device device, const std::vector<Entry>& entries,
                const std::vector<Settings>& settings, bool stochastic_rounding, std::uint32_t seed,
                const std::optional<dist::Group>& group)
      : method_(parse_method(name)), device_(device), settings_(checked(settings)) {
    std::vector<Member> members;
    for (const auto& [tensor, state, group_number] : entries)
      members.push_back(track(tensor, state, group_number, stochastic_rounding));
    check_parameters(method_, members);
    stepper_.emplace(method_, std::move(members), settings_, seed, group.value_or(dist::Group()));
  }

  /// False, with nothing changed, if these settings call for other state.
  bool set_settings(const std::vector<Settings>& given) {
    std::vector<Settings> settings = checked(given);
    if (!std::ranges::equal(settings, settings_, {}, planes_of(), planes_of())) return false;
    stepper_->set_settings(settings);
    settings_ = std::move(settings);
    return true;
  }

  /// Whether every parameter and state tensor still lies as it did.
  bool is_current() const {
    return std::ranges::all_of(tracked_, [&](const Tracked& x) { return read_.place(x.tensor) == x.place; });
  }

  /// Returns the parameters that had gradients.
  nb::typed<nb::list, nb::any> step(nb::handle grad_scale, nb::handle found_inf, std::optional<double> max_grad_norm,
                                    bool skip_nonfinite, nb::handle join_shards) {
    StepRequest request{{.max_grad_norm = max_grad_norm, .skip_nonfinite = skip_nonfinite}};
    if (!grad_scale.is_none()) request.grad_scale = view_of(grad_scale, device_);
    if (!found_inf.is_none()) request.veto = view_of(found_inf, device_);
    if (!join_shards.is_none()) {
      request.join_shards = [join_shards](const Array& norms) {
        const AcquiredGil gil;
        join_shards(norms);
      };
    }
    // A replay uses the tensors long after this call, so the graph has to hold them.
    const bool is_captured = runtime::Recording::current() != nullptr;
    if (is_captured) {
      for (const Tracked& x : tracked_) runtime::note_write(from_dlpack(x.tensor));
    }
    if (const auto addresses = is_captured || method_ == Method::muon ? std::nullopt : plain_addresses()) {
      without_gil([&] { stepper_->step(*addresses, request); });
    } else {
      without_gil([&, grads = shared_gradients()] { stepper_->step(grads, request); });
    }
    nb::list updated;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (stepper_->had_gradient(i)) updated.append(parameters_[i].tensor);
    }
    return updated;
  }

  const Stepper& stepper() const { return *stepper_; }

 private:
  struct Tracked {
    nb::object tensor;
    TensorPlace place;
  };

  std::function<Streams(const Settings&)> planes_of() const {
    return [method = method_](const Settings& settings) { return kept_planes(method, settings, float32, false); };
  }

  std::vector<Settings> checked(const std::vector<Settings>& given) const {
    std::vector<Settings> result;
    for (const Settings& settings : given) result.push_back(checked_settings(method_, settings));
    return result;
  }

  Array track_place(nb::handle tensor) {
    Array view = view_of(tensor, device_);
    const std::optional<TensorPlace> place = read_.place(tensor);
    require<Unsupported>(place.has_value(), "warploom.torch: the memory of a {} cannot be shared",
                         nb::inst_name(tensor).c_str());
    tracked_.push_back({nb::borrow(tensor), *place});
    return view;
  }

  Member track(const nb::object& tensor, const nb::dict& state, int group, bool stochastic_rounding) {
    Member member{.param = track_place(tensor), .group = group};
    const Array& x = member.param;
    const Strides strides = state_strides(x);
    parameters_.push_back(tracked_.back());
    has_gaps_ |= !lies_as(x, strides);
    member.stochastic = stochastic_rounding && is_half(x.dtype());
    for (int plane = 0; plane < plane_count; ++plane) {
      const std::string name(plane_name(method_, plane));
      if (!state.contains(name.c_str())) continue;
      const Array& y = member.planes[plane] = track_place(state[name.c_str()]);
      ensure(y.shape() == x.shape() && y.dtype() == compute_dtype(x.dtype()) && y.device() == x.device() &&
                 lies_as(y, strides),
             "the state is laid out for its parameter");
    }
    return member;
  }

  /// Nothing unless every gradient has its parameter's dtype and memory order, as those from autograd do.
  std::optional<std::vector<std::int64_t>> plain_addresses() const {
    if (has_gaps_) return {};
    std::vector<std::int64_t> addresses(parameters_.size(), no_gradient);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const nb::object grad = read_.grad(parameters_[i].tensor);
      if (grad.is_none()) continue;
      const std::optional<TensorPlace> place = read_.place(grad);
      const TensorPlace& own = parameters_[i].place;
      if (!place || place->layout != own.layout || (place->address == 0 && own.address != 0)) return {};
      addresses[i] = place->address;
    }
    return addresses;
  }

  std::vector<Array> shared_gradients() const {
    std::vector<Array> grads;
    for (const Tracked& p : parameters_) {
      const nb::object grad = read_.grad(p.tensor);
      grads.push_back(grad.is_none() ? Array() : shared_gradient(grad));
    }
    return grads;
  }

  Array shared_gradient(const nb::object& grad) const {
    const nb::object values = grad.attr("resolve_neg")();
    const Array view = view_of(values, device_);
    const bool must_be_held = !values.is(grad) || runtime::Recording::current() != nullptr;
    return must_be_held ? from_dlpack(values) : view;
  }

  Method method_;
  Device device_;
  std::vector<Settings> settings_;
  TensorReader read_;
  std::vector<Tracked> tracked_;
  std::vector<Tracked> parameters_;
  /// Whether any parameter lies unlike its state.
  bool has_gaps_ = false;
  std::optional<Stepper> stepper_;
};

/// The names of a parameter's state, and what each holds at first.
std::map<std::string, double> initial_state(const std::string& name, const Settings& given, DType dtype,
                                            bool master_weights) {
  const Method method = parse_method(name);
  const Settings settings = checked_settings(method, given);
  std::map<std::string, double> state;
  for (int plane = 0; plane < plane_count; ++plane) {
    if (has(kept_planes(method, settings, dtype, master_weights), plane))
      state.emplace(plane_name(method, plane), initial_value(settings, plane));
  }
  return state;
}

}  // namespace

void bind_tensor_stepper(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "check_settings",
      [](const std::string& name, const Settings& given, bool is_new) {
        checked_settings(parse_method(name), given, is_new ? Negatives::refused : Negatives::allowed);
      },
      "name"_a, "settings"_a, "is_new"_a);
  module.def("initial_state", initial_state);
  module.def("state_strides", [](nb::handle tensor, Device device) { return state_strides(view_of(tensor, device)); });
  nb::class_<Watch>(module, "Watch").def(nb::init<std::vector<nb::object>>()).def("unchanged", &Watch::unchanged);
  nb::class_<TensorStepper>(module, "TensorStepper")
      .def(nb::init<const std::string&, Device, const std::vector<TensorStepper::Entry>&, const std::vector<Settings>&,
                    bool, std::uint32_t, const std::optional<dist::Group>&>())
      .def("set_settings", &TensorStepper::set_settings)
      .def("is_current", &TensorStepper::is_current)
      .def("step", &TensorStepper::step, "grad_scale"_a.none(), "found_inf"_a.none(), "max_grad_norm"_a.none(),
           "skip_nonfinite"_a, "join_shards"_a.none())
      .def("step_counts", [](const TensorStepper& self) { return self.stepper().step_counts(); })
      .def("grad_norm", [](const TensorStepper& self) { return if_defined(self.stepper().grad_norm()); })
      .def("skipped", [](const TensorStepper& self) { return if_defined(self.stepper().skipped()); });
}

}  // namespace warploom::python
