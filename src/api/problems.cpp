#include "api/problems.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/destination.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/linalg.hpp"
#include "warploom/random.hpp"

namespace warploom {
namespace {

using registry::ArrayForm;
using registry::Call;
using registry::Op;
using registry::Parameter;
using registry::Problem;
using registry::Value;
using Kind = Parameter::Kind;

/// The lengths of "512x512" or "64:int32".
std::optional<std::vector<std::int64_t>> lengths_in(std::string_view form) {
  const std::string_view shape = form.substr(0, form.find(':'));
  return shape.find_first_of("+-") == std::string_view::npos ? parse_integers(shape) : std::nullopt;
}

bool takes_arrays(const Op& op, const Parameter& parameter) {
  return parameter.kind <= Kind::arrays && !is_destination(op, parameter);
}

bool has_parameter(const Op& op, std::string_view name) {
  return std::any_of(op.parameters().begin(), op.parameters().end(), [&](const auto& p) { return p.name == name; });
}

const ArrayForm* form_of(const Problem& problem, std::string_view parameter) {
  const auto found = std::find_if(problem.shapes.begin(), problem.shapes.end(),
                                  [&](const ArrayForm& form) { return form.parameter == parameter; });
  return found == problem.shapes.end() ? nullptr : &*found;
}

bool gives(const Problem& problem, std::string_view parameter) {
  return form_of(problem, parameter) != nullptr ||
         std::any_of(problem.parameters.begin(), problem.parameters.end(),
                     [&](const auto& given) { return given.first == parameter; });
}

/// Gives the unnamed forms to the op's arrays in turn. A list of arrays takes all the rest.
void name_forms(const Op& op, Problem& problem) {
  auto next = op.parameters().begin();
  for (ArrayForm& form : problem.shapes) {
    if (!form.parameter.empty()) continue;
    next = std::find_if(next, op.parameters().end(), [&](const Parameter& parameter) {
      return takes_arrays(op, parameter) && (parameter.kind == Kind::arrays || !gives(problem, parameter.name));
    });
    require(next != op.parameters().end(), "{}: {} is one array too many for ({})", op.name(), form.shape,
            op.definition().signature);
    form.parameter = next->name;
  }
}

/// Arrays that share a shape in the example go on sharing one. An optional array is kept only if its shape can fit.
void add_example_forms(const Op& op, const Problem& example, Problem& problem) {
  const Problem given = problem;
  for (ArrayForm form : example.shapes) {
    if (gives(given, form.parameter)) continue;
    const auto twin = std::find_if(example.shapes.begin(), example.shapes.end(), [&](const ArrayForm& other) {
      return other.shape == form.shape && form_of(given, other.parameter) != nullptr;
    });
    if (twin != example.shapes.end()) {
      form.shape = form_of(given, twin->parameter)->shape;
    } else if (!given.shapes.empty() && !op.parameters()[op.position(form.parameter)].required) {
      continue;
    }
    problem.shapes.push_back(std::move(form));
  }
}

/// Integers are small enough to be labels or indices. Reals have both signs, and a mean that keeps sums from
/// cancelling.
Array random_array(const ArrayForm& form, std::int64_t seed, Device device) {
  if (is_inexact(*form.dtype))
    return random::uniform(form.shape, {.seed = seed, .low = -1, .high = 2, .dtype = form.dtype, .device = device});
  return random::integers(form.shape, 0, form.dtype == bool_ ? 2 : 8, {.seed = seed, .dtype = int32, .device = device})
      .astype(*form.dtype);
}

/// Makes matrices positive definite and far from singular, with well separated eigenvalues.
void add_rising_diagonal(const Array& x) {
  const Array diagonal = linalg::diagonal(x);
  const std::int64_t n = diagonal.shape(-1);
  diagonal += (arange(1, n + 1, {int32, x.device()}) * 2 * n).astype(x.dtype());
}

/// Each length `from` becomes `to`: on leading axes alone, or on all.
Problem with_length(Problem problem, std::int64_t from, std::int64_t to, bool every_axis) {
  for (ArrayForm& form : problem.shapes) {
    std::replace(form.shape.begin(), every_axis || form.shape.empty() ? form.shape.end() : form.shape.begin() + 1, from,
                 to);
  }
  return problem;
}

std::string describe_value(const Value& value) {
  const auto list = [](const auto& items, const auto& describe_item) {
    std::string text;
    for (const auto& item : items) text += (text.empty() ? "" : ", ") + describe_item(item);
    return items.size() == 1 ? text : "(" + text + ")";
  };
  const auto describe_array = [](const Array& x) { return fmt::format("{}{}", x.dtype(), x.shape()); };
  if (const auto* array = std::get_if<Array>(&value)) return describe_array(*array);
  if (const auto* arrays = std::get_if<std::vector<Array>>(&value)) return list(*arrays, describe_array);
  if (const auto* number = std::get_if<Scalar>(&value)) return api::describe(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* dtype = std::get_if<DType>(&value)) return std::string(to_string(*dtype));
  if (const auto* device = std::get_if<Device>(&value)) return device->str();
  const auto* ints = std::get_if<std::vector<std::int64_t>>(&value);
  return ints == nullptr ? "None" : list(*ints, [](std::int64_t n) { return std::to_string(n); });
}

}  // namespace

ArrayForm registry::parse_form(std::string_view text) {
  const auto lengths = lengths_in(text);
  require(lengths.has_value(), "a shape looks like 4096x512 or 64:int32, with no marks inside a number; got \"{}\"",
          text);
  ArrayForm form{Shape(*lengths)};
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos)
    form.dtype = parse_dtype(text.substr(colon + 1));
  return form;
}

Problem registry::parse_problem(const Op& op, const std::vector<std::string>& assignments) {
  Problem problem;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    require(equals != std::string::npos, "{}: a parameter is given as KEY=VALUE, not \"{}\"", op.name(), assignment);
    const Parameter& parameter = op.parameters()[op.position(assignment.substr(0, equals))];
    require(!is_destination(op, parameter), "{}: `out` has no use here", op.name());
    require(!gives(problem, parameter.name), "{}: {} is given twice", op.name(), parameter.name);
    const std::string_view text = std::string_view(assignment).substr(equals + 1);
    // To an operand, "2,5" may as well be a number with a decimal comma.
    const bool is_shape = lengths_in(text) && !(text.find(',') < text.find_first_of("(["));
    if (!takes_arrays(op, parameter) || (parameter.kind == Kind::operand && !is_shape)) {
      problem.parameters.emplace_back(parameter.name, parse_value(parameter, text));
      continue;
    }
    for (const std::string_view form : parameter.kind == Kind::arrays ? split(text, ",") : std::vector{text}) {
      problem.shapes.push_back(parse_form(form));
      problem.shapes.back().parameter = parameter.name;
    }
  }
  return problem;
}

namespace api {

Problem completed(const Op& op, Problem problem) {
  const std::vector<std::string_view> assignments = split(op.definition().example, " ");
  const Problem example = registry::parse_problem(op, {assignments.begin(), assignments.end()});
  name_forms(op, problem);
  add_example_forms(op, example, problem);
  for (ArrayForm& form : problem.shapes) {
    const ArrayForm* typical = form_of(example, form.parameter);
    if (!form.dtype && typical != nullptr) form.dtype = typical->dtype;
    // The example's complex64 says that the array is complex, and leaves its precision open.
    if (form.dtype == complex64 && typical != nullptr && typical->dtype == complex64 && problem.dtype)
      form.dtype = complex_dtype(*problem.dtype);
    if (!form.dtype) form.dtype = problem.dtype.value_or(float32);
  }
  std::stable_sort(problem.shapes.begin(), problem.shapes.end(), [&](const ArrayForm& a, const ArrayForm& b) {
    return op.position(a.parameter) < op.position(b.parameter);
  });
  if (problem.shapes.empty() && problem.dtype && has_parameter(op, "dtype") && !gives(problem, "dtype"))
    problem.parameters.emplace_back("dtype", *problem.dtype);
  for (const auto& assignment : example.parameters) {
    if (!gives(problem, assignment.first)) problem.parameters.push_back(assignment);
  }
  return problem;
}

Problem resized(const Op& op, const Problem& problem, std::int64_t elements, bool ragged) {
  const Problem whole = completed(op, problem);
  if (!problem.shapes.empty() || whole.shapes.empty() || whole.shapes[0].shape.empty()) return whole;
  const Shape& first = whole.shapes[0].shape;
  auto factor = static_cast<double>(elements);
  for (const std::int64_t length : first) factor /= static_cast<double>(length);
  // Most ops have a batch axis in front. Those that have none, such as a matrix product, have square examples.
  for (const bool every_axis : {false, true}) {
    const auto axes = static_cast<double>(every_axis ? std::count(first.begin(), first.end(), first[0]) : 1);
    const double length = std::ceil(static_cast<double>(first[0]) * std::pow(factor, 1 / axes));
    Problem trial = with_length(whole, first[0], static_cast<std::int64_t>(length) | (ragged ? 1 : 0), every_axis);
    trial.device = offline_device("opencl");
    if (op.can_specialize(trial)) return trial;
  }
  return whole;
}

Call make_call(const Op& op, const Problem& problem, Device device) {
  Call call(op);
  if (has_parameter(op, "device")) call.set("device", device);
  for (const auto& [name, value] : problem.parameters) call.set(name, value);
  std::int64_t seed = 0;
  for (const ArrayForm& form : problem.shapes) {
    const Array x = device.info().offline ? empty(form.shape, {.dtype = form.dtype, .device = device})
                                          : random_array(form, ++seed, device);
    if (op.name().starts_with("linalg.") && x.ndim() >= 2 && is_inexact(x.dtype()) && !device.info().offline)
      add_rising_diagonal(x);
    if (op.parameters()[op.position(form.parameter)].kind != Kind::arrays) {
      call.set(form.parameter, x);
      continue;
    }
    std::vector<Array> list = call.has(form.parameter) ? call.arrays(form.parameter) : std::vector<Array>();
    list.push_back(x);
    call.set(form.parameter, std::move(list));
  }
  return call;
}

Call with_arrays(const Call& call, const std::function<Array(const Array&)>& replace) {
  Call changed = call;
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    if (const auto* array = std::get_if<Array>(&call[i])) changed.set(i, replace(*array));
    if (const auto* arrays = std::get_if<std::vector<Array>>(&call[i])) {
      std::vector<Array> list(arrays->size());
      std::transform(arrays->begin(), arrays->end(), list.begin(), replace);
      changed.set(i, std::move(list));
    }
  }
  return changed;
}

std::vector<std::pair<std::string, Array>> arrays_of(const Call& call) {
  std::vector<std::pair<std::string, Array>> named;
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    const std::string& name = call.op().parameters()[i].name;
    if (const auto* array = std::get_if<Array>(&call[i])) named.emplace_back(name, *array);
    const auto* list = std::get_if<std::vector<Array>>(&call[i]);
    for (std::size_t k = 0; list != nullptr && k < list->size(); ++k)
      named.emplace_back(fmt::format("{}{}", name, k), (*list)[k]);
  }
  return named;
}

bool has_default(const Call& call, int position) {
  return describe_value(call[position]) == describe_value(call.op().parameters()[position].default_value);
}

std::string describe(const Call& call) {
  std::string text;
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    if (has_default(call, i) || std::holds_alternative<Device>(call[i])) continue;
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", call.op().parameters()[i].name, describe_value(call[i]));
  }
  return fmt::format("{}({})", call.op().name(), text);
}

std::string describe(Scalar number) {
  if (number.kind() == Scalar::Kind::complex) return fmt::format("{}{:+}j", number.real(), number.imag());
  if (number.kind() == Scalar::Kind::boolean) return number.nonzero() ? "True" : "False";
  return number.kind() == Scalar::Kind::real ? fmt::format("{}", number.real()) : integer_text(number);
}

}  // namespace api
}  // namespace warploom
