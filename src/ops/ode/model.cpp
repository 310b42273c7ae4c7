#include "ops/ode/model.hpp"

#include <algorithm>

#include "blocks/derivatives/derivatives.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

using Definition = std::function<Exprs(std::span<const Expr> arguments, std::span<const Buffer> tables)>;

lang::Outline outline_of(std::span<const ValueType> types, DType dtype, const Definition& definition) {
  return lang::trace_outline("ode.solve", target(), types, [&](std::span<const Expr> arguments) {
    const Buffer tables = input("tables", dtype);
    return definition(arguments, std::span(&tables, 1));
  });
}

/// Traces a derivative apart and then inlines it, which drops the calls that only its subject's own value needs.
/// Undefined arguments stay so, and undefined results never reach the sink.
void derive(const Exprs& arguments, const Buffer& tables, const Definition& definition, const ResultSink& sink) {
  std::vector<ValueType> types;
  for (const Expr& argument : arguments) types.push_back({argument.dtype()});
  std::vector<std::size_t> positions;
  const lang::Outline outline = outline_of(types, tables.dtype(), [&](std::span<const Expr> traced, auto buffers) {
    Exprs values(arguments.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = arguments[i].defined() ? traced[i] : Expr();
    const Exprs all = definition(values, buffers);
    Exprs defined;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!all[i].defined()) continue;
      positions.push_back(i);
      defined.push_back(all[i]);
    }
    return defined;
  });
  inline_compactly(outline, arguments, tables, [&](std::size_t result, const Expr& x) { sink(positions[result], x); });
}

/// `function`'s derivative at `arguments` along `tangents`.
Exprs directional(const lang::Outline& function, Exprs arguments, const Exprs& tangents, const Buffer& tables) {
  const std::size_t count = function.argument_types.size();
  arguments.resize(count);
  arguments.insert(arguments.end(), tangents.begin(), tangents.begin() + static_cast<std::ptrdiff_t>(count));
  const Definition definition = [&](std::span<const Expr> x, std::span<const Buffer> buffers) {
    const std::vector<Exprs> directions{{x.begin() + static_cast<std::ptrdiff_t>(count), x.end()}};
    return jvp(function, x.first(count), directions, buffers).tangents[0];
  };
  Exprs changes(function.result_types.size());
  derive(arguments, tables, definition, [&](std::size_t position, const Expr& x) { changes[position] = x; });
  return changes;
}

}  // namespace

Model::Model(const Traced& f, int equations, Context context)
    : f_(f), equations_(equations), context_(std::move(context)), plain_count_(f.outline().argument_types.size()) {
  if (!context_.column.defined()) return;
  const DType dtype = context_.tables.dtype();
  std::vector<ValueType> types = f.outline().argument_types;
  types.insert(types.end(), equations, {dtype});
  types.push_back({int32});
  slope_ = outline_of(types, dtype, [&](std::span<const Expr> x, std::span<const Buffer> tables) {
    std::vector<Exprs> direction{Exprs(plain_count_)};
    std::ranges::copy(x.subspan(plain_count_, equations), direction[0].begin() + 1);
    seed_parameter(direction[0], x.back());
    Tangents found = jvp(f.outline(), plain(x), direction, tables);
    for (const Expr& change : found.tangents[0])
      found.results.push_back(change.defined() ? change : constant(0, dtype));
    return found.results;
  });
}

Exprs Model::arguments(const Place& at) const {
  Exprs all{at.t};
  all.insert(all.end(), at.state.begin(), at.state.begin() + equations_);
  all.insert(all.end(), context_.parameters.begin(), context_.parameters.end());
  all.push_back(context_.own_tables);
  all.insert(all.end(), at.state.begin() + equations_, at.state.end());
  if (context_.column.defined()) all.push_back(context_.column);
  return all;
}

Exprs Model::tangents(const Place& direction) const {
  Exprs all(plain_count_ + equations_ + 1);
  all[0] = direction.t;
  std::ranges::copy(direction.state, all.begin() + 1);
  return all;
}

void Model::seed_parameter(Exprs& tangents, const Expr& column) const {
  for (int i = 0; i < std::ssize(context_.parameters); ++i) {
    tangents[1 + equations_ + i] = cast(column == i, context_.tables.dtype());
  }
}

// Such as the slope of sqrt(y) at 0, which would keep y there for ever. A step without it has a low order, so the
// error control keeps that step short.
Expr Model::finite(const Expr& derivative) const {
  return f_.is_polynomial() || !derivative.defined() ? derivative : select(isfinite(derivative), derivative, 0);
}

Exprs Model::call(const Traced& function, const Place& at) const {
  return inline_compactly(function.outline(), plain(arguments(at)), context_.tables);
}

Exprs Model::change(const Traced& function, const Place& at, const Place& direction, bool moves_parameter) const {
  Exprs seeds = tangents(direction);
  if (moves_parameter) seed_parameter(seeds, context_.column);
  return directional(function.outline(), arguments(at), seeds, context_.tables);
}

Exprs Model::slope(const Place& at) const {
  return context_.column.defined() ? inline_compactly(slope_, arguments(at), context_.tables) : call(f_, at);
}

Exprs Model::slope_change(const Place& at, const Place& direction) const {
  Exprs changes = directional(context_.column.defined() ? slope_ : f_.outline(), arguments(at), tangents(direction),
                              context_.tables);
  for (Expr& change : changes) change = finite(change);
  return changes;
}

void Model::jacobian(const Place& at, const std::function<void(int, int, const Expr&)>& sink) const {
  const Definition definition = [&](std::span<const Expr> x, std::span<const Buffer> tables) {
    std::vector<Exprs> directions(equations_, Exprs(plain_count_));
    for (int column = 0; column < equations_; ++column) directions[column][1 + column] = 1;
    const Tangents found = jvp(f_.outline(), plain(x), directions, tables);
    Exprs entries;
    for (int row = 0; row < equations_; ++row) {
      for (const Exprs& column : found.tangents) entries.push_back(column[row]);
    }
    return entries;
  };
  derive(arguments(at), context_.tables, definition, [&](std::size_t position, const Expr& entry) {
    sink(static_cast<int>(position) / equations_, static_cast<int>(position) % equations_, finite(entry));
  });
}

}  // namespace warploom::ops::ode
