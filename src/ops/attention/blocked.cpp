// Attention from other ops, for any dtype and device. Only one block of the scores exists at a time.
#include <algorithm>
#include <limits>
#include <utility>

#include "ops/attention/problem.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/choice.hpp"
#include "warploom/creation.hpp"
#include "warploom/matmul.hpp"
#include "warploom/reduce.hpp"
#include "warploom/softmax.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::attending {
namespace {

using kernel::Exprs;
using kernel::select;
using Values = std::span<const Expr>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Some sequences, key heads and queries, and the keys that those queries may see.
struct Block {
  struct Range {
    std::int64_t first, limit;
  };
  const Problem& problem;
  Range batches, key_heads, queries, keys;

  Array of_queries(const Array& x) const {
    return x.slice(0, batches.first, batches.limit)
        .slice(1, key_heads.first * problem.group(), key_heads.limit * problem.group())
        .slice(2, queries.first, queries.limit);
  }
  Array of_keys(const Array& x) const {
    return x.slice(0, batches.first, batches.limit)
        .slice(1, key_heads.first, key_heads.limit)
        .slice(2, keys.first, keys.limit);
  }
  /// Makes one matrix of the heads that share a key head, and the reverse.
  Array folded(const Array& x) const {
    return reshape(x, {x.shape(0), key_heads.limit - key_heads.first, -1, x.shape(3)});
  }
  Array unfolded(const Array& x) const {
    return reshape(x, {x.shape(0), -1, queries.limit - queries.first, x.shape(3)});
  }
};

void for_each_block(const Problem& problem, const std::function<void(const Block&)>& visit) {
  // On cpu a block stays in the cache. A GPU needs more to be busy.
  const int log_scores =
      runtime::choose("attention.log_block", problem.device().info().is_gpu ? 24 : 20, {10, 20, 22, 24});
  std::int64_t room = (std::int64_t{1} << log_scores) / (problem.group() * problem.keys());
  const auto take = [&](std::int64_t length) {
    return std::clamp<std::int64_t>(std::exchange(room, room / length), 1, length);
  };
  const std::int64_t queries = take(problem.queries()), heads = take(problem.key_heads()),
                     batches = take(problem.batches());
  for (std::int64_t batch = 0; batch < problem.batches(); batch += batches) {
    for (std::int64_t head = 0; head < problem.key_heads(); head += heads) {
      for (std::int64_t query = 0; query < problem.queries(); query += queries) {
        Block block{problem,
                    {batch, batch + batches},
                    {head, std::min(head + heads, problem.key_heads())},
                    {query, std::min(query + queries, problem.queries())},
                    {0, problem.keys()}};
        const std::int64_t shift = problem.keys() - problem.queries();
        block.keys.limit = std::clamp<std::int64_t>(block.queries.limit + shift + problem.after, 1, problem.keys());
        if (!problem.lengths.defined()) block.keys.first = std::max<std::int64_t>(query + shift - problem.before, 0);
        visit(block);
      }
    }
  }
}

Array positions(Block::Range range, Device device) { return arange(range.first, range.limit, {int32, device}); }

/// k or v in the dtype of the sums, with zeros past each sequence's length.
Array within_lengths(const Problem& problem, const Array& x) {
  if (!problem.lengths.defined()) return x.astype(compute_dtype(x.dtype()));
  static const ElementFunction keep("attention_within_lengths",
                                    [](Values x) { return Exprs{select(x[1] < x[2], kernel::widen(x[0]), 0)}; });
  return map(keep,
             {x, expand_dims(positions({0, problem.keys()}, x.device()), 1), reshape(problem.lengths, {-1, 1, 1, 1})});
}

bool may_hide_keys(const Problem& problem) {
  return problem.mask.defined() || problem.lengths.defined() || problem.after < problem.queries() - 1 ||
         problem.before < problem.keys() - 1;
}

/// [batch, heads, queries, keys], with -inf where a key is not seen. q is folded.
Array scores_of(const Block& block, const Array& q, const Array& k) {
  const Problem& problem = block.problem;
  Array scores = block.unfolded(gemm(q, matrix_transpose(k), {.alpha = problem.scale}));
  if (!may_hide_keys(problem)) return scores;
  static const ElementFunction hide("attention_mask", [](Values x) {
    const auto position = [&](int i) { return cast(x[i], int32); };
    const Expr seen = Band{position(3), position(4), position(5), position(6)}.sees(x[1], x[2]);
    return Exprs{x[7].dtype() == bool_ ? select(seen & x[7], x[0], -infinity)
                                       : select(seen, x[0] + cast(x[7], x[0].dtype()), -infinity)};
  });
  const Device device = problem.device();
  const Operand length =
      problem.lengths.defined()
          ? Operand(reshape(problem.lengths.slice(0, block.batches.first, block.batches.limit), {-1, 1, 1, 1}))
          : problem.keys();
  const Operand mask = problem.mask.defined()
                           ? Operand(block.of_queries(problem.mask).slice(3, block.keys.first, block.keys.limit))
                           : 0.0;
  return map(hide,
             {scores, expand_dims(positions(block.queries, device), 1), positions(block.keys, device),
              problem.queries(), length, problem.before, problem.after, mask},
             scores);
}

void forward(const Problem& problem, const Array& k, const Array& v) {
  static const ElementFunction unless_blind("attention_unless_blind",
                                            [](Values x) { return Exprs{select(x[1] == -infinity, 0, x[0])}; });
  for_each_block(problem, [&](const Block& block) {
    const Array scores =
        scores_of(block, block.folded(block.of_queries(problem.q).astype(k.dtype())), block.of_keys(k));
    const bool needs_lse = problem.lse.defined() || may_hide_keys(problem);
    const Array lse = needs_lse ? logsumexp(scores, {.axis = -1, .keepdims = true}) : Array();
    if (problem.lse.defined()) block.of_queries(problem.lse).assign(squeeze(lse, -1));
    const Array out = block.unfolded(matmul(block.folded(softmax(scores)), block.of_keys(v)));
    map(unless_blind, {out, needs_lse ? Operand(lse) : 0.0}, block.of_queries(problem.out));
  });
}

void backward(const Problem& problem, const Array& k, const Array& v) {
  static const ElementFunction weigh("attention_weights",
                                     [](Values x) { return Exprs{select(x[0] == -infinity, 0, exp(x[0] - x[1]))}; });
  static const ElementFunction pull("attention_score_gradients",
                                    [](Values x) { return Exprs{x[0] * (x[1] - x[2]) * x[3]}; });
  const Array dk = zeros(k.shape(), {k.dtype(), k.device()}), dv = zeros(v.shape(), {v.dtype(), v.device()});
  for_each_block(problem, [&](const Block& block) {
    const auto of_queries = [&](const Array& x) { return block.folded(block.of_queries(x).astype(k.dtype())); };
    const auto add_to = [&](const Array& total, const Array& weights, const Array& rows) {
      gemm(matrix_transpose(weights), rows, {.c = block.of_keys(total), .out = block.of_keys(total)});
    };
    const Array q = of_queries(problem.q), grad = of_queries(problem.grad);
    const Array weights = block.folded(scores_of(block, q, block.of_keys(k)));
    map(weigh, {weights, of_queries(expand_dims(problem.lse, 3))}, weights);
    add_to(dv, weights, grad);
    map(pull,
        {weights, matmul(grad, matrix_transpose(block.of_keys(v))), of_queries(expand_dims(problem.delta, 3)),
         problem.scale},
        weights);
    add_to(dk, weights, q);
    block.of_queries(problem.gradients.dq).assign(block.unfolded(matmul(weights, block.of_keys(k))));
  });
  problem.gradients.dk.assign(dk);
  problem.gradients.dv.assign(dv);
}

}  // namespace

void run_blocked(const Problem& problem) {
  (problem.is_backward() ? backward : forward)(problem, within_lengths(problem, problem.k),
                                               within_lengths(problem, problem.v));
}

}  // namespace warploom::ops::attending
