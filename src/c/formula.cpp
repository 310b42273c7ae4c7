#include "c/formula.hpp"

#include <algorithm>
#include <numbers>

#include "core/require.hpp"
#include "core/text.hpp"
#include "warploom/math.hpp"
#include "warploom/registry.hpp"

namespace warploom::c {
namespace {

constexpr std::size_t longest_formula = 1 << 16;
constexpr int deepest_nesting = 64;

struct Operator {
  std::string_view sign;
  const char* op;
  int precedence;
};
constexpr int comparison = 1;
constexpr int negation = 4;
/// A sign comes before those that it starts with.
constexpr Operator operators[] = {{"**", "pow", 5},        {"//", "floor_divide", 3},  {"*", "multiply", 3},
                                  {"/", "divide", 3},      {"%", "remainder", 3},      {"+", "add", 2},
                                  {"-", "subtract", 2},    {"==", "equal", 1},         {"!=", "not_equal", 1},
                                  {"<=", "less_equal", 1}, {">=", "greater_equal", 1}, {"<", "less", 1},
                                  {">", "greater", 1}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_name(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_in_name);
}

/// Reads by precedence climbing.
class Formula::Parser {
 public:
  Parser(Formula& formula, std::string_view op, std::string_view text) : formula_(formula), op_(op), rest_(text) {}

  void read(const std::vector<std::string>& implied) {
    read_names();
    formula_.leading_count_ = formula_.names_.size();
    if (take(";")) read_names();
    expect("->");
    for (const std::string& name : implied) add_name(name);
    formula_.result_count_ = read_terms(0);
    if (!rest().empty()) refuse(rest().starts_with('^') ? "a power is written **" : "expected an operator");
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) {
    if (rest().empty()) fail("{}: {}, at the formula's end", op_, problem);
    fail("{}: {}, where the formula goes on \"{}\"", op_, problem, printable(rest()));
  }

  std::string_view rest() { return rest_ = trimmed(rest_); }

  bool take(std::string_view sign) {
    if (!rest().starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  void expect(std::string_view sign) {
    if (!take(sign)) refuse(fmt::format("expected '{}'", sign));
  }

  /// The name or number that comes next.
  std::string_view next_word() {
    const std::string_view text = rest();
    const bool is_number = !text.empty() && (is_digit(text[0]) || text[0] == '.');
    const auto belongs = [&](std::size_t i) {
      const bool signs_exponent = i > 0 && (text[i] == '-' || text[i] == '+') && (text[i - 1] | ' ') == 'e';
      return is_in_name(text[i]) || (is_number && (text[i] == '.' || signs_exponent));
    };
    std::size_t length = 0;
    while (length < text.size() && belongs(length)) ++length;
    return text.substr(0, length);
  }

  void add_name(std::string_view name) {
    require(std::ranges::count(formula_.names_, name) == 0, "{}: the name '{}' is taken in this formula", op_, name);
    formula_.names_.emplace_back(name);
  }

  void read_names() {
    do {
      const std::string_view name = next_word();
      if (!is_identifier(name)) refuse("expected a name, as in \"x, y -> x * y\"");
      add_name(name);
      take(name);
    } while (take(","));
  }

  std::size_t read_terms(int depth) {
    std::size_t count = 0;
    do {
      read_term(comparison, depth);
      ++count;
    } while (take(","));
    return count;
  }

  void read_term(int least_precedence, int depth) {
    if (depth > deepest_nesting) refuse(fmt::format("terms nest at most {} deep", deepest_nesting));
    read_operand(depth);
    for (bool has_compared = false;;) {
      const auto* next = std::ranges::find_if(operators, [&](const Operator& x) { return rest().starts_with(x.sign); });
      if (next == std::end(operators) || next->precedence < least_precedence) return;
      if (has_compared) refuse("comparisons cannot be chained; join them with logical_and(a, b)");
      has_compared = next->precedence == comparison;
      take(next->sign);
      // Only a power groups from the right.
      read_term(next->precedence > negation ? next->precedence : next->precedence + 1, depth + 1);
      formula_.steps_.emplace_back(Application{next->op, 2});
    }
  }

  void read_operand(int depth) {
    if (const bool is_negated = take("-"); is_negated || take("+")) {
      read_term(negation, depth + 1);
      if (is_negated) formula_.steps_.emplace_back(Application{"negative", 1});
    } else if (take("(")) {
      read_term(comparison, depth + 1);
      expect(")");
    } else if (const std::string_view word = next_word(); !is_identifier(word)) {
      read_number(word);
    } else if (trimmed(rest().substr(word.size())).starts_with('(')) {
      read_application(std::string(word), depth);
    } else {
      read_name(word);
    }
  }

  void read_number(std::string_view word) {
    const std::optional<std::int64_t> integer = parse_number<std::int64_t>(word);
    const std::optional<double> real = parse_number<double>(word);
    if (!real) refuse("expected a number, a name or '('");
    formula_.steps_.emplace_back(integer ? Scalar(*integer) : Scalar(*real));
    take(word);
  }

  void read_name(std::string_view word) {
    const std::vector<std::string>& names = formula_.names_;
    if (const auto found = std::ranges::find(names, word); found != names.end()) {
      formula_.steps_.emplace_back(std::in_place_type<std::size_t>, found - names.begin());
    } else {
      if (word != "pi") refuse(fmt::format("'{}' is not listed before the arrow", printable(word)));
      formula_.steps_.emplace_back(Scalar(std::numbers::pi));
    }
    take(word);
  }

  void read_application(const std::string& op, int depth) {
    if (!is_elementwise(op)) refuse(fmt::format("'{}' is not an elementwise op", printable(op)));
    take(op);
    expect("(");
    const std::size_t given = read_terms(depth + 1);
    const std::size_t needed = std::ranges::count(registry::get(op).parameters(), registry::Parameter::Kind::operand,
                                                  &registry::Parameter::kind);
    require(given == needed, "{}: in a formula, {} takes {} operands; got {}", op_, op, needed, given);
    expect(")");
    formula_.steps_.emplace_back(Application{op, given});
  }

  Formula& formula_;
  std::string_view op_;
  std::string_view rest_;
};

Formula::Formula(std::string_view op, std::string_view text, const std::vector<std::string>& implied) {
  require(text.size() <= longest_formula, "{}: a formula has at most {} bytes; got {}", op, longest_formula,
          text.size());
  Parser(*this, op, text).read(implied);
}

std::vector<Expr> Formula::trace(std::span<const Expr> values) const {
  std::vector<Expr> stack;
  for (const auto& step : steps_) {
    if (const auto* application = std::get_if<Application>(&step)) {
      const Expr result = trace_elementwise(application->op, std::span(stack).last(application->operands));
      stack.resize(stack.size() - application->operands);
      stack.push_back(result);
    } else {
      const auto* number = std::get_if<Scalar>(&step);
      stack.push_back(number != nullptr ? Expr(*number) : values[std::get<std::size_t>(step)]);
    }
  }
  return stack;
}

}  // namespace warploom::c
