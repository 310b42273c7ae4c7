// Signatures and calls of ops by name.
#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/signature.hpp"
#include "warploom/registry.hpp"

namespace warploom::registry {
namespace {

using Kind = Parameter::Kind;

constexpr std::string_view kind_names[] = {"array",  "operand", "arrays", "bool",  "int",   "float",
                                           "number", "ints",    "str",    "dtype", "device"};

std::optional<Scalar> read_scalar(const std::string& lower) {
  if (lower == "true" || lower == "false") return lower == "true";
  if (const auto integer = parse_number<std::int64_t>(lower)) return *integer;
  if (const auto real = parse_number<double>(lower)) return *real;
  return std::nullopt;
}

bool is_of_kind(const Value& value, Kind kind) {
  const Scalar* number = std::get_if<Scalar>(&value);
  switch (kind) {
    case Kind::array:
      return std::holds_alternative<Array>(value);
    case Kind::operand:
      return number != nullptr || std::holds_alternative<Array>(value);
    case Kind::arrays:
      return std::holds_alternative<std::vector<Array>>(value);
    case Kind::boolean:
    case Kind::integer:
      return number != nullptr && number->kind() <= Scalar::Kind::integer;
    case Kind::real:
      return number != nullptr && number->kind() <= Scalar::Kind::real;
    case Kind::number:
      return number != nullptr;
    case Kind::ints:
      return std::holds_alternative<std::vector<std::int64_t>>(value);
    case Kind::string:
      return std::holds_alternative<std::string>(value);
    case Kind::dtype:
      return std::holds_alternative<DType>(value);
    default:
      return std::holds_alternative<Device>(value);
  }
}

std::string describe(const Value& value) {
  constexpr std::string_view names[] = {"None",     "an array",        "", "", "a list of integers", "a dtype",
                                        "a device", "a list of arrays"};
  if (const auto* text = std::get_if<std::string>(&value)) return fmt::format("the string '{}'", printable(*text));
  const Scalar* number = std::get_if<Scalar>(&value);
  if (number == nullptr) return std::string(names[value.index()]);
  return number->kind() == Scalar::Kind::complex ? "a complex number" : fmt::format("the number {}", number->real());
}

/// Follows the kind of a parameter that takes None although its default is something else: "axis: int | None = 0".
constexpr std::string_view or_none = " | None";
/// Likewise for one that also takes a word: "padding: ints | str = 0".
constexpr std::string_view or_word = " | str";

bool has_suffix(const Op& op, const Parameter& parameter, std::string_view suffix) {
  const std::string declared = fmt::format("{}: {}{}", parameter.name, kind_name(parameter), suffix);
  return op.definition().signature.find(declared) != std::string::npos;
}

Parameter parse_parameter(std::string_view op, std::string_view text, bool keyword_only) {
  const std::vector<std::string_view> pieces = split(text, ":=");
  std::string_view written = pieces.size() >= 2 ? pieces[1] : "";
  if (written.ends_with(or_none)) written.remove_suffix(or_none.size());
  if (written.ends_with(or_word)) written.remove_suffix(or_word.size());
  const auto* kind = std::find(std::begin(kind_names), std::end(kind_names), written);
  require(kind != std::end(kind_names) && pieces.size() <= 3,
          "{}: '{}' is not a parameter; write 'name: kind' or 'name: kind = default'", op, text);
  Parameter parameter{
      std::string(pieces[0]), static_cast<Kind>(kind - std::begin(kind_names)), keyword_only, pieces.size() == 2, {}};
  if (!parameter.required) parameter.default_value = parse_value(parameter, pieces[2]);
  return parameter;
}

template <class T>
const T& held(const Call& call, std::string_view name) {
  const T* value = std::get_if<T>(&call.value(name));
  if (value == nullptr) fail("{}: '{}' cannot be {}", call.op().name(), name, describe(call.value(name)));
  return *value;
}

}  // namespace

std::string_view kind_name(const Parameter& parameter) { return kind_names[static_cast<int>(parameter.kind)]; }

bool takes_none(const Op& op, const Parameter& parameter) {
  return (!parameter.required && parameter.default_value.index() == 0) || has_suffix(op, parameter, or_none);
}

bool takes_word(const Op& op, const Parameter& parameter) { return has_suffix(op, parameter, or_word); }

bool gives_list(const Op& op) { return op.definition().signature.find("-> *") != std::string::npos; }

Value parse_value(const Parameter& parameter, std::string_view text) {
  text = trimmed(text);
  const std::string lower = lower_case(text);
  // A string such as reduction=none is a word, not Python's None.
  if (text == "None" || (lower == "none" && parameter.kind != Kind::string)) return {};
  Value value;
  if (parameter.kind == Kind::string) return std::string(trimmed(text, "'\""));
  if (parameter.kind == Kind::dtype) return parse_dtype(text);
  if (parameter.kind == Kind::device) return Device(text);
  if (parameter.kind == Kind::ints) {
    // `Call::set` refuses a word unless the parameter takes one.
    if (!lower.empty() && std::ranges::all_of(lower, [](char c) { return c >= 'a' && c <= 'z'; })) return lower;
    auto values = parse_integers(text);
    require(values.has_value(), "'{}' takes integers such as 4096 or 2,3, with no marks inside a number; got '{}'",
            parameter.name, text);
    value = *std::move(values);
  } else if (parameter.kind == Kind::boolean) {
    if (const std::optional<bool> is_on = parse_switch(text)) value = Scalar(*is_on);
  } else if (const auto seed = parameter.name == "seed" ? parse_number<std::uint64_t>(lower) : std::nullopt) {
    value = Scalar(*seed);
  } else if (const std::optional<Scalar> number = read_scalar(lower)) {
    value = *number;
  } else if (parameter.kind == Kind::real && text.starts_with('"')) {
    // A word in quotes, which `Call::set` refuses unless the parameter takes one.
    return std::string(trimmed(text, "\""));
  }
  require(is_of_kind(value, parameter.kind), "'{}' takes a value of kind {}; got '{}'", parameter.name,
          kind_name(parameter), text);
  return value;
}

Op::Op(Definition definition) : definition_(std::move(definition)) {
  require(!name().empty() && definition_.run, "registry: an op needs a name and a function to run; got '{}'", name());
  const std::string_view signature = definition_.signature;
  const std::size_t arrow = signature.find("->");
  bool keyword_only = false;
  for (const std::string_view piece : split(signature.substr(0, arrow), ",")) {
    if (piece == "*") {
      keyword_only = true;
    } else {
      parameters_.push_back(parse_parameter(name(), piece, keyword_only));
    }
  }
  if (arrow == std::string_view::npos || gives_list(*this)) return;
  for (const std::string_view result : split(signature.substr(arrow + 2), ",")) result_names_.emplace_back(result);
}

int Op::position(std::string_view parameter) const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].name == parameter) return static_cast<int>(i);
  }
  fail("{}: there is no parameter '{}' in ({})", name(), parameter, definition_.signature);
}

Results Op::operator()(const Call& call) const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    require(!parameters_[i].required || call[static_cast<int>(i)].index() != 0,
            "{}: '{}' is missing; the parameters are ({})", name(), parameters_[i].name, definition_.signature);
  }
  const runtime::OpEntry entry(call);
  return entry ? entry.results() : definition_.run(call);
}

Call::Call(const Op& op) : op_(&op) {
  values_.reserve(op.parameters().size());
  for (const Parameter& parameter : op.parameters()) values_.push_back(parameter.default_value);
}

void Call::set(int position, Value value) {
  const Parameter& parameter = op_->parameters().at(position);
  if (parameter.kind == Kind::ints && is_of_kind(value, Kind::integer))
    value = std::vector{std::get<Scalar>(value).integer()};
  const auto is_word = [&] { return is_of_kind(value, Kind::string) && takes_word(*op_, parameter); };
  if (value.index() == 0 ? !takes_none(*op_, parameter) : !is_of_kind(value, parameter.kind) && !is_word()) {
    fail("{}: '{}' takes a value of kind {}; got {}", op_->name(), parameter.name, kind_name(parameter),
         describe(value));
  }
  values_[position] = std::move(value);
}

void Call::set(std::string_view name, Value value) { set(op_->position(name), std::move(value)); }

const Value& Call::value(std::string_view name) const { return values_[op_->position(name)]; }
Array Call::array(std::string_view name) const { return has(name) ? held<Array>(*this, name) : Array(); }
const std::vector<Array>& Call::arrays(std::string_view name) const { return held<std::vector<Array>>(*this, name); }
Scalar Call::number(std::string_view name) const { return held<Scalar>(*this, name); }
const std::vector<std::int64_t>& Call::ints(std::string_view name) const {
  return held<std::vector<std::int64_t>>(*this, name);
}
const std::string& Call::string(std::string_view name) const { return held<std::string>(*this, name); }

int Call::small_integer(std::string_view name) const {
  const std::int64_t number = integer(name);
  require(number == static_cast<int>(number), "{}: {} is out of range for '{}'", op_->name(), number, name);
  return static_cast<int>(number);
}

std::optional<DType> Call::dtype(std::string_view name) const {
  return has(name) ? std::optional(held<DType>(*this, name)) : std::nullopt;
}
OptionalDevice Call::device(std::string_view name) const {
  return has(name) ? OptionalDevice(held<Device>(*this, name)) : std::nullopt;
}

}  // namespace warploom::registry
