#include "c/arguments.hpp"

namespace warploom::c {
namespace {

using registry::Parameter;
using registry::Value;

template <class T>
std::span<const T> list_of(std::string_view op, std::string_view name, const warploom_argument& argument) {
  // No caller has so long a list, so it can only be a mistake.
  constexpr std::int64_t longest = 1 << 24;
  require(argument.integer >= 0 && argument.integer <= longest, "{}: '{}' cannot be a list of length {}", op, name,
          argument.integer);
  require(argument.pointer != nullptr || argument.integer == 0, "{}: the list '{}' is null", op, name);
  return {static_cast<const T*>(argument.pointer), static_cast<std::size_t>(argument.integer)};
}

Value value_of(std::string_view op, std::string_view name, const warploom_argument& argument) {
  switch (argument.kind) {
    case WARPLOOM_NONE:
      return {};
    case WARPLOOM_ARRAY:
      if (argument.pointer == nullptr) return {};
      return static_cast<const warploom_array*>(argument.pointer)->array;
    case WARPLOOM_ARRAYS: {
      std::vector<Array> arrays;
      for (const warploom_array* x : list_of<const warploom_array*>(op, name, argument)) {
        require(x != nullptr, "{}: array {} of '{}' is null", op, arrays.size(), name);
        arrays.push_back(x->array);
      }
      return arrays;
    }
    case WARPLOOM_BOOL:
      return Scalar(argument.integer != 0);
    case WARPLOOM_INTEGER:
      return Scalar(argument.integer);
    case WARPLOOM_UNSIGNED:
      return Scalar(static_cast<std::uint64_t>(argument.integer));
    case WARPLOOM_REAL:
      return Scalar(argument.real);
    case WARPLOOM_COMPLEX:
      return Scalar::complex(argument.real, argument.imag);
    case WARPLOOM_INTEGERS: {
      const auto integers = list_of<std::int64_t>(op, name, argument);
      return std::vector(integers.begin(), integers.end());
    }
    case WARPLOOM_TEXT:
      if (argument.pointer == nullptr) return {};
      return std::string(static_cast<const char*>(argument.pointer));
    default:
      fail("{}: '{}' has the kind {}, which warploom.h does not define", op, name, argument.kind);
  }
}

}  // namespace

registry::Call call_of(const registry::Op& op, const warploom_argument* arguments, std::size_t count) {
  const std::vector<Parameter>& parameters = op.parameters();
  registry::Call call(op);
  std::vector<bool> is_given(parameters.size());
  int next = 0;
  for (const warploom_argument& argument : span_of(arguments, count, "the list of arguments")) {
    require(argument.name != nullptr || (next < std::ssize(parameters) && !parameters[next].keyword_only),
            "{}: at most {} arguments may go without a name; the parameters are ({})", op.name(), next,
            op.definition().signature);
    const int position = argument.name == nullptr ? next++ : op.position(argument.name);
    const Parameter& parameter = parameters[position];
    require(!is_given[position], "{}: '{}' is given twice", op.name(), parameter.name);
    is_given[position] = true;

    Value value = value_of(op.name(), parameter.name, argument);
    const bool names_a_thing = parameter.kind == Parameter::Kind::dtype || parameter.kind == Parameter::Kind::device;
    if (const auto* text = std::get_if<std::string>(&value); text != nullptr && names_a_thing)
      value = registry::parse_value(parameter, *text);
    call.set(position, std::move(value));
  }
  return call;
}

const registry::Op& options_of(std::string name, std::string signature) {
  return *new registry::Op({.name = std::move(name),
                            .signature = "*, " + std::move(signature),
                            .run = [](const registry::Call&) { return registry::Results(); }});
}

std::map<std::string, Value> keywords_of(std::string_view op, const warploom_argument* arguments, std::size_t count) {
  std::map<std::string, Value> keywords;
  for (const warploom_argument& argument : span_of(arguments, count, "the list of arguments")) {
    require(argument.name != nullptr, "{}: argument {} needs a name", op, keywords.size());
    require(keywords.emplace(argument.name, value_of(op, argument.name, argument)).second, "{}: '{}' is given twice",
            op, argument.name);
  }
  return keywords;
}

}  // namespace warploom::c
