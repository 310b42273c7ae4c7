#include "ops/rows/statistics.hpp"

#include "blocks/variables.hpp"

namespace warploom::ops::rows {
namespace {

using namespace kernel;
using reduce::relative_exp;

void append(Exprs& all, const Exprs& more) { all.insert(all.end(), more.begin(), more.end()); }

}  // namespace

Statistics::Statistics(const Stage& stage, const reduce::Tiling& tiling) : team_{tiling.height, tiling.width} {
  for (int line = 0; line < tiling.lines(); ++line) {
    for (const Statistic& statistic : stage.statistics)
      parts_.push_back({&statistic, line, reduce::reducer(statistic.kind).fields(statistic.dtype, tiling.index)});
  }
}

void Statistics::begin_piece(const Expr& present) {
  present_.push_back(present);
  for (Part& part : parts_) part.chunks.emplace_back();
}

void Statistics::add(int line, const lang::Inliner& values, const Expr& position) {
  for (Part& part : parts_) {
    if (part.line != line) continue;
    part.chunks.back().values.push_back(values.value(part.statistic->call->operands[0]));
    part.chunks.back().positions.push_back(position);
  }
}

Expr Statistics::own_reference(const Part& part) const {
  Exprs values;
  for (const reduce::Chunk& chunk : part.chunks) append(values, chunk.values);
  return reduce::exponent_reference(values);
}

Exprs Statistics::summarize(const Part& part, const Expr& reference) const {
  reduce::Chunk all;
  const bool adds = part.has_reference() || part.statistic->kind == reduce::Kind::sum;
  for (std::size_t i = 0; i < part.chunks.size(); ++i) {
    Exprs values = part.chunks[i].values;
    for (Expr& x : values) x = part.has_reference() ? relative_exp(x, reference) : x;
    // One choice then drops a whole piece that is not present.
    if (adds) values = {tree_reduce(values, std::plus<>())};
    append(all.values, values);
    append(all.positions, part.chunks[i].positions);
    append(all.present, Exprs(values.size(), present_[i]));
  }
  return (adds ? reduce::reducer(reduce::Kind::sum) : part.reducer()).summarize(all);
}

void Statistics::start_running() {
  for (Part& part : parts_) {
    for (const reduce::Field& field : part.fields)
      part.running.emplace_back(constant(field.identity, field.dtype), "state");
  }
}

void Statistics::absorb() {
  for (Part& part : parts_) {
    Exprs state = part.has_reference() ? Exprs{own_reference(part)} : Exprs();
    append(state, summarize(part, state.empty() ? Expr() : state[0]));
    assign(part.running, part.reducer().merge(read(part.running), state));
    part.chunks.clear();
  }
  present_.clear();
}

Exprs Statistics::merge(const Exprs& a, const Exprs& b, bool with_references) const {
  Exprs merged;
  for (const Part& part : parts_) {
    const std::ptrdiff_t first = std::ssize(merged);
    const auto own = [&](const Exprs& all) { return Exprs(&all[first], &all[first] + part.fields.size()); };
    append(merged, part.has_reference() && !with_references ? Exprs{a[first] + b[first]}
                                                            : part.reducer().merge(own(a), own(b)));
  }
  return merged;
}

void Statistics::conclude(std::span<lang::Inliner> lines, const sm90::ClusterReduction* cluster) {
  Exprs references;
  for (const Part& part : parts_) {
    if (part.has_reference()) references.push_back(part.running.empty() ? own_reference(part) : part.running[0].get());
  }
  if (!references.empty())
    references = team_reduce_each(team_, references, [](const Expr& a, const Expr& b) { return max(a, b); });

  Exprs states;
  auto reference = references.begin();
  for (const Part& part : parts_) {
    const Expr shared = part.has_reference() ? *reference++ : Expr();
    const Exprs own = part.running.empty() ? summarize(part, shared) : read(part.running);
    append(states, own.size() == 2 && part.has_reference() ? Exprs{own[1] * relative_exp(own[0], shared)} : own);
  }
  states = team_reduce(team_, states, [&](const Exprs& a, const Exprs& b) { return merge(a, b, false); });

  std::ptrdiff_t first = 0;
  reference = references.begin();
  for (const Part& part : parts_) {
    if (part.has_reference()) states.insert(states.begin() + first, *reference++);
    first += std::ssize(part.fields);
  }
  if (cluster != nullptr)
    states = (*cluster)(states, [&](const Exprs& a, const Exprs& b) { return merge(a, b, true); });

  auto field = states.begin();
  for (const Part& part : parts_) {
    const Exprs state(field, field + std::ssize(part.fields));
    field += std::ssize(state);
    lines[part.line].set(part.statistic->call->results,
                         part.has_reference() ? state : Exprs{part.reducer().finish(state, {})});
  }
}

}  // namespace warploom::ops::rows
