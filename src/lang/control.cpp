#include "warploom/kernel/control.hpp"

#include "core/require.hpp"
#include "lang/access.hpp"
#include "warploom/kernel/native.hpp"

namespace warploom::kernel {
namespace {

using ir::Id;
using ir::Op;
using lang::Access;
using lang::Trace;

Id lower_condition(const Expr& condition, Location where) { return lang::lower(expect_dtype(condition, bool_, where)); }

Id trace_block(std::string_view construct, const Body& body, Location where) {
  Trace& trace = Trace::current();
  const Id block = trace.open_block(construct, where);
  body();
  trace.close_block(block);
  return block;
}

}  // namespace

Variable::Variable(const Expr& initial, std::string_view name)
    : trace_(Trace::current().serial()), dtype_(lang::standalone_dtype(initial)) {
  Trace& trace = Trace::current();
  const auto declare = [&](Id value) {
    const Id variable = trace.add_variable({trace.dtype(value), std::string(name)});
    trace.append({.op = Op::declare, .operands = {value}, .target = variable});
    return variable;
  };
  const lang::Parts parts = lang::lower_parts(initial, dtype_);
  real_ = declare(parts.real);
  if (is_complex(dtype_)) imag_ = declare(parts.imag);
}

Expr Variable::get() const {
  const lang::Parts parts = Access::parts(*this);
  const auto read = [&](Id variable) {
    return Trace::current().append({.op = Op::read, .target = variable}, {compute_dtype(real_dtype(dtype_))})[0];
  };
  return Access::make(dtype_, {read(parts.real), is_complex(dtype_) ? read(parts.imag) : ir::none});
}

void Variable::operator=(const Expr& value) const {
  Trace& trace = Trace::current();
  const lang::Parts variables = Access::parts(*this);
  const DType computed = compute_dtype(dtype_);
  require(compute_dtype(result_dtype(value, constant(0, computed))) == computed,
          "{}: the {} variable '{}' cannot take a value of {}; convert it with cast", trace.kernel().name, dtype_,
          trace.kernel().variables[variables.real].name, value.dtype());
  const lang::Parts parts = lang::lower_parts(value, dtype_);
  trace.append({.op = Op::assign, .operands = {parts.real}, .target = variables.real});
  if (is_complex(dtype_)) trace.append({.op = Op::assign, .operands = {parts.imag}, .target = variables.imag});
}

Vars make_vars(int count, const Expr& initial, std::string_view name) {
  Vars variables;
  variables.reserve(count);
  for (int i = 0; i < count; ++i) variables.emplace_back(initial, name);
  return variables;
}

Exprs read(const Vars& variables) { return {variables.begin(), variables.end()}; }

Otherwise when(const Expr& condition, const Body& body, Location where) {
  const Id test = lower_condition(condition, where);
  const Id block = trace_block("when", body, where);
  Trace::current().append({.op = Op::branch, .operands = {test}, .body = block, .where = where});
  return Otherwise(block);
}

void Otherwise::otherwise(const Body& body, Location where) && {
  ir::Instruction branch = Trace::current().reopen_branch(block_, where);
  branch.otherwise = trace_block("otherwise", body, where);
  Trace::current().append(std::move(branch));
}

Loop loop(const Expr& first, const Expr& limit, const Expr& step, LoopOptions options, Location where) {
  const DType dtype = compute_dtype(lang::standalone_dtype(first + limit + step));
  if (!is_integer(dtype)) fail("{}: a loop counts in integers; got {}", Trace::current().place(where), dtype);
  Loop range;
  range.first_ = cast(first, dtype);
  range.limit_ = cast(limit, dtype);
  range.step_ = cast(step, dtype);
  range.options_ = options;
  range.where_ = where;
  return range;
}

Loop::Iterator Loop::begin() {
  Trace& trace = Trace::current();
  block_ = trace.open_block("loop", where_);
  counter_ = Access::make(first_.dtype(), trace.add_counter(first_.dtype()));
  open_ = true;
  return Iterator(this);
}

void Loop::close() {
  Trace& trace = Trace::current();
  const Id counter = lang::lower(counter_);
  trace.close_block(block_);
  open_ = false;
  trace.append({.op = Op::for_range,
                .results = {counter},
                .operands = {lang::lower(first_), lang::lower(limit_), lang::lower(step_)},
                .bits = static_cast<std::uint64_t>(options_.unroll),
                .body = block_,
                .where = where_});
}

void loop_while(const std::function<Expr()>& condition, const Body& body, Location where) {
  const Body iteration = [&] {
    break_if(!expect_dtype(condition(), bool_, where), where);
    body();
  };
  const Id block = trace_block("loop", iteration, where);
  Trace::current().append({.op = Op::loop, .body = block, .where = where});
}

void break_if(const Expr& condition, Location where) {
  Trace& trace = Trace::current();
  if (!trace.inside_loop()) fail("{}: break_if is outside any loop", trace.place(where));
  trace.append({.op = Op::break_if, .operands = {lower_condition(condition, where)}, .where = where});
}

void comment(std::string_view text) {
  Trace& trace = Trace::current();
  trace.kernel().comments.emplace_back(text);
  trace.append({.op = Op::comment, .target = static_cast<Id>(trace.kernel().comments.size()) - 1});
}

Exprs native(const Native& snippet, Location where) {
  Trace& trace = Trace::current();
  if (snippet.pure && (snippet.results.empty() || !snippet.updated.empty())) {
    fail("{}: a pure snippet has results and updates no variable", trace.place(where));
  }
  ir::Instruction instruction{
      .op = Op::native, .target = static_cast<Id>(trace.kernel().snippets.size()), .where = where};
  for (const Expr& input : snippet.inputs) instruction.operands.push_back(lang::lower(input));
  std::vector<Id> updated;
  for (const Variable* variable : snippet.updated) updated.push_back(Access::parts(*variable).real);
  trace.kernel().snippets.push_back({snippet.text, updated, snippet.pure, snippet.touches_memory});
  Exprs results;
  for (const Id result : trace.append(std::move(instruction), snippet.results))
    results.push_back(Access::make(trace.dtype(result), result));
  return results;
}

}  // namespace warploom::kernel
