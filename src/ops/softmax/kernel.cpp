#include "ops/softmax/kernel.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "blocks/sm90/cluster_reduce.hpp"
#include "blocks/sm90/instructions.hpp"
#include "blocks/variables.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::softmax {
namespace {

using namespace kernel;
using reduce::relative_exp;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Expr greater_of(const Expr& a, const Expr& b) { return max(a, b); }

/// What one thread loads at once: a unit of the walk, or one edge element.
struct Piece {
  /// The unit, or the edge element's position.
  Expr index;
  /// If not, the piece repeats another of its line, and neither adds to sums nor is stored. Undefined if certain.
  Expr present;
  bool is_edge = false;
  /// The elements of each input.
  std::vector<Exprs> inputs{};
  /// What each element adds to its line's sum.
  Exprs terms{};
};
using Pieces = std::vector<Piece>;

/// For each of a thread's lines: the sum of its terms, and but for the backward op, the reference of their exponents.
struct Statistics {
  Exprs references;
  Exprs sums;
};

/// Shared memory in which each thread keeps its own units of one input, so no barrier is needed.
class Stash {
 public:
  Stash(DType dtype, int vector, int units_per_thread)
      : dtype_(dtype),
        packed_(is_kept_packed(dtype, vector)),
        words_(packed_ ? vector / 2 : vector),
        memory_(shared_memory(packed_ ? uint32 : compute_dtype(dtype), units_per_thread * workgroup_size() * words_,
                              {.name = "row"})) {}

  void store(const Expr& slot, const Exprs& elements) const {
    Exprs words;
    for (int i = 0; i < words_; ++i) {
      words.push_back(packed_ ? pack_halves(widen(elements[2 * i]), widen(elements[2 * i + 1]), dtype_) : elements[i]);
    }
    memory_.store_vector(index(slot), words);
  }

  Exprs load(const Expr& slot) const {
    const Exprs words = memory_.load_vector(index(slot), words_);
    Exprs elements;
    for (int i = 0; packed_ && i < 2 * words_; ++i) elements.push_back(unpack_half(words[i / 2], i % 2, dtype_));
    return packed_ ? elements : words;
  }

 private:
  Expr index(const Expr& slot) const { return (slot * workgroup_size() + local_id()) * words_; }

  DType dtype_;
  bool packed_;
  int words_;
  Memory memory_;
};

class Rows {
 public:
  explicit Rows(const RowSpec& spec)
      : spec_(spec),
        tiling_(spec.tiling),
        walker_(tiling_),
        result_(input_count(spec.op)),
        real_(compute_dtype(tiling_.operands[result_].dtype)) {
    for (int i = 0; i < std::ssize(tiling_.operands); ++i) {
      const DType dtype = tiling_.operands[i].dtype;
      if (i == result_ || (is_cross_entropy() && i == losses)) {
        buffers_.push_back(output(i == result_ ? "out" : "losses", dtype));
      } else {
        buffers_.push_back(input(i < result_ ? "x" : "per_line", dtype));
      }
    }
    const Expr stretch = scalar("stretch", tiling_.index);
    ignored_label_ = is_cross_entropy() ? scalar("ignore_index", int64) : Expr();
    first_ = walker_.split() * stretch;
    end_ = first_ + min(stretch, walker_.units() - first_);
    if (spec.cluster > 1) {
      set_cluster_size(spec.cluster);
      sm90::await_earlier_kernels();
      cluster_.emplace(spec.cluster, real_, is_backward() ? 1 : 2);
    }
    if (is_cross_entropy()) read_labels();
  }

  void run_in_registers() {
    Pieces pieces = tiling_.simd ? load_lanes(0, spec_.unroll, end_) : load_units(first_);
    if (tiling_.peeled) pieces.push_back(load_edge());
    const Statistics own = summarize(pieces);
    conclude(combine_across_threads(own));
    // The terms are relative to this thread's own reference, and one factor spares a second exp for each.
    for (std::size_t line = 0; line < own.references.size(); ++line) {
      factors_[line] = factors_[line] * relative_exp(own.references[line], totals_.references[line]);
    }
    write(pieces);
    write_losses();
  }

  void run_in_shared_memory() {
    std::vector<Stash> stashes;
    for (int i = 0; i < result_; ++i) {
      stashes.emplace_back(tiling_.operands[i].dtype, tiling_.vector, spec_.turns * spec_.unroll);
    }
    const Expr turns = cast((end_ - first_ + (span() - 1)) / span(), int32);
    Vars state;
    for (const reduce::Field& field : reducer().fields(real_, int32)) {
      state.emplace_back(constant(field.identity, field.dtype), "state");
    }
    const auto absorb = [&](Pieces& pieces) { assign(state, reducer().merge(read(state), fields(summarize(pieces)))); };

    Pieces edge;
    if (tiling_.peeled) edge.push_back(load_edge());
    for (auto turn : loop(0, turns, 1, {.unroll = 1})) {
      Pieces pieces = load_units(first_ + turn * span());
      for (int u = 0; u < spec_.unroll; ++u) {
        for (int i = 0; i < result_; ++i) stashes[i].store(turn * spec_.unroll + u, pieces[u].inputs[i]);
      }
      absorb(pieces);
    }
    if (tiling_.peeled) absorb(edge);

    conclude(combine_across_threads(from_fields(read(state))));
    for (auto turn : loop(0, turns, 1, {.unroll = 1})) {
      Pieces pieces = places(first_ + turn * span());
      for (int u = 0; u < spec_.unroll; ++u) {
        for (const Stash& stash : stashes) pieces[u].inputs.push_back(stash.load(turn * spec_.unroll + u));
      }
      write_afresh(pieces);
    }
    write_afresh(edge);
    write_losses();
  }

  void run_with_given_statistics() {
    const int last = static_cast<int>(buffers_.size()) - 1;
    conclude({is_backward() ? Exprs() : load_lines(last - 1), load_lines(last)});
    if (tiling_.simd) {
      const Expr whole_end = end_ - (end_ - first_) % tiling_.height;
      for (auto start : loop(first_, whole_end, tiling_.height)) write_afresh(load_lanes(start, 1, {}));
      when(whole_end < end_, [&] { write_afresh(load_lanes(whole_end, 1, end_)); });
    } else {
      for (auto start : loop(first_, end_, span(), {.unroll = 1})) write_afresh(load_units(start));
    }
    if (tiling_.peeled) write_afresh({load_edge()});
    write_losses();
  }

 private:
  // Cross entropy's arrays.
  static constexpr int labels = 2;
  static constexpr int losses = 3;
  static constexpr int label_count = 4;

  bool is_backward() const { return spec_.op == RowOp::backward; }
  bool is_cross_entropy() const { return spec_.op == RowOp::cross_entropy; }
  int span() const { return tiling_.height * spec_.unroll; }
  int line_of(std::size_t element) const { return tiling_.by_columns ? static_cast<int>(element) : 0; }
  Exprs load_lines(int operand) const { return walker_.load_lines(operand, buffers_[operand]); }
  Expr value(const Piece& piece, int input, std::size_t element) const {
    return cast(piece.inputs[input][element], real_);
  }

  // The statistics of one line as its reducer's state.
  const reduce::Reducer& reducer() const { return reduce::reducer(statistics_kind(spec_.op)); }
  Exprs fields(const Statistics& line) const {
    return is_backward() ? line.sums : Exprs{line.references[0], line.sums[0]};
  }
  Statistics from_fields(const Exprs& state) const { return {{state.begin(), state.end() - 1}, {state.back()}}; }

  Pieces places(const Expr& start) const {
    Pieces pieces;
    const Expr first = start + walker_.member();
    for (int u = 0; u < spec_.unroll; ++u) {
      const Expr unit = first + u * tiling_.height;
      pieces.push_back({unit, unit < end_});
    }
    return pieces;
  }

  Pieces load_units(const Expr& start) const {
    Pieces pieces = places(start);
    for (Piece& piece : pieces) {
      const Expr unit = min(piece.index, walker_.units() - 1);
      for (int i = 0; i < result_; ++i) piece.inputs.push_back(walker_.load(i, buffers_[i], unit));
    }
    return pieces;
  }

  /// If `end` is defined, the last of them moves back to end there.
  Pieces load_lanes(const Expr& start, int count, const Expr& end) const {
    Pieces pieces;
    for (int u = 0; u < count; ++u) {
      const Expr from = start + u * tiling_.height;
      Piece piece{from + walker_.member(), {}};
      if (u == count - 1 && end.defined() && tiling_.height > 1) {
        piece = {end - tiling_.height + walker_.member(), walker_.member() >= from - (end - tiling_.height)};
      }
      for (int i = 0; i < result_; ++i) piece.inputs.push_back(walker_.load(i, buffers_[i], piece.index));
      pieces.push_back(std::move(piece));
    }
    return pieces;
  }

  /// A team has a thread for every edge element.
  Piece load_edge() const {
    const Expr position = walker_.edge_position(min(walker_.member(), walker_.edge_count() - 1));
    Piece piece{position, (walker_.member() < walker_.edge_count()) & (walker_.split() == 0), true};
    for (int i = 0; i < result_; ++i) piece.inputs.push_back({buffers_[i].load(walker_.offset_at(i, position))});
    return piece;
  }

  void make_terms(Piece& piece, const Exprs& references) const {
    piece.terms.clear();
    for (std::size_t e = 0; e < piece.inputs[0].size(); ++e) {
      const Expr x = value(piece, 0, e);
      piece.terms.push_back(is_backward() ? x * value(piece, 1, e) : relative_exp(x, references[line_of(e)]));
    }
  }

  Statistics summarize(Pieces& pieces) const {
    Statistics own;
    if (!is_backward()) {
      std::vector<Exprs> elements(tiling_.lines());
      for (const Piece& piece : pieces) {
        for (std::size_t e = 0; e < piece.inputs[0].size(); ++e) elements[line_of(e)].push_back(value(piece, 0, e));
      }
      for (const Exprs& line : elements) own.references.push_back(reduce::exponent_reference(line));
    }
    std::vector<Exprs> addends(tiling_.lines());
    for (Piece& piece : pieces) {
      make_terms(piece, own.references);
      const Exprs sums = tiling_.by_columns ? piece.terms : Exprs{tree_reduce(piece.terms, std::plus<>())};
      for (std::size_t line = 0; line < sums.size(); ++line)
        addends[line].push_back(piece.present.defined() ? select(piece.present, sums[line], 0) : sums[line]);
    }
    for (const Exprs& line : addends) own.sums.push_back(tree_reduce(line, std::plus<>()));
    return own;
  }

  Statistics combine_across_threads(Statistics own) const {
    Statistics all;
    if (!is_backward()) all.references = team_reduce_each(walker_.team(), own.references, greater_of);
    for (std::size_t line = 0; line < all.references.size(); ++line) {
      own.sums[line] = own.sums[line] * relative_exp(own.references[line], all.references[line]);
    }
    all.sums = team_reduce_each(walker_.team(), own.sums, std::plus<>());
    return cluster_ ? from_fields((*cluster_)(fields(all), reducer().merge)) : all;
  }

  void read_labels() {
    const Exprs counts = spec_.averaged ? load_lines(label_count) : Exprs();
    for (const Expr& stored : load_lines(labels)) {
      const Expr label = cast(stored, int64);
      const Expr in_range = (label >= 0) & (label < walker_.length());
      const Expr weight = spec_.averaged ? 1 / cast(counts[0], real_) : constant(1, real_);
      targets_.push_back({cast(select(in_range, label, 0), tiling_.index), label == ignored_label_, in_range, weight});
    }
  }

  void conclude(Statistics totals) {
    totals_ = std::move(totals);
    for (std::size_t line = 0; line < totals_.references.size(); ++line) {
      // A line with +inf, or with nothing but -inf, has no distribution.
      Expr defined = (totals_.sums[line] > 0) & isfinite(totals_.sums[line]);
      if (is_cross_entropy()) defined = defined & targets_[line].in_range;
      const Expr sum = select(defined, totals_.sums[line], not_a_number);
      log_sums_.push_back(log(sum));
      factors_.push_back((is_cross_entropy() ? targets_[line].weight : Expr(1)) / sum);
    }
  }

  Expr result(const Piece& piece, std::size_t e) const {
    const int line = line_of(e);
    if (is_backward()) return value(piece, 1, e) * (value(piece, 0, e) - totals_.sums[line]);
    if (spec_.op == RowOp::log_softmax)
      return reduce::in_order(value(piece, 0, e) - totals_.references[line]) - log_sums_[line];
    const Expr probability = piece.terms[e] * factors_[line];
    if (!is_cross_entropy()) return probability;
    const Target& target = targets_[line];
    const Expr position = piece.is_edge ? piece.index : walker_.position(piece.index, static_cast<int>(e));
    return select(target.ignored, 0, probability - select(position == target.position, target.weight, 0));
  }

  void store(const Piece& piece) const {
    Exprs results;
    for (std::size_t e = 0; e < piece.inputs[0].size(); ++e) results.push_back(result(piece, e));
    if (piece.is_edge) {
      buffers_[result_].store(walker_.offset_at(result_, piece.index), results[0]);
    } else {
      walker_.store(result_, buffers_[result_], piece.index, results);
    }
  }

  /// Those that are present for certain come first.
  void write(const Pieces& pieces) const {
    const auto doubtful =
        std::find_if(pieces.begin(), pieces.end(), [](auto& piece) { return piece.present.defined(); });
    if (doubtful != pieces.begin()) {
      when(walker_.active(), [&] { std::for_each(pieces.begin(), doubtful, [&](auto& piece) { store(piece); }); });
    }
    for (const Piece& piece : std::span(doubtful, pieces.end())) {
      when(piece.present & walker_.active(), [&] { store(piece); });
    }
  }

  void write_afresh(Pieces pieces) const {
    for (Piece& piece : pieces) make_terms(piece, totals_.references);
    write(pieces);
  }

  void write_losses() const {
    if (!is_cross_entropy()) return;
    when(walker_.active() & (walker_.member() == 0) & (walker_.split() == 0), [&] {
      Exprs values;
      for (int line = 0; line < tiling_.lines(); ++line) {
        const Expr logit = cast(buffers_[0].load(walker_.offset_at(0, targets_[line].position, line)), real_);
        const Expr loss = reduce::in_order(totals_.references[line] - logit) + log_sums_[line];
        values.push_back(select(targets_[line].ignored, 0, loss));
      }
      walker_.store_lines(losses, buffers_[losses], values);
    });
  }

  struct Target {
    Expr position, ignored, in_range, weight;
  };

  const RowSpec& spec_;
  const reduce::Tiling& tiling_;
  const reduce::Walker walker_;
  /// The result's place among the arrays, which is also the number of inputs.
  const int result_;
  const DType real_;
  std::vector<Buffer> buffers_;
  Expr ignored_label_;
  /// This workgroup's units.
  Expr first_, end_;
  std::optional<sm90::ClusterReduction> cluster_;
  // For each of this thread's lines.
  std::vector<Target> targets_;
  Statistics totals_;
  Exprs log_sums_, factors_;
};

}  // namespace

void row_kernel(const RowSpec& spec) {
  Rows rows(spec);
  switch (spec.keep) {
    case Keep::registers:
      return rows.run_in_registers();
    case Keep::shared:
      return rows.run_in_shared_memory();
    case Keep::nowhere:
      return rows.run_with_given_statistics();
  }
}

}  // namespace warploom::ops::softmax
