#include "cli/arguments.hpp"

#include "cli/commands.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/destination.hpp"

namespace warploom::cli {
namespace {

using registry::Parameter;
using Kind = Parameter::Kind;

bool takes_arrays(const Parameter& parameter) {
  return parameter.kind == Kind::array || parameter.kind == Kind::operand || parameter.kind == Kind::arrays;
}

}  // namespace

TypedArguments::TypedArguments(const registry::Op& op) : op_(op), texts_(op.parameters().size()) {}

std::pair<int, std::vector<std::string>> TypedArguments::parse(std::string_view assignment) const {
  const std::size_t equals = assignment.find('=');
  require<UsageError>(equals != std::string_view::npos, "{}: a parameter is given as KEY=VALUE, not \"{}\"", op_.name(),
                      assignment);
  const std::string_view name = assignment.substr(0, equals), value = assignment.substr(equals + 1);
  try {
    const int position = op_.position(name);
    require(!registry::is_destination(op_, op_.parameters()[position]),
            "{}: `out` has no use here; `run` writes a result with -o FILE", op_.name());
    if (op_.parameters()[position].kind != Kind::arrays) return {position, {std::string(value)}};
    const std::vector<std::string_view> paths = split(value, ",");
    return {position, {paths.begin(), paths.end()}};
  } catch (const InvalidArgument& error) {
    throw UsageError(error.what());
  }
}

void TypedArguments::set(std::string_view assignment) {
  auto [position, texts] = parse(assignment);
  require<UsageError>(texts_[position].empty(), "{}: {} is given twice", op_.name(), op_.parameters()[position].name);
  texts_[position] = std::move(texts);
}

void TypedArguments::set_arrays(const std::vector<std::string>& texts) {
  auto next = texts.begin();
  for (std::size_t i = 0; i < texts_.size() && next != texts.end(); ++i) {
    const Parameter& parameter = op_.parameters()[i];
    if (!takes_arrays(parameter) || registry::is_destination(op_, parameter) || !texts_[i].empty()) continue;
    const auto end = parameter.kind == Kind::arrays ? texts.end() : next + 1;
    texts_[i].assign(next, end);
    next = end;
  }
  if (next != texts.end()) {
    fail<UsageError>("{}: \"{}\" is one array too many for ({}); other parameters are given as -p KEY=VALUE",
                     op_.name(), *next, op_.definition().signature);
  }
}

registry::Call TypedArguments::to_call(const std::function<bool(const std::string&)>& names_array,
                                       const std::function<Array(const std::string&)>& make_array) const {
  registry::Call call(op_);
  std::vector<int> arrays;
  for (int i = 0; i < std::ssize(texts_); ++i) {
    const Parameter& parameter = op_.parameters()[i];
    if (texts_[i].empty()) {
      require<UsageError>(!parameter.required, "{}: {} is missing from ({}){}", op_.name(), parameter.name,
                          op_.definition().signature,
                          takes_arrays(parameter) ? "" : "; add -p " + parameter.name + "=VALUE");
    } else if (takes_arrays(parameter) && (parameter.kind != Kind::operand || names_array(texts_[i][0]))) {
      arrays.push_back(i);
    } else {
      try {
        call.set(i, registry::parse_value(parameter, texts_[i][0]));
      } catch (const InvalidArgument& error) {
        const std::string_view message = error.what();
        fail<UsageError>("{}{}", message.starts_with(op_.name()) ? "" : op_.name() + ": ", message);
      }
    }
  }
  for (const int i : arrays) {
    std::vector<Array> made;
    for (const std::string& text : texts_[i]) made.push_back(make_array(text));
    call.set(i, op_.parameters()[i].kind == Kind::arrays ? registry::Value(made) : registry::Value(made[0]));
  }
  return call;
}

}  // namespace warploom::cli
