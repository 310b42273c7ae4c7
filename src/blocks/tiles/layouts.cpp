#include "blocks/tiles/layouts.hpp"

#include <algorithm>

#include "blocks/sm80/instructions.hpp"
#include "lang/matrix.hpp"

namespace warploom::kernel::tiles {
namespace {

/// ldmatrix fills four registers, whose first elements lie at `origins`. Each stands for 8 rows of 16 bytes.
Exprs load_four(const SharedTile& tile, const Expr& first_line, std::span<const Step> origins) {
  const bool transposed = tile.layout.along == Along::lines;
  const auto from_first = [&](int i) {
    return Step{origins[i].row - origins[0].row, origins[i].column - origins[0].column};
  };
  const auto row_step = [&](int rows) { return transposed ? Step{0, rows} : Step{rows, 0}; };
  const Step lane_bits[] = {row_step(1), row_step(2), row_step(4), from_first(1), from_first(2)};
  const auto [line, k] = position_of(lane_bits, local_id());
  return lang::load_matrices(
      tile.memory, tile.byte_offset(first_line + line, k, origins[0].row, origins[0].column) >> 2, transposed);
}

/// A register of narrow elements that lie in different words of the tile.
Expr gather_word(const SharedTile& tile, const Position& own, Step origin) {
  const int per_word = elements_per_word(tile.layout.dtype), bits = 32 / per_word;
  const Expr shift = ((own.row + origin.row) & (per_word - 1)) * bits;
  Expr word = constant(0, uint32);
  for (int i = 0; i < per_word; ++i) {
    const Expr source = tile.memory.load(tile.word_index(own.row, own.column, origin.row, origin.column + i));
    word = word | ((source >> shift) & ((1 << bits) - 1)) << i * bits;
  }
  return word;
}

}  // namespace

Step position_of(std::span<const Step> bits, int number) {
  Step sum;
  for (std::size_t bit = 0; bit < bits.size(); ++bit) {
    if ((number >> bit & 1) != 0) sum = {sum.row + bits[bit].row, sum.column + bits[bit].column};
  }
  return sum;
}

Position position_of(std::span<const Step> bits, const Expr& number) {
  Position sum{constant(0, int32), constant(0, int32)};
  // Bits whose steps double are taken together, as one field.
  for (int first = 0, width = 1; first < std::ssize(bits); first += width) {
    const Step step = bits[first];
    for (width = 1; first + width < std::ssize(bits); ++width) {
      if (bits[first + width] != Step{step.row << width, step.column << width}) break;
    }
    const Expr field = (number >> first) & ((1 << width) - 1);
    if (step.row != 0) sum.row = sum.row + field * step.row;
    if (step.column != 0) sum.column = sum.column + field * step.column;
  }
  return sum;
}

int run_of(const FragmentLayout& layout, bool down) {
  int run = 1;
  for (const Step& step : layout.slot_bits) {
    if (step != (down ? Step{run, 0} : Step{0, run})) break;
    run *= 2;
  }
  return run;
}

std::vector<Exprs> load_blocks(const MatrixUnit& unit, const FragmentLayout& layout, const SharedTile& tile,
                               const Expr& first_line, int block_lines, int count, int k) {
  const DType dtype = tile.layout.dtype;
  const int per_word = tile.layout.per_word();
  std::vector<Step> origins;
  for (int block = 0; block < count; ++block) {
    for (int slot = 0; slot < layout.slots(); slot += per_word) {
      const Step origin = position_of(layout.slot_bits, slot);
      origins.push_back({block * block_lines + origin.row, k + origin.column});
    }
  }

  const bool along_k = tile.layout.along == Along::k;
  const bool by_ldmatrix = unit.kind == MatrixUnit::Kind::mma_sync && target().capabilities.matrix_loads &&
                           origins.size() % 4 == 0 && (is_half(dtype) || (dtype != float64 && along_k));
  Position own = position_of(layout.thread_bits, local_id());
  own.row = own.row + first_line;
  const int vector = std::max(std::min(run_of(layout, !along_k), 16 / itemsize(dtype)) / per_word, 1);
  Exprs words;
  while (words.size() < origins.size()) {
    const std::span<const Step> next = std::span(origins).subspan(words.size());
    const Exprs more =
        by_ldmatrix ? load_four(tile, first_line, next)
        : !along_k && per_word > 1
            ? Exprs{gather_word(tile, own, next[0])}
            : tile.memory.load_vector(tile.word_index(own.row, own.column, next[0].row, next[0].column), vector);
    for (const Expr& word : more) words.push_back(as_register(unit, word));
  }
  std::vector<Exprs> blocks;
  const int per_block = layout.slots() / per_word;
  for (auto first = words.begin(); first != words.end(); first += per_block)
    blocks.emplace_back(first, first + per_block);
  return blocks;
}

Expr as_register(const MatrixUnit& unit, const Expr& word) {
  return unit.operand_dtype == float32 && unit.kind != MatrixUnit::Kind::multiply_add
             ? sm80::round_to_tf32(bitcast(word, float32))
             : word;
}

}  // namespace warploom::kernel::tiles
