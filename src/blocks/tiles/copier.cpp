#include "blocks/tiles/copier.hpp"

#include <bit>
#include <utility>

#include "blocks/sm80/instructions.hpp"
#include "core/require.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel::tiles {

GlobalTile GlobalTile::computed(const std::function<Expr(const Expr&, const Expr&)>& element) {
  return {{.line = [element](const Expr& line) { return [=](const Expr& k) { return Exprs{element(line, k)}; }; }}};
}

GlobalTile GlobalTile::strided(const matrix::Matrix& operand, const matrix::Batch& batch) {
  GlobalTile tile = computed([operand, batch](const Expr& line, const Expr& k) {
    const Expr index = operand.batch_offset(batch) + operand.row_offset(min(line, operand.rows() - 1)) +
                       operand.column_offset(min(k, operand.columns() - 1));
    return select(k < operand.columns(), operand.load(index, 1)[0], 0);
  });
  tile.elements.along = operand.spec().along();
  return tile;
}

Copier::Copier(const TileLayout& layout, const TileSource& source, int plane)
    : layout_(layout), source_(source), chunks_(source.operand.chunks), plane_(plane) {
  const matrix::Loader& loader = source.operand.elements;
  const bool by_vectors = !chunks_.line && layout.per_word() == 1;
  if (chunks_.line) {
    require(
        layout.kind == TileLayout::Kind::widened || (chunks_.dtype == layout.dtype && chunks_.along == layout.along),
        "tiles: chunks of {} cannot fill a tile of {}, or one that lies along the other axis", chunks_.dtype,
        layout.dtype);
  } else {
    require(loader.line && plane == 0 && (by_vectors || loader.vector == 1),
            "tiles: an operand needs chunks, or for one plane a Loader, whose vector is 1 if the tile holds {}",
            layout.dtype);
  }
  along_ = chunks_.line ? chunks_.along : by_vectors ? loader.along : layout.along;
  length_ = by_vectors ? loader.vector : 16 / itemsize(chunks_.line ? chunks_.dtype : layout.dtype);
  const bool along_k = along_ == Along::k;
  const int threads = workgroup_size(), per_row = (along_k ? layout.depth : layout.lines) / length_;
  require(per_row > 0 && std::has_single_bit(static_cast<unsigned>(threads)),
          "tiles: a workgroup's size must be a power of two, and a tile at least {} long; got {} threads, and {} by {}",
          length_, threads, layout.lines, layout.depth);

  // With more threads than pieces, the extra ones fetch again and leave the storing to the first.
  const int count = layout.lines * layout.depth / length_;
  if (count < threads) stores_ = local_id() < count;
  const Expr near = (local_id() & (per_row - 1)) * length_;
  // Even where the mask changes no value, it saves up to 3% in OpenCL on an H100.
  const bool masks_id = count < threads || layout.kind == TileLayout::Kind::widened;
  const Expr far =
      (masks_id ? local_id() & (count - 1) : local_id()) >> std::countr_zero(static_cast<unsigned>(per_row));
  for (int first = 0; first < count; first += threads) {
    const int more_near = first % per_row * length_, more_far = first / per_row;
    Piece& piece =
        pieces_.emplace_back(along_k ? Piece{far, near, more_far, more_near} : Piece{near, far, more_near, more_far});
    if (chunks_.line) piece.find = chunks_.line(line_of(piece));
    if (by_vectors) piece.read = loader.line(line_of(piece));
  }
}

Expr Copier::k_of(const Piece& piece, const Expr& step) const {
  return source_.first_k + step * layout_.depth + (piece.k + piece.more_k);
}

Chunk Copier::chunk_of(const Piece& piece, const Expr& step) const {
  Chunk chunk = piece.find(k_of(piece, step));
  if (plane_ > 0) chunk.index = chunk.index + chunks_.plane_stride * plane_;
  return chunk;
}

Exprs Copier::gather_words(const Expr& line, const Expr& k) const {
  Exprs words, elements;
  for (int i = 0; i < length_; ++i) {
    const auto& read = source_.operand.elements.line;
    elements.push_back((along_ == Along::k ? read(line)(k + i) : read(line + i)(k))[0]);
    if (std::ssize(elements) == layout_.per_word())
      words.push_back(pack_word(std::exchange(elements, {}), layout_.dtype));
  }
  return words;
}

std::vector<Copier::Fetched> Copier::fetch(const Expr& step) const {
  std::vector<Fetched> fetched;
  for (const Piece& piece : pieces_) {
    if (!piece.find) {
      const Expr k = k_of(piece, step);
      fetched.push_back({piece.read ? piece.read(k) : gather_words(line_of(piece), k)});
      continue;
    }
    const int per_word = elements_per_word(chunks_.dtype);
    const auto [index, count] = chunk_of(piece, step);
    const Expr word = index >> std::countr_zero(static_cast<unsigned>(per_word));
    fetched.push_back({chunks_.words.load_vector(word, length_ / per_word), count});
  }
  return fetched;
}

Exprs Copier::masked(Fetched chunk) const {
  for (int i = 0; chunk.count.defined() && i < std::ssize(chunk.values); ++i) {
    const int per_word = elements_per_word(chunks_.dtype);
    Expr& word = chunk.values[i];
    const Expr wanted = chunk.count - (chunks_.ragged ? i * per_word : 0);
    if (chunks_.ragged && per_word > 1) {
      const Expr spare_bits = (per_word - min(max(wanted, 1), per_word)) * (32 / per_word);
      word = word & (constant(0xffffffffU, uint32) >> spare_bits);
    }
    word = select(wanted > 0, word, constant(0, word.dtype()));
  }
  return chunk.values;
}

void Copier::store(const SharedTile& tile, const Piece& piece, const Exprs& values) const {
  const auto index = [&](int i) {
    const bool along_k = along_ == Along::k;
    const int more_lines = piece.more_lines + (along_k ? 0 : i), more_k = piece.more_k + (along_k ? i : 0);
    if (layout_.kind != TileLayout::Kind::widened || layout_.along == Along::k)
      return tile.word_index(piece.line, piece.k, more_lines, more_k);
    // The constant comes last, so that a piece's stores share one address.
    return tile.word_index(piece.line, piece.k, more_lines) +
           more_k * (tile.layout.pitch_bytes() / itemsize(tile.memory.dtype()));
  };
  if (layout_.per_word() > 1) return tile.memory.store_vector(index(0), values);
  const int per_word = length_ / static_cast<int>(values.size());
  Exprs elements;
  for (int i = 0; i < length_; ++i) {
    const Expr& word = values[i / per_word];
    elements.push_back(cast(per_word == 1 ? word : unpack_word(word, i % per_word, chunks_.dtype), layout_.dtype));
  }
  if (along_ == layout_.along && length_ > 1) return tile.memory.store_vector(index(0), elements);
  for (int i = 0; i < length_; ++i) tile.memory.store(index(i), elements[i]);
}

void Copier::put(const SharedTile& planes, const std::vector<Fetched>& fetched) const {
  const auto store_each = [&](bool masks) {
    for (std::size_t i = 0; i < pieces_.size(); ++i)
      store(planes.plane(plane_), pieces_[i], masks ? masked(fetched[i]) : fetched[i].values);
  };
  const auto store_all = [&] {
    // Only a matrix's edges need masks. Under Vulkan on an H200, a branch around those of 8 chunks saves 5%, and
    // around fewer it costs as much.
    if (!chunks_.is_strided || pieces_.size() < 8) return store_each(true);
    Expr is_inside = true;
    for (const Fetched& chunk : fetched) is_inside = is_inside & (chunk.count == length_);
    when(is_inside, [&] { store_each(false); }).otherwise([&] { store_each(true); });
  };
  if (!stores_.defined()) return store_all();
  when(stores_, store_all);
}

void Copier::start_copy(const SharedTile& planes, const Expr& step, const Expr& wanted) const {
  if (!chunks_.line || layout_.kind == TileLayout::Kind::widened || !sm80::has_cp_async(target())) {
    when(wanted, [&] { put(planes, fetch(step)); });
    return;
  }
  const int size = itemsize(layout_.dtype);
  for (const Piece& piece : pieces_) {
    const auto [index, count] = chunk_of(piece, step);
    const Expr offset = planes.plane(plane_).byte_offset(piece.line, piece.k, piece.more_lines, piece.more_k);
    sm80::copy_async_if(stores_.defined() ? wanted & stores_ : wanted, sm80::advance(planes.memory.address(), offset),
                        chunks_.words.address() + cast(index, int64) * size, count * size);
  }
}

}  // namespace warploom::kernel::tiles
