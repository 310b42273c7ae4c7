#pragma once

#include "blocks/sm90/cluster_reduce.hpp"
#include "ops/reduce/walk.hpp"
#include "ops/rows/program.hpp"
#include "warploom/kernel/control.hpp"

namespace warploom::ops::rows {

/// Inside the row kernel, one stage's reductions of each of a thread's lines.
///
/// A logsumexp agrees on its reference before its terms are added, so those terms are the ones that a softmax needs.
class Statistics {
 public:
  Statistics(const Stage& stage, const reduce::Tiling& tiling);

  /// Starts the elements of a unit. If `present` is defined and false, they repeat others of their line.
  void begin_piece(const Expr& present);
  /// Takes an element, of which `values` knows what the statistics reduce.
  void add(int line, const lang::Inliner& values, const Expr& position);

  /// For more elements than a thread holds: declares a running state, into which `absorb` moves those added so far.
  void start_running();
  void absorb();

  /// Combines across the team, and the cluster if there is one. Gives each line's values the statistics' results.
  void conclude(std::span<lang::Inliner> lines, const kernel::sm90::ClusterReduction* cluster);

 private:
  /// One statistic of one line.
  struct Part {
    const Statistic* statistic;
    int line;
    std::vector<reduce::Field> fields;
    /// One for each piece.
    std::vector<reduce::Chunk> chunks{};
    kernel::Vars running{};

    const reduce::Reducer& reducer() const { return reduce::reducer(statistic->kind); }
    bool has_reference() const { return statistic->kind == reduce::Kind::logsumexp; }
  };

  Expr own_reference(const Part& part) const;
  /// Of the chunks, without the reference if there is one.
  kernel::Exprs summarize(const Part& part, const Expr& reference) const;
  kernel::Exprs merge(const kernel::Exprs& a, const kernel::Exprs& b, bool with_references) const;

  kernel::Team team_;
  std::vector<Part> parts_;
  kernel::Exprs present_;
};

}  // namespace warploom::ops::rows
