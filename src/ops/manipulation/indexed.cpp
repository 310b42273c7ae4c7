#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/binding.hpp"
#include "ops/common/layout.hpp"
#include "ops/common/shapes.hpp"
#include "runtime/access.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

// take and put: elements move between indexed places in x and a dense array. They move as raw words, so every dtype of
// one size shares a kernel, and contiguous rows move 16 bytes at a time.
namespace warploom {
namespace {

using namespace kernel;

enum class Direction : std::uint8_t {
  take,
  put,
  /// Of equal indices, only the one that `claim_kernel` chose writes.
  put_claimed,
};

struct MoveSpec {
  Direction direction = Direction::take;
  DType word = uint32;
  /// Neighbouring words that one thread moves.
  int words = 1;
  DType indices = int32;
  DType index_dtype = int32;
  int rank_class = 1;
  int threads = 256;
  /// Only a range of x's words is bound, and elements outside it are left to other launches.
  bool windowed = false;
  auto operator<=>(const MoveSpec&) const = default;
};

/// Counted from the start, in a dtype that keeps one out of range so.
Expr load_index(const Buffer& indices, const Expr& position, const Expr& length) {
  const bool fits_int32 = compute_dtype(indices.dtype()) == int32;
  const Expr given = cast(indices[position], fits_int32 ? length.dtype() : int64);
  return is_unsigned(indices.dtype()) ? given : select(given < 0, given + length, given);
}

void move_kernel(const MoveSpec& spec) {
  set_workgroup_size(spec.threads);
  const bool takes = spec.direction == Direction::take;
  const Buffer x = takes ? input("x", spec.word) : output("x", spec.word);
  const Buffer indices = input("indices", spec.indices);
  const Buffer dense = takes ? output("out", spec.word) : input("values", spec.word);
  const Buffer fault = output("fault", int32);
  const Expr size = scalar("size", spec.index_dtype);
  const Expr length = scalar("length", spec.index_dtype);
  const Expr stride = scalar("stride", spec.index_dtype);
  const ops::Indexer indexer("out", spec.rank_class, 2, spec.index_dtype);
  const Buffer claims = spec.direction == Direction::put_claimed ? input("claims", int32) : Buffer();
  const Expr window_start = spec.windowed ? scalar("window_start", spec.index_dtype) : Expr(0);
  const Expr window_size = spec.windowed ? scalar("window_size", spec.index_dtype) : Expr();

  const Expr position = global_id(spec.index_dtype);
  when(position < size, [&] {
    const Exprs offsets = indexer.offsets(position);
    const Expr index = load_index(indices, offsets[1], length);
    when((index >= 0) & (index < length), [&] {
      const Expr along = cast(index, spec.index_dtype);
      const Expr place = offsets[0] + along * stride - window_start;
      const auto move = [&] {
        if (takes) return dense.store_vector(position * spec.words, x.load_vector(place, spec.words));
        x.store_vector(place, dense.load_vector(position * spec.words, spec.words));
      };
      Expr moves = spec.windowed ? (place >= 0) & (place < window_size) : Expr(true);
      if (spec.direction == Direction::put_claimed) moves = moves & (claims[along] == offsets[1]);
      if (moves.literal() != nullptr) return move();
      when(moves, move);
    }).otherwise([&] {
      if (takes) dense.store_vector(position * spec.words, Exprs(spec.words, constant(0, spec.word)));
      fault.store(0, 1);
    });
  });
}

struct ClaimSpec {
  DType indices = int32;
  DType index_dtype = int32;
  auto operator<=>(const ClaimSpec&) const = default;
};

constexpr int claim_threads = 256;

/// Leaves in `claims`, for each place, the last position in `indices` that names it.
void claim_kernel(const ClaimSpec& spec) {
  set_workgroup_size(claim_threads);
  const Buffer indices = input("indices", spec.indices);
  const Buffer claims = output("claims", int32);
  const Expr count = scalar("count", int32);
  const Expr length = scalar("length", spec.index_dtype);
  const Expr position = global_id();
  when(position < count, [&] {
    const Expr index = load_index(indices, position, length);
    when((index >= 0) & (index < length), [&] { claims.atomic(Atomic::max, cast(index, spec.index_dtype), position); });
  });
}

/// Over the dense array: x's strides in bytes, then those of the indices, whose axes stand in place of x's `axis`.
ops::Layout replacing_layout(const Array& x, const Array& indices, int axis, const Shape& shape) {
  ops::Layout layout = {shape, {Strides::filled(shape.size(), 0), Strides::filled(shape.size(), 0)}};
  for (int i = 0; i < x.ndim(); ++i) {
    if (i != axis && x.shape(i) > 1)
      layout.strides[0][i < axis ? i : i + indices.ndim() - 1] = x.stride(i) * itemsize(x.dtype());
  }
  for (int i = 0; i < indices.ndim(); ++i) layout.strides[1][axis + i] = indices.stride(i);
  return layout;
}

/// Makes the layout count runs of as many bytes as one thread can move, and returns that size.
/// It divides `aligned_to`.
int merge_into_runs(ops::Layout& layout, const Array& x, std::int64_t aligned_to) {
  const int element = itemsize(x.dtype());
  layout.merge_axes();
  const int last = layout.shape.size() - 1;
  if (layout.strides[0][last] != element || layout.strides[1][last] != 0) return element;
  std::int64_t misalignment = runtime::alignment(x) | aligned_to | layout.shape[last] * element;
  for (int i = 0; i < last; ++i) misalignment |= layout.strides[0][i];
  misalignment |= std::max(x.device().info().vector_bytes, 4);
  const int run_bytes = std::max(element, static_cast<int>(misalignment & -misalignment));
  layout.shape[last] /= run_bytes / element;
  layout.strides[0][last] = run_bytes;
  return run_bytes;
}

struct Move {
  Direction direction = Direction::take;
  Array x;
  int axis = 0;
  Array indices;
  Array dense;
  ops::Layout layout;
  Array claims{};
  /// Where the layout starts in x, in bytes.
  std::int64_t start = 0;
};

void launch(Move move);

/// Cuts the dense array across its outermost axis, which leaves both halves dense.
void launch_in_halves(const Move& move) {
  const Shape& shape = move.layout.shape;
  int axis = 0;
  while (shape[axis] == 1) ++axis;
  const Array indices = runtime::as_strided(move.indices, shape, move.layout.strides[1]);
  const std::int64_t middle = ops::middle_of(shape[axis]);
  for (const auto& [first, stop] : {std::pair{std::int64_t{0}, middle}, std::pair{middle, shape[axis]}}) {
    Move half = move;
    half.indices = indices.slice(axis, first, stop);
    half.dense = move.dense.slice(axis, first, stop);
    half.layout.shape[axis] = stop - first;
    half.start += first * move.layout.strides[0][axis];
    launch(std::move(half));
  }
}

void launch(Move move) {
  const Array& x = move.x;
  const Device device = x.device();
  const bool takes = move.direction == Direction::take;
  if (takes && !(ops::can_bind(move.dense) && ops::can_bind(move.indices))) return launch_in_halves(move);
  const std::int64_t stride_bytes = x.shape(move.axis) > 1 ? x.stride(move.axis) * itemsize(x.dtype()) : 0;
  const int run_bytes = merge_into_runs(move.layout, x, stride_bytes | move.start | runtime::alignment(move.dense));
  const DType word = run_bytes >= 4 ? uint32 : run_bytes == 2 ? int16 : uint8;
  for (std::int64_t& stride : move.layout.strides[0]) stride /= itemsize(word);

  constexpr std::int64_t int32_reach = (std::int64_t{1} << 31) - (1 << 24);
  const bool small = std::max(x.view().end - x.view().begin, move.dense.nbytes()) / itemsize(word) < int32_reach;
  const MoveSpec spec = {
      .direction = move.direction,
      .word = word,
      .words = run_bytes / itemsize(word),
      .indices = move.indices.dtype(),
      .index_dtype = small ? ops::index_dtype({x, move.indices}) : int64,
      .rank_class = move.layout.rank_class(),
      .threads = std::min(device.info().vector_bytes == 0 ? 1024 : 256, device.info().max_workgroup_size),
      .windowed = !ops::can_bind(x) || move.start != 0};
  const std::int64_t size = move.dense.nbytes() / run_bytes;
  const Array fault = runtime::fault_flag(
      device, takes ? "take: an index was out of range for its axis" : "put: an index was out of range for its axis");
  Arguments arguments = {x, move.indices, move.dense, fault, size, x.shape(move.axis), stride_bytes / itemsize(word)};
  ops::Indexer::append(arguments, move.layout, spec.rank_class, spec.index_dtype);
  if (move.claims.defined()) arguments.emplace_back(move.claims);
  const Kernel kernel(takes ? "take" : "put", move_kernel);
  if (!spec.windowed) return kernel.launch(device, spec, ceil_div(size, spec.threads), arguments);

  // x's lowest byte starts a run, so no window cuts through one.
  const runtime::View& view = x.view();
  const std::int64_t window_bytes = device.info().max_buffer_bytes / 256 * 256;
  for (std::int64_t first = view.begin; first < view.end; first += window_bytes) {
    const std::int64_t words = std::min(window_bytes, view.end - first) / itemsize(word);
    Arguments windowed = arguments;
    windowed[0] = runtime::reinterpret(x, word, {words}, {1}, first - view.offset);
    windowed.insert(windowed.end(), {(first - view.offset - move.start) / itemsize(word), words});
    kernel.launch(device, spec, ceil_div(size, spec.threads), windowed);
  }
}

/// A borrowed complex array may be aligned only as its parts are.
Array aligned(const Array& x) { return runtime::alignment(x) < itemsize(x.dtype()) ? copy(x) : x; }

Array claim_places(const Array& indices, std::int64_t length) {
  Array claims = zeros({length}, {int32, indices.device()});
  Kernel("put_claims", claim_kernel)
      .launch(indices.device(), {indices.dtype(), ops::index_dtype({claims, indices})},
              ceil_div(indices.size(), claim_threads), {indices, claims, indices.size(), length});
  return claims;
}

}  // namespace

Array take(const Array& x, const Array& indices, const TakeOptions& options) {
  const runtime::OpEntry entry("take", x, indices, options.axis, options.out);
  if (entry) return entry.result();
  const int axis = options.axis ? normalize_axis("take", *options.axis, x.ndim()) : 0;
  const Array source = aligned(options.axis ? x : reshape(x, {x.size()}));
  const Shape shape = ops::indexed_shape("take", source, axis, indices);
  const ops::Output result("take", options.out, shape, x.dtype(), x.device(), {source, indices},
                           ops::Output::Layout::row_major);
  if (result.array().size() > 0) {
    launch({Direction::take, source, axis, indices, result.array(), replacing_layout(source, indices, axis, shape)});
  }
  return result.finish();
}

Array take_along_axis(const Array& x, const Array& indices, const TakeAlongAxisOptions& options) {
  constexpr std::string_view op = "take_along_axis";
  const runtime::OpEntry entry(op, x, indices, options.axis, options.out);
  if (entry) return entry.result();
  const int axis = normalize_axis(op, options.axis, x.ndim());
  ops::check_indices(op, x, axis, indices);
  require(indices.ndim() == x.ndim(), "{}: x is {} and the indices are {}; they must have as many axes", op, x.shape(),
          indices.shape());
  Shape others = x.shape();
  others[axis] = 1;
  const Shape shape = broadcast_shapes(op, others, indices.shape());
  const ops::Output result(op, options.out, shape, x.dtype(), x.device(), {x, indices}, ops::Output::Layout::row_major);
  if (result.array().size() == 0) return result.finish();

  const Array source = aligned(x);
  ops::Layout layout = {shape, {source.strides(), broadcast_strides(op, indices.shape(), indices.strides(), shape)}};
  for (int i = 0; i < x.ndim(); ++i) layout.strides[0][i] *= others[i] == 1 ? 0 : itemsize(x.dtype());
  launch({Direction::take, source, axis, indices, result.array(), layout});
  return result.finish();
}

Array put(const Array& x, const Array& indices, const Operand& values, const PutOptions& options) {
  const runtime::OpEntry entry("put", x, indices, values, options.axis);
  if (entry) return entry.result();
  ops::common_device("put", {x, values.array()});
  ops::require_writable("put", x);
  runtime::note_read(x);  // most of it is kept
  const int axis = options.axis ? normalize_axis("put", *options.axis, x.ndim()) : 0;
  const Array target = aligned(options.axis ? x : reshape(x, {x.size()}));
  const Shape shape = ops::indexed_shape("put", target, axis, indices);
  require(indices.size() < 1 << 30, "put: there may be under 2^30 indices, not {}", indices.size());

  const Array dense = empty(shape, {x.dtype(), x.device()});
  bool values_differ = false;  // between indices
  if (values.is_array()) {
    const Strides strides = broadcast_strides("put", values.array().shape(), values.array().strides(), shape);
    for (int i = axis; i < axis + indices.ndim(); ++i) values_differ |= strides[i] != 0 && shape[i] > 1;
    dense.assign(values.array());
  } else {
    dense.assign(values.number());
  }
  if (dense.size() == 0) return x;

  // Row-major, so that an index's offset is its position in their order.
  const Array listed = runtime::may_overlap(indices, x) ? copy(indices) : ops::contiguous(indices);
  launch({values_differ ? Direction::put_claimed : Direction::put, target, axis, listed, dense,
          replacing_layout(target, listed, axis, shape),
          values_differ ? claim_places(listed, target.shape(axis)) : Array()});
  if (!runtime::may_overlap(target, x)) x.assign(reshape(target, x.shape()));
  return x;
}

}  // namespace warploom
