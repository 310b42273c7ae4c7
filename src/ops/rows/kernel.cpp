#include "ops/rows/kernel.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "blocks/sm90/instructions.hpp"
#include "ops/rows/statistics.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::rows {
namespace {

using namespace kernel;
using lang::Inliner;

/// What one thread loads at once: a unit of the walk, or one edge element.
struct Piece {
  /// The unit, or the edge element's position.
  Expr index;
  /// If not, the piece repeats another of its line, and neither adds to sums nor is stored. Undefined if certain.
  Expr present;
  /// The index that is read, which is its own if it is present.
  Expr source;
  bool is_edge = false;
  /// The elements of the arguments that have been read so far.
  std::map<int, Exprs> arguments{};
};
using Pieces = std::vector<Piece>;

bool is_packed(DType dtype, int vector) { return is_half(dtype) && vector > 1; }
bool has_elements(Extent extent) { return extent == Extent::element || extent == Extent::cached; }

/// Shared memory in which each thread keeps its own units of one argument, so no barrier is needed.
class Stash {
 public:
  Stash(DType dtype, int vector, int units_per_thread)
      : dtype_(dtype),
        packed_(is_packed(dtype, vector)),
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
    for (int i = 0; i < (packed_ ? 2 * words_ : words_); ++i)
      elements.push_back(expect_dtype(packed_ ? unpack_half(words[i / 2], i % 2, dtype_) : words[i], dtype_));
    return elements;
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
      : spec_(spec), program_(*spec.key.program), tiling_(spec.tiling), walker_(tiling_) {
    const auto declare = [&](const char* name, bool is_written) {
      const DType dtype = tiling_.operands[buffers_.size()].dtype;
      buffers_.push_back(is_written ? output(name, dtype) : input(name, dtype));
      return static_cast<int>(buffers_.size()) - 1;
    };
    for (const int argument : walked_arguments(program_)) argument_arrays_[argument] = declare("x", false);
    for (const Extent extent : {Extent::element, Extent::line}) {
      for (const int result : program_.results_of(extent)) result_arrays_[result] = declare("out", true);
    }
    first_field_ = static_cast<int>(buffers_.size());
    while (buffers_.size() < tiling_.operands.size()) declare("statistic", spec.keep != Keep::nowhere);
    const Expr stretch = scalar("stretch", tiling_.index);
    first_ = walker_.split() * stretch;
    end_ = first_ + min(stretch, walker_.units() - first_);
    if (spec.cluster > 1) {
      set_cluster_size(spec.cluster);
      sm90::await_earlier_kernels();
      prepare_cluster(program_.stages[0]);
    }
    read_line_arguments();
  }

  void run_in_registers() {
    Pieces pieces = tiling_.simd ? lanes(0, spec_.unroll, walker_.units()) : units(first_);
    if (tiling_.peeled) pieces.push_back(edge());
    for (const auto& [argument, array] : argument_arrays_) {
      if (program_.arguments[argument] == Extent::element) load(pieces, argument);
    }
    for (const Stage& stage : program_.stages) {
      prepare(stage.phase);
      Statistics statistics(stage, tiling_);
      gather(statistics, stage.phase, pieces);
      statistics.conclude(lines_, nullptr);
    }
    prepare(program_.elements);
    write(pieces);
    write_lines();
  }

  void run_in_shared_memory() {
    std::map<int, Stash> stashes;
    for (const auto& [argument, array] : argument_arrays_) {
      if (stashed_bytes(program_, argument, tiling_.vector) == 0) continue;
      stashes.try_emplace(argument, tiling_.operands[array].dtype, tiling_.vector, spec_.turns * spec_.unroll);
    }
    const Expr turns = cast((end_ - first_ + (span() - 1)) / span(), int32);
    Pieces edges = tiling_.peeled ? Pieces{edge()} : Pieces();
    for (const auto& [argument, stash] : stashes) load(edges, argument);

    const auto pass = [&](bool is_first, const std::function<void(Pieces&)>& use) {
      for (auto turn : loop(0, turns, 1, {.unroll = 1})) {
        Pieces pieces = units(first_ + turn * span());
        for (const auto& [argument, stash] : stashes) {
          if (is_first) load(pieces, argument);
        }
        for (int u = 0; u < spec_.unroll; ++u) {
          const Expr slot = turn * spec_.unroll + u;
          for (const auto& [argument, stash] : stashes) {
            is_first ? stash.store(slot, pieces[u].arguments[argument])
                     : void(pieces[u].arguments[argument] = stash.load(slot));
          }
        }
        use(pieces);
      }
      if (tiling_.peeled) use(edges);
    };
    for (const Stage& stage : program_.stages) {
      const bool is_first = &stage == program_.stages.data();
      if (!is_first && cluster_) prepare_cluster(stage);
      prepare(stage.phase);
      Statistics statistics(stage, tiling_);
      statistics.start_running();
      pass(is_first, [&](Pieces& pieces) {
        gather(statistics, stage.phase, pieces);
        statistics.absorb();
      });
      statistics.conclude(lines_, cluster_ ? &*cluster_ : nullptr);
    }
    prepare(program_.elements);
    if (!program_.results_of(Extent::element).empty()) pass(false, [&](Pieces& pieces) { write(pieces); });
    write_lines();
  }

  void run_with_given_statistics() {
    for (int field = 0; field < std::ssize(program_.fields); ++field) {
      const Exprs values = load_lines(first_field_ + field);
      for (int line = 0; line < tiling_.lines(); ++line)
        lines_[line].set({&program_.fields[field], 1}, {&values[line], 1});
    }
    prepare(program_.elements);
    if (tiling_.simd) {
      const Expr whole_end = end_ - (end_ - first_) % tiling_.height;
      for (auto start : loop(first_, whole_end, tiling_.height)) write(lanes(start, 1, {}));
      when(whole_end < end_, [&] { write(lanes(whole_end, 1, end_)); });
    } else {
      for (auto start : loop(first_, end_, span(), {.unroll = 1})) write(units(start));
    }
    if (tiling_.peeled) write({edge()});
    write_lines();
  }

 private:
  int span() const { return tiling_.height * spec_.unroll; }
  Exprs load_lines(int array) const { return walker_.load_lines(array, buffers_[array]); }

  void prepare_cluster(const Stage& stage) {
    const std::vector<reduce::Field> fields = state_fields(stage, tiling_.index);
    cluster_.emplace(spec_.cluster, fields[0].dtype, static_cast<int>(fields.size()));
  }

  void read_line_arguments() {
    const lang::Outline& outline = *program_.outline;
    Exprs numbers(program_.arguments.size());
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (program_.arguments[i] == Extent::number) numbers[i] = scalar("number", outline.argument_types[i].dtype);
    }
    lines_ = std::vector<Inliner>(tiling_.lines(), Inliner(outline, numbers));
    for (const auto& [argument, array] : argument_arrays_) {
      if (program_.arguments[argument] != Extent::line) continue;
      const Exprs values = load_lines(array);
      for (int line = 0; line < tiling_.lines(); ++line) lines_[line].set_argument(argument, values[line]);
    }
  }

  // Where a thread's pieces lie. --------------------------------------------------------------------------------------

  Pieces units(const Expr& start) const {
    Pieces pieces;
    const Expr first = start + walker_.member();
    for (int u = 0; u < spec_.unroll; ++u) {
      const Expr unit = first + u * tiling_.height;
      pieces.push_back({unit, unit < end_, min(unit, walker_.units() - 1)});
    }
    return pieces;
  }

  /// If `end` is defined, the last of them moves back to end there.
  Pieces lanes(const Expr& start, int count, const Expr& end) const {
    Pieces pieces;
    for (int u = 0; u < count; ++u) {
      const Expr from = start + u * tiling_.height;
      const bool moves_back = u == count - 1 && end.defined() && tiling_.height > 1;
      const Expr unit = (moves_back ? end - tiling_.height : from) + walker_.member();
      pieces.push_back({unit, moves_back ? walker_.member() >= from - (end - tiling_.height) : Expr(), unit});
    }
    return pieces;
  }

  /// A team has a thread for every edge element.
  Piece edge() const {
    const Expr position = walker_.edge_position(min(walker_.member(), walker_.edge_count() - 1));
    return {position, (walker_.member() < walker_.edge_count()) & (walker_.split() == 0), position, true};
  }

  // Running the program on them. --------------------------------------------------------------------------------------

  void load(Pieces& pieces, int argument) const {
    const int array = argument_arrays_.at(argument);
    const Buffer& buffer = buffers_[array];
    const bool is_common = array < 64 && (spec_.common_arrays >> array & 1) != 0;
    for (Piece& piece : pieces) {
      if (piece.arguments.contains(argument)) continue;
      piece.arguments[argument] = is_common       ? Exprs{buffer.load(piece.source)}
                                  : piece.is_edge ? Exprs{buffer.load(walker_.offset_at(array, piece.source))}
                                                  : walker_.load(array, buffer, piece.source);
    }
  }

  void load(Pieces& pieces, const Phase& phase) const {
    for (const int argument : phase.arguments) {
      if (has_elements(program_.arguments[argument])) load(pieces, argument);
    }
  }

  /// For the primitives of traced.hpp.
  Program::Provider provider(int line, const Expr& position) const {
    return [this, line, position](const lang::Primitive& primitive, const Exprs& operands) {
      if (primitive.name == "length") return walker_.length();
      const Expr wanted = cast(operands[0], tiling_.index);
      if (primitive.name == "only_at") return select(position == wanted, operands[1], 0);
      const int array = argument_arrays_.at(primitive.variant);
      return buffers_[array].load(walker_.offset_at(array, wanted, line));
    };
  }

  /// Works out what is the same for all elements of a line.
  void prepare(const Phase& phase) {
    for (int line = 0; line < tiling_.lines(); ++line) program_.run(phase.line_code, lines_[line], provider(line, {}));
  }

  /// Calls `use(line, values, position)` for each element of a piece.
  void evaluate(const Piece& piece, const Phase& phase,
                const std::function<void(int, const Inliner&, const Expr&)>& use) const {
    for (int e = 0; e < (piece.is_edge ? 1 : tiling_.vector); ++e) {
      const int line = tiling_.by_columns ? e : 0;
      const Expr position = piece.is_edge ? piece.source : walker_.position(piece.source, e);
      Inliner values = lines_[line];
      for (const auto& [argument, elements] : piece.arguments) values.set_argument(argument, elements[e]);
      program_.run(phase.element_code, values, provider(line, position));
      use(line, values, position);
    }
  }

  void gather(Statistics& statistics, const Phase& phase, Pieces& pieces) const {
    load(pieces, phase);
    for (const Piece& piece : pieces) {
      statistics.begin_piece(piece.present);
      evaluate(piece, phase, std::bind_front(&Statistics::add, &statistics));
    }
  }

  void store(const Piece& piece) const {
    std::map<int, Exprs> elements;
    evaluate(piece, program_.elements, [&](int /*line*/, const Inliner& values, const Expr& /*position*/) {
      for (const int result : program_.results_of(Extent::element)) elements[result].push_back(values.result(result));
    });
    for (const auto& [result, values] : elements) {
      const int array = result_arrays_.at(result);
      piece.is_edge ? buffers_[array].store(walker_.offset_at(array, piece.index), values[0])
                    : walker_.store(array, buffers_[array], piece.index, values);
    }
  }

  /// Those that are present for certain come first.
  void write(Pieces pieces) const {
    if (program_.results_of(Extent::element).empty()) return;
    load(pieces, program_.elements);
    const auto doubtful = std::ranges::find_if(pieces, [](const Piece& piece) { return piece.present.defined(); });
    if (doubtful != pieces.begin()) {
      when(walker_.active(), [&] { std::for_each(pieces.begin(), doubtful, [&](auto& piece) { store(piece); }); });
    }
    for (const Piece& piece : std::span(doubtful, pieces.end())) {
      when(piece.present & walker_.active(), [&] { store(piece); });
    }
  }

  void write_lines() {
    const std::vector<int> results = program_.results_of(Extent::line);
    const std::vector<int> fields = spec_.keep == Keep::nowhere ? std::vector<int>() : program_.saved_fields;
    if (results.empty() && fields.empty()) return;
    when(walker_.active() & (walker_.member() == 0) & (walker_.split() == 0), [&] {
      prepare(program_.lines);
      const auto store_lines = [&](int array, const auto& value_of) {
        Exprs values;
        for (const Inliner& line : lines_) values.push_back(value_of(line));
        walker_.store_lines(array, buffers_[array], values);
      };
      for (const int result : results)
        store_lines(result_arrays_.at(result), [&](const Inliner& line) { return line.result(result); });
      for (int i = 0; i < std::ssize(fields); ++i)
        store_lines(first_field_ + i, [&](const Inliner& line) { return line.value(program_.fields[fields[i]]); });
    });
  }

  const RowSpec& spec_;
  const Program& program_;
  const reduce::Tiling& tiling_;
  const reduce::Walker walker_;
  std::vector<Buffer> buffers_;
  // Places among the buffers.
  std::map<int, int> argument_arrays_, result_arrays_;
  int first_field_ = 0;
  /// This workgroup's units.
  Expr first_, end_;
  std::optional<sm90::ClusterReduction> cluster_;
  /// What is known of each of this thread's lines.
  std::vector<Inliner> lines_;
};

}  // namespace

std::strong_ordering ProgramKey::operator<=>(const ProgramKey& other) const {
  const auto key = [](const Program& of) { return std::tie(of.outline->identity, of.arguments, of.results); };
  return program == other.program ? std::strong_ordering::equal : key(*program) <=> key(*other.program);
}

std::vector<int> walked_arguments(const Program& program) {
  std::vector<int> walked;
  for (const bool per_line : {false, true}) {
    for (int i = 0; i < std::ssize(program.arguments); ++i) {
      if (per_line ? program.arguments[i] == Extent::line : has_elements(program.arguments[i])) walked.push_back(i);
    }
  }
  return walked;
}

int stashed_bytes(const Program& program, int argument, int vector) {
  const DType dtype = program.outline->argument_types[argument].dtype;
  if (program.arguments[argument] != Extent::element || !program.is_reread[argument] || !is_floating(dtype)) return 0;
  return vector * itemsize(is_packed(dtype, vector) ? dtype : compute_dtype(dtype));
}

std::vector<reduce::Field> state_fields(const Stage& stage, DType index_dtype) {
  std::vector<reduce::Field> fields;
  for (const Statistic& statistic : stage.statistics)
    std::ranges::copy(reduce::reducer(statistic.kind).fields(statistic.dtype, index_dtype), std::back_inserter(fields));
  return fields;
}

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

}  // namespace warploom::ops::rows
