#include "host_numbers.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "expr.hpp"

namespace warploom::python {
namespace {

/// Drivers limit a kernel's arguments, so any further steps are left to the device.
constexpr std::size_t most_steps = 64;

/// Each op's function in Python's `operator` module.
constexpr std::pair<std::string_view, const char*> operators[] = {{"add", "add"},
                                                                  {"subtract", "sub"},
                                                                  {"multiply", "mul"},
                                                                  {"divide", "truediv"},
                                                                  {"floor_divide", "floordiv"},
                                                                  {"remainder", "mod"},
                                                                  {"pow", "pow"},
                                                                  {"bitwise_and", "and_"},
                                                                  {"bitwise_or", "or_"},
                                                                  {"bitwise_xor", "xor"},
                                                                  {"bitwise_left_shift", "lshift"},
                                                                  {"bitwise_right_shift", "rshift"},
                                                                  {"bitwise_invert", "invert"},
                                                                  {"negative", "neg"},
                                                                  {"positive", "pos"},
                                                                  {"abs", "abs"},
                                                                  {"less", "lt"},
                                                                  {"less_equal", "le"},
                                                                  {"equal", "eq"},
                                                                  {"not_equal", "ne"},
                                                                  {"greater", "gt"},
                                                                  {"greater_equal", "ge"}};

thread_local HostNumbers* tracing = nullptr;

struct TracingScope {
  HostNumbers* outer;
  ~TracingScope() { tracing = outer; }
};

/// Ends a trace that had no arguments for some of its steps.
struct FoundSteps {};

nb::object apply_operator(nb::handle function, nb::handle left, nb::handle right) {
  if (right.is_none()) return function(left);
  try {
    return function(left, right);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ArithmeticError) && !error.matches(PyExc_ValueError)) throw;
  }
  // `where(n > 0, x * (1 / n), 0)` never uses the quotient that Python refuses. NumPy gives one, with a warning.
  return function(nb::module_::import_("numpy").attr("asarray")(left), right).attr("item")();
}

std::string text_of(const HostStep::Source& source) {
  return source.place >= 0 ? fmt::format("#{}", source.place) : nb::repr(source.constant).c_str();
}

}  // namespace

nb::handle operator_module() {
  static const nb::handle module = nb::module_::import_("operator").release();
  return module;
}

Scalar with_64_bits(nb::handle object, Scalar number) {
  std::uint64_t bits = 0;
  const bool is_long = number.real() >= 0x1p63 && PyIndex_Check(object.ptr());
  return is_long && nb::try_cast(nb::int_(object), bits) ? Scalar(bits) : number;
}

Scalar HostNumbers::to_scalar(nb::handle result) const {
  const std::optional<Scalar> number = if_scalar(result);
  require(number.has_value(), "fuse: arithmetic on the function's numbers gave an integer too large for float64");
  return has_uint64_ ? with_64_bits(result, *number) : *number;
}

nb::object HostNumbers::value(const HostStep::Source& source) const {
  if (source.place < 0) return source.constant;
  const auto given = static_cast<int>(nb::len(arguments_));
  return source.place < given ? arguments_[source.place] : results_[source.place - given];
}

void HostNumbers::evaluate() {
  while (results_.size() < steps_.size()) {
    const HostStep& next = steps_[results_.size()];
    results_.push_back(next.apply(value(next.left), value(next.right)));
  }
}

void HostNumbers::run(std::vector<Operand>& operands, const std::function<void()>& call) {
  has_uint64_ =
      std::ranges::any_of(operands, [](const Operand& x) { return x.is_array() && x.array().dtype() == uint64; });
  for (std::size_t i = 0; has_uint64_ && i < nb::len(arguments_); ++i) {
    if (!operands[i].is_array()) operands[i] = to_scalar(arguments_[i]);
  }
  evaluate();
  for (std::size_t i = operands.size() - nb::len(arguments_); i < results_.size(); ++i)
    operands.emplace_back(to_scalar(results_[i]));
  try {
    call();
  } catch (const FoundSteps&) {
    may_add_steps_ = false;
    run(operands, call);
  }
}

nb::object HostNumbers::trace(nb::handle function, std::span<const Expr> elements) {
  traced_.clear();
  nb::list given;
  for (const Expr& element : elements) {
    traced_.push_back(wrap(element));
    if (given.size() < nb::len(arguments_)) given.append(traced_.back());
  }
  const TracingScope scope{std::exchange(tracing, this)};
  nb::object result = function(*given);
  if (traced_.size() > elements.size()) throw FoundSteps();
  return result;
}

std::optional<HostStep::Source> HostNumbers::source_of(nb::handle object) const {
  const Expr* x = if_expr(object);
  if (x == nullptr) {
    if (!object.is_none() && !if_scalar(object)) return std::nullopt;
    return HostStep::Source{.constant = nb::borrow(object)};
  }
  const auto found = std::ranges::find_if(traced_, [&](const nb::object& traced) { return traced.is(object); });
  if (found == traced_.end() || x->firmness() != Firmness::number) return std::nullopt;
  return HostStep::Source{.place = static_cast<int>(found - traced_.begin())};
}

nb::object HostNumbers::step(std::string_view name, const HostStep::Apply& apply, nb::handle left, nb::handle right) {
  if (tracing == nullptr) return {};
  HostNumbers& self = *tracing;
  const std::optional<HostStep::Source> a = self.source_of(left);
  const std::optional<HostStep::Source> b = self.source_of(right);
  if (!a || !b || std::max(a->place, b->place) < 0) return {};
  const std::string key = fmt::format("{} {} {}", name, text_of(*a), text_of(*b));
  const std::size_t given = nb::len(self.arguments_);
  const auto found = std::ranges::find(self.steps_, key, &HostStep::key);
  std::size_t index = found - self.steps_.begin();
  if (given + index < self.traced_.size()) return self.traced_[given + index];
  if (!self.may_add_steps_ || index >= most_steps) return {};
  if (found == self.steps_.end()) {
    // One that raises is never kept.
    self.to_scalar(apply(self.value(*a), self.value(*b)));
    index = self.steps_.size();
    self.steps_.push_back({key, apply, *a, *b});
  }
  // Literals stand in for the missing arguments, so that this trace can go on to find the rest.
  self.evaluate();
  while (self.traced_.size() <= given + index)
    self.traced_.push_back(wrap(Expr(self.to_scalar(self.results_[self.traced_.size() - given]))));
  return self.traced_[given + index];
}

nb::object HostNumbers::operate(std::string_view op, nb::handle left, nb::handle right) {
  if (tracing == nullptr) return {};
  const auto* found = std::ranges::find(operators, op, [](const auto& row) { return row.first; });
  if (found == std::end(operators)) return {};
  // In a condition, `~` is the `not` that a traced function cannot write.
  if (const Expr* x = if_expr(left); op == "bitwise_invert" && x != nullptr && x->dtype() == bool_) return {};
  const nb::object function = operator_module().attr(found->second);
  return step(op, [function](nb::handle a, nb::handle b) { return apply_operator(function, a, b); }, left, right);
}

}  // namespace warploom::python
