// Every op's call from Python passes through here, so its usual path builds no string and no Python object.
#include "calls.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "exchange.hpp"
#include "foreign.hpp"
#include "host_numbers.hpp"
#include "registry.hpp"
#include "runtime/destination.hpp"
#include "runtime/signature.hpp"

namespace warploom::python {

TracedCalls traced_calls;

namespace {

using registry::Op;
using registry::Parameter;
using registry::Value;
using Kind = Parameter::Kind;

constexpr std::size_t max_parameters = 24;

bool is_traced(nb::handle object) {
  if (traced_calls.is_traced == nullptr || if_array(object) != nullptr) return false;
  return !PyFloat_CheckExact(object.ptr()) && !PyLong_CheckExact(object.ptr()) && traced_calls.is_traced(object);
}

/// For a keyword as NumPy or PyTorch spells it.
std::string keyword_advice(const Op& op, std::string_view keyword) {
  constexpr std::pair<std::string_view, std::string_view> synonyms[] = {
      {"dim", "axis"},  {"dim", "axes"},         {"dims", "axis"},
      {"dims", "axes"}, {"keepdim", "keepdims"}, {"size", "shape"},
      {"loc", "mean"},  {"ddof", "correction"},  {"unbiased", "correction"},
      {"scale", "std"}, {"a_min", "min"},        {"a_max", "max"},
      {"p", "ord"},     {"weight", "w"},         {"input", "x"}};
  for (const auto& [theirs, ours] : synonyms) {
    for (const Parameter& parameter : op.parameters()) {
      if (theirs == keyword && parameter.name == ours) return fmt::format("; use {}", ours);
    }
  }
  return {};
}

/// One call's arguments, sorted into the order of the op's parameters.
class Arguments {
 public:
  Arguments(const Op& op, PyObject* const* arguments, std::size_t positional, PyObject* keywords)
      : op_(op), parameters_(op.parameters()) {
    ensure(parameters_.size() <= max_parameters, "an op has too many parameters");
    if (positional > parameters_.size() || (positional > 0 && parameters_[positional - 1].keyword_only)) {
      fail<ArgumentTypeError>("{}: {} positional arguments are too many for ({})", op.name(), positional,
                              op.definition().signature);
    }
    for (std::size_t i = 0; i < positional; ++i) given_[i] = arguments[i];
    for (Py_ssize_t k = 0; keywords != nullptr && k < PyTuple_Size(keywords); ++k) {
      place(PyTuple_GetItem(keywords, k), arguments[positional + k]);
    }
    for (std::size_t i = positional; i < parameters_.size(); ++i) {
      require<ArgumentTypeError>(given_[i].is_valid() || !parameters_[i].required, "{}: {} is missing from ({})",
                                 op.name(), parameters_[i].name, op.definition().signature);
    }
  }

  Arguments(const Op& op, int position, nb::handle only) : op_(op), parameters_(op.parameters()) {
    ensure(parameters_.size() <= max_parameters, "an op has too many parameters");
    given_[position] = only;
  }

  std::span<const nb::handle> given() const { return {given_, parameters_.size()}; }

  Value convert(std::size_t position) const {
    const Parameter& parameter = parameters_[position];
    const nb::handle object = given_[position];
    if (object.is_none()) return {};
    switch (parameter.kind) {
      case Kind::operand:
        if (const Array* array = if_array(object)) return *array;
        if (const auto number = if_scalar(object); number && !sets_precision(object))
          return exact(parameter, object, *number);
        [[fallthrough]];
      case Kind::array:
        return to_array(parameter, object);
      case Kind::arrays:
        return to_arrays(parameter, object);
      case Kind::boolean: {
        // A number here is usually meant for another parameter, as PyTorch's positional dilation in max_pool2d.
        const Scalar value = to_number(parameter, object);
        if (value.kind() != Scalar::Kind::boolean) refuse(parameter, object, "True or False");
        return value;
      }
      case Kind::real:
        if (is_word(parameter, object)) return std::string(nb::borrow<nb::str>(object).c_str());
        [[fallthrough]];
      case Kind::integer:
      case Kind::number:
        return to_number(parameter, object);
      case Kind::ints: {
        if (is_word(parameter, object)) return std::string(nb::borrow<nb::str>(object).c_str());
        std::vector<std::int64_t> values;
        append_integers(parameter, object, values);
        return values;
      }
      case Kind::string:
        if (!PyUnicode_Check(object.ptr())) refuse(parameter, object, "a string");
        return std::string(nb::borrow<nb::str>(object).c_str());
      case Kind::dtype:
        if (const auto dtype = if_dtype(object)) return *dtype;
        refuse(parameter, object, "one of Warploom's dtypes");
      case Kind::device:
        break;
    }
    return to_device(object);
  }

  /// The caller's own object if the result is one of the arguments, as with `out`.
  nb::object result(Array array) const {
    for (const nb::handle object : given()) {
      const Array* argument = object.is_valid() ? if_array(object) : nullptr;
      if (argument != nullptr && &argument->view() == &array.view()) return nb::borrow(object);
    }
    return wrap(std::move(array));
  }

  /// Whether autograd would have followed an argument into these results.
  bool loses_gradient(const registry::Results& results) const {
    return has_tracked_tensor_ && !op_.name().ends_with("_like") &&
           std::ranges::any_of(results, [](const Array& x) { return x.defined() && is_inexact(x.dtype()); });
  }

 private:
  void place(PyObject* keyword, PyObject* value) {
    const std::string_view name = nb::borrow<nb::str>(keyword).c_str();
    for (std::size_t i = parameters_.size(); i-- > 0;) {
      if (parameters_[i].name != name) continue;
      require<ArgumentTypeError>(!given_[i].is_valid(), "{}: {} is given twice", op_.name(), name);
      given_[i] = value;
      return;
    }
    fail<ArgumentTypeError>("{}: there is no parameter {} in ({}){}", op_.name(), name, op_.definition().signature,
                            keyword_advice(op_, name));
  }

  [[noreturn]] void refuse(const Parameter& parameter, nb::handle object, std::string_view expected) const {
    const bool brief = PyUnicode_Check(object.ptr()) || PyType_Check(object.ptr()) || if_scalar(object);
    fail<ArgumentTypeError>("{}: {} must be {}, not {}", op_.name(), parameter.name, expected,
                            (brief ? nb::repr(object) : nb::inst_name(object)).c_str());
  }

  /// Host data goes to the device of the call's other arrays.
  OptionalDevice device_of_others() const {
    for (const nb::handle object : given()) {
      if (!object.is_valid()) continue;
      if (const Array* array = if_array(object)) return array->device();
      if (!is_sequence(object)) continue;
      for (const nb::handle item : object) {
        if (const Array* array = if_array(item)) return array->device();
        if (if_scalar(item)) break;  // a list of numbers, which may be long
      }
    }
    return {};
  }

  Array to_array(const Parameter& parameter, nb::handle object) const {
    if (const Array* array = if_array(object)) return *array;
    if (!is_array_like(object) && !if_scalar(object)) refuse(parameter, object, "an array");
    if (is_written(parameter)) return to_written_array(parameter, object);
    if (nb::hasattr(object, "__dlpack__") && !is_ndarray(object)) {
      has_tracked_tensor_ |= is_tracked(object);
      Array tensor = from_dlpack(object);
      return tensor.device().backend() == "cpu" ? asarray(wrap(tensor), {.device = host_destination()}) : tensor;
    }
    if (!holds_python_numbers(object)) return asarray(object, {.device = host_destination()});
    if (!has_double_) has_double_ = std::ranges::any_of(given(), [](nb::handle x) { return x && is_double(x); });
    return asarray_beside(object, *has_double_, host_destination());
  }

  /// NumPy's float64 is a number beside an array, and keeps its precision where no array gives the result one.
  bool sets_precision(nb::handle number) const {
    if (!is_numpy_double(number)) return false;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const bool has_say = parameters_[i].name != "condition" && given_[i].is_valid() && !if_scalar(given_[i]);
      if (has_say && (if_array(given_[i]) != nullptr || is_array_like(given_[i]))) return false;
    }
    return host_destination().info().capabilities.float64;
  }

  bool is_word(const Parameter& parameter, nb::handle object) const {
    return PyUnicode_Check(object.ptr()) && registry::takes_word(op_, parameter);
  }

  bool is_written(const Parameter& parameter) const {
    const std::string& op = op_.name();
    return registry::is_destination(op_, parameter) || (parameter.name == "x" && (op == "fill" || op == "put")) ||
           (parameter.name == "y" && op == "axpy");
  }

  /// What was written to a copy would be lost.
  Array to_written_array(const Parameter& parameter, nb::handle object) const {
    try {
      return asarray(object, {.copy = false});
    } catch (const InvalidArgument& error) {
      fail("{}: {} is written in place, so make it with wl.asarray first ({})", op_.name(), parameter.name,
           error.what());
    }
  }

  Device host_destination() const {
    if (!host_destination_) host_destination_ = device_of_others();
    if (!host_destination_) host_destination_ = default_device();
    return *host_destination_;
  }

  std::vector<Array> to_arrays(const Parameter& parameter, nb::handle object) const {
    if (!is_sequence(object)) refuse(parameter, object, "a list of arrays");
    std::vector<Array> arrays;
    for (const nb::handle item : object) arrays.push_back(to_array(parameter, item));
    return arrays;
  }

  /// Integers from 2^63 on count as reals, but for a seed, and for a value that is to meet uint64.
  Scalar exact(const Parameter& parameter, nb::handle object, Scalar number) const {
    if (number.real() < 0x1p63) return number;
    const auto is_uint64 = [](nb::handle x) {
      return x && (if_array(x) != nullptr ? if_array(x)->dtype() == uint64
                                          : !if_scalar(x) && !is_array_like(x) && if_dtype(x) == uint64);
    };
    const bool is_value = parameter.kind == Kind::operand || parameter.kind == Kind::number;
    const bool is_unsigned = parameter.name == "seed" || (is_value && std::ranges::any_of(given(), is_uint64));
    return is_unsigned ? with_64_bits(object, number) : number;
  }

  Scalar to_number(const Parameter& parameter, nb::handle object) const {
    if (const auto number = if_scalar(object)) return exact(parameter, object, *number);
    const Array* array = if_array(object);
    if (array == nullptr || array->ndim() != 0) refuse(parameter, object, "a number");
    return without_gil([&] { return array->item(); });
  }

  void append_integers(const Parameter& parameter, nb::handle object, std::vector<std::int64_t>& values,
                       int depth = 0) const {
    if ((is_sequence(object) || PyRange_Check(object.ptr())) && depth < 2) {
      if (depth == 1 && nb::len(object) != 2) refuse(parameter, object, "made of integers or pairs of them");
      for (const nb::handle item : object) append_integers(parameter, item, values, depth + 1);
      return;
    }
    const auto number = if_scalar(object);
    if (!number && is_array_like(object) && nb::hasattr(object, "tolist"))
      return append_integers(parameter, object.attr("tolist")(), values, depth);
    if (!number || number->kind() != Scalar::Kind::integer) refuse(parameter, object, "made of 64-bit integers");
    values.push_back(number->integer());
  }

  const Op& op_;
  const std::vector<Parameter>& parameters_;
  nb::handle given_[max_parameters];
  /// Kept, or each item of a list would search the whole list.
  mutable OptionalDevice host_destination_;
  mutable std::optional<bool> has_double_;
  mutable bool has_tracked_tensor_ = false;
};

}  // namespace

nb::handle result_class(const Op& op) { return result_class(op.name(), op.result_names()); }

nb::handle result_class(const std::string& op, const std::vector<std::string>& field_names) {
  static const nb::handle classes = nb::dict().release();
  const nb::str key(op.c_str());
  if (PyObject* known = PyDict_GetItem(classes.ptr(), key.ptr())) return known;
  nb::list fields;
  for (const std::string& name : field_names) fields.append(name.c_str());
  const std::string name = op.substr(op.rfind('.') + 1) + "_result";
  const nb::object made =
      nb::module_::import_("warploom._results").attr("result_class")(name.c_str(), nb::tuple(fields));
  classes[key] = made;
  return made;
}

nb::object call_op(const Op& op, PyObject* const* arguments, std::size_t positional, PyObject* keywords,
                   const std::function<registry::Results(const registry::Call&)>& instead) {
  const Arguments sorted(op, arguments, positional, keywords);
  const std::span given = sorted.given();
  for (const nb::handle object : given) {
    if (object.is_valid() && is_traced(object)) return traced_calls.call(op, given);
  }

  registry::Call call(op);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].is_valid()) call.set(static_cast<int>(i), sorted.convert(i));
  }
  registry::Results results = instead ? instead(call) : without_gil([&] { return op(call); });
  if (sorted.loses_gradient(results)) warn_of_lost_gradient(op.name());

  if (op.result_names().empty() && results.size() <= 1 && !registry::gives_list(op))
    return results.empty() ? nb::none() : sorted.result(std::move(results[0]));
  nb::list items;
  for (Array& result : results) items.append(result.defined() ? sorted.result(std::move(result)) : nb::none());
  return op.result_names().empty() ? nb::tuple(items) : result_class(op)(*items);
}

Value to_value(const Op& op, std::string_view parameter, nb::handle object) {
  const int position = op.position(parameter);
  return Arguments(op, position, object).convert(position);
}

bool is_operand(nb::handle object) {
  return if_array(object) != nullptr || if_scalar(object) || is_traced(object) || is_array_like(object);
}

}  // namespace warploom::python
