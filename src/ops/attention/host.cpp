// FlashAttention's forward pass on cpu. Each lane of a vector is one query, so the softmax needs no work across lanes,
// and k and v are read where they lie, one element for all lanes. Highway compiles this file once for each instruction
// set.
#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include "core/shape.hpp"
#include "core/thread_pool.hpp"
#include "ops/attention/problem.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/access.hpp"
#include "runtime/choice.hpp"
#include "warploom/views.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::ops::attending::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Reals = hn::ScalableTag<float>;
using Vector = hn::Vec<Reals>;
constexpr int lanes = hn::MaxLanes(Reals());
/// AVX2 has 16 registers, and the others 32.
constexpr int most_vectors = HWY_TARGET == HWY_AVX2 ? 3 : 4;
constexpr int keys_at_once = 64;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Unlike Highway's, it keeps NaN, and gives 0 for what would be a subnormal number and so slow to multiply.
HWY_INLINE Vector exponential(Vector x) {
  return hn::IfThenElse(x > hn::Set(Reals(), -87), hn::Exp(Reals(), x), hn::IfThenElseZero(hn::IsNaN(x), x));
}

template <class T>
T* row_of(const Array& x, std::int64_t batch, std::int64_t head, std::int64_t token) {
  return static_cast<T*>(x.data_ptr()) + batch * x.stride(0) + head * x.stride(1) + token * x.stride(2);
}

/// The sums of some queries that share a key head, and one thread's room for them.
template <int Vectors>
class QueryTile {
 public:
  static constexpr int width = Vectors * lanes;

  explicit QueryTile(const Problem& problem)
      : problem_(problem), q_(problem.q.shape(3)), sums_(round_up(problem.v.shape(3), rows_at_once)) {}

  /// `first` counts the heads of the group for one query after another, so that a tile sees a narrow band of keys.
  void attend(std::int64_t batch, std::int64_t key_head, std::int64_t first) {
    start(batch, key_head, first);
    const Array &k = problem_.k, &v = problem_.v;
    for (std::int64_t key = queries_[0].first_key; key < queries_[count_ - 1].key_limit; key += keys_at_once) {
      const std::int64_t keys = std::min<std::int64_t>(keys_at_once, queries_[count_ - 1].key_limit - key);
      const Matrix values{row_of<const float>(v, batch, key_head, key), v.shape(3), keys, v.stride(3), v.stride(2)};
      multiply({row_of<const float>(k, batch, key_head, key), keys, k.shape(3), k.stride(2), k.stride(3)}, q_.data(),
               [&](std::int64_t row, int i, Vector score) {
                 scores_[row].set(i, score);
                 // v is read down its columns, which the processor does not foresee.
                 for (std::int64_t column = 0; i == 0 && row < keys && column < values.rows; column += 16)
                   hwy::Prefetch(values.data + row * values.column_stride + column * values.row_stride);
               });
      if (problem_.mask.defined())
        problem_.mask.dtype() == bool_ ? apply_mask<bool>(key, keys) : apply_mask<float>(key, keys);
      hide_outside_band(key, keys);
      const Row shrink = weigh(keys);
      multiply(values, scores_, [&](std::int64_t row, int i, Vector sum) {
        sums_[row].set(i, hn::MulAdd(sums_[row].get(i), shrink.get(i), sum));
      });
    }
    finish();
  }

 private:
  /// Enough sums in registers to hide the latency of a multiply-add.
  static constexpr int rows_at_once = Vectors == 1 ? 8 : 4;

  /// A number for each query.
  struct Row {
    HWY_ALIGN float of[width];
    HWY_INLINE Vector get(int i) const { return hn::Load(Reals(), of + std::ptrdiff_t{i} * lanes); }
    HWY_INLINE void set(int i, Vector x) { hn::Store(x, Reals(), of + std::ptrdiff_t{i} * lanes); }
  };
  struct Query {
    std::int64_t head, token, first_key, key_limit;
  };
  struct Matrix {
    const float* data;
    std::int64_t rows, columns, row_stride, column_stride;
  };

  /// Calls `take(row, vector, sum)` for a * b. The last row of a is repeated up to a multiple of `rows_at_once`.
  template <class Take>
  HWY_INLINE static void multiply(const Matrix& a, const Row* b, const Take& take) {
    for (std::int64_t first = 0; first < a.rows; first += rows_at_once) {
      const float* rows[rows_at_once];
      Vector sums[rows_at_once][Vectors];
#pragma GCC unroll 8
      for (int r = 0; r < rows_at_once; ++r) {
        rows[r] = a.data + std::min(first + r, a.rows - 1) * a.row_stride;
#pragma GCC unroll 4
        for (int i = 0; i < Vectors; ++i) sums[r][i] = hn::Zero(Reals());
      }
      for (std::int64_t column = 0; column < a.columns; ++column) {
#pragma GCC unroll 8
        for (int r = 0; r < rows_at_once; ++r) {
          const Vector element = hn::Set(Reals(), rows[r][column * a.column_stride]);
#pragma GCC unroll 4
          for (int i = 0; i < Vectors; ++i) sums[r][i] = hn::MulAdd(element, b[column].get(i), sums[r][i]);
        }
      }
#pragma GCC unroll 16
      for (int n = 0; n < rows_at_once * Vectors; ++n)
        take(first + n / Vectors, n % Vectors, sums[n / Vectors][n % Vectors]);
    }
  }

  void start(std::int64_t batch, std::int64_t key_head, std::int64_t first) {
    const Problem& problem = problem_;
    const std::int64_t group = problem.group(), stride = problem.q.stride(3);
    const std::int64_t length = problem.lengths.defined()
                                    ? static_cast<const std::int32_t*>(problem.lengths.data_ptr())[batch]
                                    : problem.keys();
    const auto scale = static_cast<float>(problem.scale);
    batch_ = batch;
    count_ = static_cast<int>(std::min<std::int64_t>(width, group * problem.queries() - first));
    if (count_ < width) std::ranges::fill(q_, Row{});
    for (int lane = 0; lane < count_; ++lane) {
      const std::int64_t head = key_head * group + (first + lane) % group, token = (first + lane) / group;
      const std::int64_t position = token + length - problem.queries();
      queries_[lane] = {head, token, std::max<std::int64_t>(position - problem.before, 0),
                        std::min(position + problem.after + 1, length)};
      const auto* const q = row_of<const float>(problem.q, batch, head, token);
      for (std::int64_t column = 0; column < std::ssize(q_); ++column) q_[column].of[lane] = scale * q[column * stride];
    }
    std::ranges::fill(sums_, Row{});
    std::ranges::fill(greatest_.of, -infinity);
    totals_ = {};
  }

  template <class Element>
  void apply_mask(std::int64_t first_key, std::int64_t keys) {
    const std::int64_t stride = problem_.mask.stride(3);
    for (int lane = 0; lane < count_; ++lane) {
      const auto* const mask = row_of<const Element>(problem_.mask, batch_, queries_[lane].head, queries_[lane].token);
      for (std::int64_t key = 0; key < keys; ++key) {
        float& score = scores_[key].of[lane];
        const Element given = mask[(first_key + key) * stride];
        score = std::is_same_v<Element, float> ? score + given : given ? score : -infinity;
      }
    }
  }

  void hide_outside_band(std::int64_t first_key, std::int64_t keys) {
    if (queries_[count_ - 1].first_key <= first_key && queries_[0].key_limit >= first_key + keys) return;
    for (int lane = 0; lane < count_; ++lane) {
      const auto within = [&](std::int64_t key) { return std::clamp<std::int64_t>(key - first_key, 0, keys); };
      for (std::int64_t key = within(queries_[lane].first_key); key-- > 0;) scores_[key].of[lane] = -infinity;
      for (std::int64_t key = within(queries_[lane].key_limit); key < keys; ++key) scores_[key].of[lane] = -infinity;
    }
  }

  /// A step of the online softmax: turns the scores into weights, and returns the factor for the sums so far.
  Row weigh(std::int64_t keys) {
    Row shrink;
    for (int i = 0; i < Vectors; ++i) {
      Vector greatest = greatest_.get(i), total = hn::Zero(Reals());
      for (std::int64_t key = 0; key < keys; ++key) greatest = hn::Max(scores_[key].get(i), greatest);
      // Until a query has seen a key, it subtracts nothing.
      const Vector offset = hn::IfThenZeroElse(greatest == hn::Set(Reals(), -infinity), greatest);
      for (std::int64_t key = 0; key < keys; ++key) {
        const Vector weight = exponential(scores_[key].get(i) - offset);
        scores_[key].set(i, weight);
        total += weight;
      }
      shrink.set(i, exponential(greatest_.get(i) - offset));
      totals_.set(i, hn::MulAdd(totals_.get(i), shrink.get(i), total));
      greatest_.set(i, greatest);
    }
    return shrink;
  }

  void finish() {
    const std::int64_t size = problem_.out.shape(3);
    for (Row& sum : sums_) {
      for (int i = 0; i < Vectors; ++i)
        sum.set(i, hn::IfThenZeroElse(totals_.get(i) == hn::Zero(Reals()), sum.get(i) / totals_.get(i)));
    }
    for (int lane = 0; lane < count_; ++lane) {
      const Query& query = queries_[lane];
      auto* const out = row_of<float>(problem_.out, batch_, query.head, query.token);
      for (std::int64_t column = 0; column < size; ++column) out[column] = sums_[column].of[lane];
      if (problem_.lse.defined())
        *row_of<float>(problem_.lse, batch_, query.head, query.token) = greatest_.of[lane] + std::log(totals_.of[lane]);
    }
  }

  /// For each key of a step.
  Row scores_[keys_at_once]{};
  /// The greatest score so far, and the sum of the weights, which are relative to it.
  Row greatest_{}, totals_{};
  const Problem& problem_;
  /// For each column. q is scaled.
  std::vector<Row> q_, sums_;
  Query queries_[width]{};
  std::int64_t batch_ = 0;
  int count_ = 0;
};

template <int Vectors>
void attend_in_tiles(const Problem& problem) {
  constexpr int width = QueryTile<Vectors>::width;
  const std::int64_t tiles = ceil_div(problem.group() * problem.queries(), width);
  const std::int64_t tasks = problem.batches() * problem.key_heads() * tiles;
  // A thread is worth waking for about a thousand vectors of scores.
  const std::int64_t threads = std::min(tasks, tasks / ceil_div(1024, Vectors * problem.keys()));
  std::atomic<std::int64_t> next = 0;
  run_together(static_cast<int>(std::clamp<std::int64_t>(threads, 1, thread_count())) - 1, [&] {
    QueryTile<Vectors> tile(problem);
    // Later queries see more keys, so they go first and the threads end together.
    for (std::int64_t task = next++; task < tasks; task = next++)
      tile.attend(task / tiles / problem.key_heads(), task / tiles % problem.key_heads(),
                  (tiles - 1 - task % tiles) * width);
  });
}

}  // namespace

/// All arrays are float32, but for a bool mask and the lengths.
void attend_on_host(const Problem& problem) {
  const bool is_narrow = problem.group() * problem.queries() <= std::int64_t{most_vectors - 1} * lanes;
  (is_narrow ? attend_in_tiles<1> : attend_in_tiles<most_vectors>)(problem);
}

}  // namespace warploom::ops::attending::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::ops::attending {

HWY_EXPORT(attend_on_host);

namespace {

/// A copy, if one is needed, is still broadcast.
Array as_float32(const Array& x) {
  Array distinct = x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.stride(axis) == 0) distinct = distinct.slice(axis, 0, 1);
  }
  return broadcast_to(distinct.astype(float32), x.shape());
}

}  // namespace

bool host_accepts(const Problem& problem, const DeviceInfo& device) {
  return products::has_host_vectors(device) && !problem.is_backward() && problem.q.dtype() != float64;
}

bool host_suits(const Problem& problem, const DeviceInfo& /*device*/) {
  // A lone query fills one lane, and BLAS then reads many keys two to four times as fast.
  return problem.group() * problem.queries() > 1 || problem.keys() < 64;
}

void run_host(const Problem& problem) {
  Problem plain = problem;
  for (Array* x : {&plain.q, &plain.k, &plain.v, &plain.mask, &plain.lengths}) {
    if (!x->defined()) continue;
    if (is_floating(x->dtype())) *x = as_float32(*x);
    runtime::note_read(*x);
  }
  if (problem.out.dtype() != float32) plain.out = empty(problem.out.shape(), {float32, problem.device()});
  runtime::note_write(plain.out);
  if (plain.lse.defined()) runtime::note_write(plain.lse);
  runtime::launch_on_host("attention_host", [plain] { HWY_DYNAMIC_DISPATCH(attend_on_host)(plain); });
  if (problem.out.dtype() != float32) problem.out.assign(plain.out);
}

}  // namespace warploom::ops::attending
#endif
