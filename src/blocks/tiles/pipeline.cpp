#include "warploom/kernel/tiles/pipeline.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "blocks/tiles/warpgroups.hpp"
#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

/// One thread's share of copying an operand's tiles.
class Copier {
 public:
  /// A chunk on its way through the registers.
  struct Fetched {
    Exprs words;
    /// Undefined where all of it is wanted.
    Expr count{};
  };

  Copier(const TileLayout& layout, const TileSource& source) : layout_(layout), source_(source) {
    const int per_row = layout.row_bytes() / 16, threads = workgroup_size();
    require(threads >= per_row && std::has_single_bit(static_cast<unsigned>(threads)),
            "tiles: a workgroup's size must be a power of two, and at least the {} chunks of a tile's row; got {}",
            per_row, threads);
    // With more threads than chunks, the extra ones fetch again and leave the storing to the first.
    const int chunks = per_row * layout.row_count();
    if (chunks < threads) stores_ = local_id() < chunks;
    const Expr near = (local_id() & (per_row - 1)) * (16 / itemsize(layout.dtype));
    const Expr far =
        (chunks < threads ? local_id() & (chunks - 1) : local_id()) >> std::countr_zero(static_cast<unsigned>(per_row));
    for (int more = 0; more < layout.row_count(); more += threads / per_row) {
      Piece& piece =
          pieces_.emplace_back(layout.along == Along::k ? Piece{far, near, more, 0} : Piece{near, far, 0, more});
      if (source.operand.chunks) piece.find = source.operand.chunks(line_of(piece));
    }
  }

  std::vector<Fetched> fetch(const Expr& step) const {
    std::vector<Fetched> fetched;
    const int per_word = elements_per_word(layout_.dtype);
    for (const Piece& piece : pieces_) {
      if (!piece.find) {
        fetched.push_back({compute(line_of(piece), k_of(piece, step))});
        continue;
      }
      const auto [index, count] = piece.find(k_of(piece, step));
      const Expr word = index >> std::countr_zero(static_cast<unsigned>(per_word));
      fetched.push_back({source_.operand.words.load_vector(word, 16 / itemsize(word_dtype(layout_.dtype))), count});
    }
    return fetched;
  }

  void put(const SharedTile& tile, const std::vector<Fetched>& fetched) const {
    const auto store = [&](bool masks) {
      for (std::size_t i = 0; i < pieces_.size(); ++i) {
        const Piece& piece = pieces_[i];
        tile.memory.store_vector(tile.word_index(piece.line, piece.k, piece.more_lines, piece.more_k),
                                 masks ? masked(fetched[i]) : fetched[i].words);
      }
    };
    const auto store_all = [&] {
      // Only a matrix's edges need masks. Under Vulkan on an H200, a branch around those of 8 chunks saves 5%, and
      // around fewer it costs as much.
      if (!source_.operand.is_strided || pieces_.size() < 8) return store(true);
      Expr is_inside = true;
      for (const Fetched& chunk : fetched) is_inside = is_inside & (chunk.count == 16 / itemsize(layout_.dtype));
      when(is_inside, [&] { store(false); }).otherwise([&] { store(true); });
    };
    if (!stores_.defined()) return store_all();
    when(stores_, store_all);
  }

  /// Where the device only simulates cp.async, the copy lands at once.
  void start_copy(const SharedTile& tile, const Expr& step, const Expr& wanted) const {
    if (!source_.operand.chunks || !sm80::has_cp_async(target())) {
      when(wanted, [&] { put(tile, fetch(step)); });
      return;
    }
    const int size = itemsize(layout_.dtype);
    for (const Piece& piece : pieces_) {
      const auto [index, count] = piece.find(k_of(piece, step));
      const Expr offset = tile.byte_offset(piece.line, piece.k, piece.more_lines, piece.more_k);
      sm80::copy_async_if(stores_.defined() ? wanted & stores_ : wanted, sm80::advance(tile.memory.address(), offset),
                          source_.operand.words.address() + cast(index, int64) * size, count * size);
    }
  }

 private:
  struct Piece {
    Expr line, k;
    int more_lines, more_k;
    std::function<Chunk(const Expr&)> find{};
  };

  Expr line_of(const Piece& piece) const { return source_.first_line + piece.line + piece.more_lines; }
  Expr k_of(const Piece& piece, const Expr& step) const {
    return source_.first_k + step * layout_.depth + (piece.k + piece.more_k);
  }

  Exprs compute(const Expr& line, const Expr& k) const {
    Exprs words, elements;
    for (int i = 0; i < 16 / itemsize(layout_.dtype); ++i) {
      const auto& element = source_.operand.element;
      elements.push_back(layout_.along == Along::k ? element(line, k + i) : element(line + i, k));
      if (std::ssize(elements) == elements_per_word(layout_.dtype))
        words.push_back(pack_word(std::exchange(elements, {}), layout_.dtype));
    }
    return words;
  }

  Exprs masked(Fetched chunk) const {
    const int per_word = elements_per_word(layout_.dtype);
    for (int i = 0; chunk.count.defined() && i < std::ssize(chunk.words); ++i) {
      Expr& word = chunk.words[i];
      const Expr wanted = chunk.count - (source_.operand.ragged ? i * per_word : 0);
      if (source_.operand.ragged && per_word > 1) {
        const Expr spare_bits = (per_word - min(max(wanted, 1), per_word)) * (32 / per_word);
        word = word & (constant(0xffffffffU, uint32) >> spare_bits);
      }
      word = select(wanted > 0, word, constant(0, word.dtype()));
    }
    return chunk.words;
  }

  TileLayout layout_;
  const TileSource& source_;
  Expr stores_;
  std::vector<Piece> pieces_;
};

using Consume = std::function<void(const Expr&, Stage&)>;

}  // namespace

void copy(const SharedTile& destination, const TileSource& source) {
  const Copier copier(destination.layout, source);
  copier.start_copy(destination, 0, true);
  sm80::commit_copies();
  sm80::wait_for_copies(0);
  if (destination.layout.feeds_warpgroups) sm90::fence_shared_accesses();
}

void Stage::prefetch() {
  if (prefetch_) std::exchange(prefetch_, nullptr)();
}

Pipeline::Pipeline(std::vector<TileLayout> tiles, int stages, int least_bytes)
    : tiles_(std::move(tiles)), stages_(stages) {
  require(
      !tiles_.empty() && stages >= 1 && (stages <= 2 || target().capabilities.async_copies),
      "tiles: a pipeline needs a tile, and 1 or 2 stages unless the device has async_copies; got {} tiles in {} stages",
      tiles_.size(), stages);
  const DType word = word_dtype(tiles_[0].dtype);
  for (const TileLayout& tile : tiles_) {
    require(word_dtype(tile.dtype) == word, "tiles: one pipeline cannot hold both {} and {}", tiles_[0].dtype,
            tile.dtype);
    require(tile.feeds_warpgroups == tiles_[0].feeds_warpgroups && (stages > 1 || !tile.feeds_warpgroups),
            "tiles: a pipeline for warpgroups needs at least 2 stages, and all its tiles laid out for them");
    stage_bytes_ += tile.bytes();
  }
  bytes_ = std::max(stages * stage_bytes_, least_bytes);
  memory_ = shared_memory(word, bytes_ / itemsize(word), {.name = "stages", .alignment = tiles_[0].alignment()});
}

Stage Pipeline::stage(const Expr& index) const {
  const int word_bytes = itemsize(memory_.dtype());
  Stage stage;
  int offset = 0;
  for (const TileLayout& layout : tiles_) {
    stage.tiles_.push_back({layout, memory_, index * (stage_bytes_ / word_bytes) + offset});
    offset += layout.bytes() / word_bytes;
  }
  return stage;
}

void Pipeline::run(const Expr& steps, const std::vector<TileSource>& sources, const Consume& consume,
                   const Body& prepare) const {
  require(sources.size() == tiles_.size(), "tiles: the pipeline has {} tiles, but got {} sources", tiles_.size(),
          sources.size());
  const bool for_warpgroups = tiles_[0].feeds_warpgroups;
  if (for_warpgroups && std::ranges::all_of(sources, [](const TileSource& x) { return x.operand.box != nullptr; })) {
    const BoxRing ring(stages_, steps, sources, [&](const Expr& index) { return stage(index); });
    prepare();
    barrier();
    return ring.run([&](const Expr& step, const Expr& index, const Body& release_last) {
      Stage current = stage(index);
      current.prefetch_ = release_last;
      consume(step, current);
      current.prefetch();
    });
  }

  prepare();
  std::vector<Copier> copiers;
  for (std::size_t i = 0; i < tiles_.size(); ++i) copiers.emplace_back(tiles_[i], sources[i]);
  const int count = static_cast<int>(copiers.size());

  if (target().capabilities.async_copies && stages_ > 1) {
    // A group is committed even when empty, so that a fixed count of them is always ahead.
    const auto fill = [&](const Expr& step, const Stage& into) {
      const auto start = [&](const Expr& wanted) {
        for (int i = 0; i < count; ++i) copiers[i].start_copy(into[i], step, wanted);
      };
      // On an H100, predicated copies are 6% faster than a branch for matmul, and up to 12% slower for convolution.
      if (sources[0].operand.is_strided) {
        start(step < steps);
      } else {
        when(step < steps, [&] { start(true); });
      }
      sm80::commit_copies();
    };
    for (int first = 0; first < stages_ - 1; ++first) fill(first, stage(first));
    const Var<int> index(0, "stage");
    for (auto step : loop(0, steps, 1, {.unroll = 1})) {
      sm80::wait_for_copies(stages_ - 2);
      if (for_warpgroups) sm90::fence_shared_accesses();
      barrier();
      Stage current = stage(index);
      current.prefetch_ = [&] { fill(step + (stages_ - 1), stage(select(index == 0, stages_ - 1, index - 1))); };
      consume(step, current);
      current.prefetch();
      if (for_warpgroups) sm90::wgmma_wait(0);
      index = select(index == stages_ - 1, 0, index + 1);
    }
    return barrier();
  }

  // What is fetched for the step after the last goes unused.
  const auto overlap = [&](const Expr& step, const Body& meanwhile) {
    std::vector<std::vector<Copier::Fetched>> fetched;
    for (const Copier& copier : copiers) fetched.push_back(copier.fetch(step));
    meanwhile();
    const Stage into = stage(step & (stages_ - 1));
    for (int i = 0; i < count; ++i) copiers[i].put(into[i], fetched[i]);
    barrier();
  };
  overlap(constant(0, int32), [] {});
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    overlap(step + 1, [&] {
      Stage current = stage(step & (stages_ - 1));
      consume(step, current);
      if (stages_ == 1) barrier();
    });
  }
}

}  // namespace warploom::kernel::tiles
