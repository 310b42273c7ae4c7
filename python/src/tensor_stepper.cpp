// Steps on PyTorch's tensors through Python's own interface, so that nothing is compiled against PyTorch. A step costs
// a few attribute reads for each tensor: all else is worked out once, and watched for changes.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "exchange.hpp"
#include "ops/optim/stepper.hpp"
#include "optim.hpp"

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

/// Reads tensors by interned names.
class TensorReader {
 public:
  nb::object grad(nb::handle x) const { return nb::getattr(x, grad_); }
  nb::object dtype(nb::handle x) const { return nb::getattr(x, dtype_); }
  nb::object strides(nb::handle x) const { return call(x, stride_); }
  std::int64_t address(nb::handle x) const { return nb::cast<std::int64_t>(call(x, data_ptr_)); }
  std::int64_t size(nb::handle x) const { return nb::cast<std::int64_t>(call(x, numel_)); }
  bool is_contiguous(nb::handle x) const { return call(x, is_contiguous_).is(Py_True); }

 private:
  static nb::object intern(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }
  static nb::object call(nb::handle x, nb::handle method) {
    PyObject* const result = PyObject_CallMethodNoArgs(x.ptr(), method.ptr());
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  nb::object grad_ = intern("grad");
  nb::object dtype_ = intern("dtype");
  nb::object stride_ = intern("stride");
  nb::object data_ptr_ = intern("data_ptr");
  nb::object numel_ = intern("numel");
  nb::object is_contiguous_ = intern("is_contiguous");
};

/// Views a tensor without owning it. PyTorch orders the reuse of its memory on the stream that we launch on, so the
/// tensor need only outlive the launch, as for PyTorch's own kernels.
Array view_of(nb::handle tensor, Device device) {
  const std::string layout = nb::repr(tensor.attr("layout")).c_str();
  require<Unsupported>(layout == "torch.strided", "warploom.torch: tensors must be dense, but one is {}", layout);
  const int index = nb::cast<int>(tensor.attr("get_device")());
  if (index != (device.backend() == "cpu" ? -1 : device.index()) || tensor.attr("is_meta").is(Py_True)) {
    fail("warploom.torch: a tensor is on {}, but its parameter is on {}", nb::repr(tensor.attr("device")).c_str(),
         device);
  }
  const std::optional<DType> dtype = if_dtype(tensor.attr("dtype"));
  const std::optional<Shape> shape = if_dims(tensor.attr("shape"));
  void* const address = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
  if (!dtype || !shape || (address == nullptr && element_count("warploom.torch", *shape) > 0)) {
    fail<Unsupported>(
        "warploom.torch: a {} of {} and {} cannot be shared; it needs memory of its own and at most {} axes",
        nb::inst_name(tensor).c_str(), nb::repr(tensor.attr("dtype")).c_str(), nb::repr(tensor.attr("shape")).c_str(),
        max_ndim);
  }
  return from_pointer(address, *shape, *dtype, device, {.strides = if_dims(tensor.attr("stride")())});
}

Settings checked_settings(Method method, const Settings& given) {
  return changed_settings(method, default_settings(method), given);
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

  /// Looks at the gradients before a step. False if a parameter or its state no longer lies as it did.
  bool prepare() {
    const auto in_place = [&](const Place& place) { return read_.address(place.tensor) == place.address; };
    if (!std::ranges::all_of(places_, in_place)) return false;
    addresses_ = plain_addresses();
    if (addresses_) return true;
    // A gradient that looks unusual may belong to a parameter that has changed at the same address.
    return std::ranges::equal(parameters_, stepper_->members(), [&](const Parameter& p, const Member& member) {
      const Array now = view_of(p.tensor, device_);
      return now.dtype() == member.param.dtype() && now.shape() == member.param.shape() &&
             lies_as(now, member.param.strides());
    });
  }

  /// Returns the parameters that had gradients.
  nb::list step(nb::handle grad_scale, nb::handle found_inf, std::optional<double> max_grad_norm, bool skip_nonfinite) {
    StepRequest request{{.max_grad_norm = max_grad_norm, .skip_nonfinite = skip_nonfinite}};
    if (!grad_scale.is_none()) request.grad_scale = view_of(grad_scale, device_);
    if (!found_inf.is_none()) request.veto = view_of(found_inf, device_);
    if (const auto addresses = std::exchange(addresses_, std::nullopt)) {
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
  struct Place {
    nb::object tensor;
    std::int64_t address;
  };
  /// What a gradient must be like to go by its address alone.
  struct Parameter {
    nb::object tensor;
    nb::object dtype;
    std::int64_t size;
    /// None for row-major.
    nb::object strides;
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
    places_.push_back({nb::borrow(tensor), read_.address(tensor)});
    return view_of(tensor, device_);
  }

  Member track(const nb::object& tensor, const nb::dict& state, int group, bool stochastic_rounding) {
    Member member{.param = track_place(tensor), .group = group};
    const Array& x = member.param;
    const Strides strides = state_strides(x);
    member.stochastic = stochastic_rounding && is_half(x.dtype());
    for (int plane = 0; plane < plane_count; ++plane) {
      const std::string name(plane_name(method_, plane));
      if (!state.contains(name.c_str())) continue;
      const Array& y = member.planes[plane] = track_place(state[name.c_str()]);
      ensure(y.shape() == x.shape() && y.dtype() == compute_dtype(x.dtype()) && y.device() == x.device() &&
                 lies_as(y, strides),
             "the state is laid out for its parameter");
    }
    parameters_.push_back({tensor, read_.dtype(tensor), x.size(), x.is_contiguous() ? nb::none() : wrap(strides)});
    return member;
  }

  /// Nothing unless every gradient has its parameter's dtype and memory order, as those from autograd do.
  std::optional<std::vector<std::int64_t>> plain_addresses() const try {
    std::vector<std::int64_t> addresses(parameters_.size(), no_gradient);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Parameter& p = parameters_[i];
      const nb::object grad = read_.grad(p.tensor);
      if (grad.is_none()) continue;
      const bool same_order = p.strides.is_none() ? read_.is_contiguous(grad) : read_.strides(grad).equal(p.strides);
      if (!same_order || !read_.dtype(grad).is(p.dtype) || read_.size(grad) != p.size) return {};
      addresses[i] = read_.address(grad);
      if (addresses[i] == 0 && p.size > 0) return {};
    }
    return addresses;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    return {};  // a sparse tensor has neither strides nor an address
  }

  std::vector<Array> shared_gradients() const {
    std::vector<Array> grads;
    for (const Parameter& p : parameters_) {
      const nb::object grad = read_.grad(p.tensor);
      grads.push_back(grad.is_none() ? Array() : view_of(grad, device_));
    }
    return grads;
  }

  Method method_;
  Device device_;
  std::vector<Settings> settings_;
  TensorReader read_;
  std::vector<Place> places_;
  std::vector<Parameter> parameters_;
  std::optional<Stepper> stepper_;
  /// From `prepare`. Without them, as in the first step, each gradient is checked in full.
  std::optional<std::vector<std::int64_t>> addresses_;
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
  module.def("check_settings",
             [](const std::string& name, const Settings& given) { checked_settings(parse_method(name), given); });
  module.def("initial_state", initial_state);
  module.def("state_strides", [](nb::handle tensor, Device device) { return state_strides(view_of(tensor, device)); });
  nb::class_<Watch>(module, "Watch").def(nb::init<std::vector<nb::object>>()).def("unchanged", &Watch::unchanged);
  nb::class_<TensorStepper>(module, "TensorStepper")
      .def(nb::init<const std::string&, Device, const std::vector<TensorStepper::Entry>&, const std::vector<Settings>&,
                    bool, std::uint32_t, const std::optional<dist::Group>&>())
      .def("set_settings", &TensorStepper::set_settings)
      .def("prepare", &TensorStepper::prepare)
      .def("step", &TensorStepper::step, "grad_scale"_a.none(), "found_inf"_a.none(), "max_grad_norm"_a.none(),
           "skip_nonfinite"_a)
      .def("step_counts", [](const TensorStepper& self) { return self.stepper().step_counts(); })
      .def("grad_norm", [](const TensorStepper& self) { return wrap_optional(self.stepper().grad_norm()); })
      .def("skipped", [](const TensorStepper& self) { return wrap_optional(self.stepper().skipped()); });
}

}  // namespace warploom::python
