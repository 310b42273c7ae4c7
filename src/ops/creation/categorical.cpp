// Sampling by the Gumbel-max trick: the greatest of the logits, each plus Gumbel noise, falls as their softmax says.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "ops/rows/rows.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/kernel/random.hpp"
#include "warploom/math.hpp"
#include "warploom/random.hpp"
#include "warploom/scan.hpp"
#include "warploom/search.hpp"
#include "warploom/sort.hpp"
#include "warploom/views.hpp"

namespace warploom::random {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Expr scaled(const Expr& logit, const Expr& temperature) {
  // A temperature that is infinite as a float32 would make NaN of -inf.
  return kernel::widen(logit) / kernel::min(temperature, 1e37);
}

/// For each row, the least logit that top_k and top_p leave in.
Operand least_kept(const Array& logits, const CategoricalOptions& options) {
  const bool cuts_count = options.top_k && *options.top_k < logits.shape(1), cuts_mass = options.top_p.value_or(1) < 1;
  if (!cuts_count && !cuts_mass) return -infinity;
  const Array best = cuts_count ? topk(logits, *options.top_k).values : sort(logits, {.descending = true});
  if (!cuts_mass) return best.slice(1, -1);
  static const auto* const probabilities =
      new auto(fuse([](const Expr& logit, const Expr& temperature) { return softmax(scaled(logit, temperature)); },
                    "categorical_softmax"));
  static const auto* const least = new auto(fuse(
      [](const Expr& logit, const Expr& mass_before, const Expr& top_p) {
        return min(kernel::select(mass_before <= 0, logit, kernel::select(mass_before < top_p, logit, infinity)),
                   {.axis = -1, .keepdims = true});
      },
      "categorical_top_p"));
  const Array masses =
      cumulative_sum((*probabilities)(best, options.temperature), {.axis = 1, .include_initial = true});
  return (*least)(best, masses.slice(1, 0, -1), *options.top_p);
}

Operand checked_seed(const Array& logits, const std::optional<Operand>& seed) {
  if (!seed) {
    std::random_device entropy;
    return static_cast<std::int64_t>(std::uint64_t{entropy()} << 32 | entropy());
  }
  if (!seed->is_array()) {
    require(seed->number().kind() == Scalar::Kind::integer, "categorical: seed must be an integer, but is {}",
            seed->number().real());
    return seed->number().integer();
  }
  const Array& x = seed->array();
  ops::common_device("categorical", {logits, x});
  require(is_integer(x.dtype()) && x.size() == 1, "categorical: seed must be one integer, but is {} {}", x.dtype(),
          x.shape());
  return reshape(x, {1, 1});
}

}  // namespace

Array categorical(const Array& logits, const CategoricalOptions& options) {
  const runtime::OpEntry entry("random.categorical", logits, options.temperature, options.top_k, options.top_p,
                               options.seed);
  if (entry) return entry.result();
  ops::rows::require_floating("categorical", "logits", logits);
  require(logits.ndim() > 0 && logits.shape(-1) > 0, "categorical: logits are {}; their last axis needs a class",
          logits.shape());
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "categorical: temperature must be finite and not negative, but is {}", options.temperature);
  require(options.top_k.value_or(1) >= 1, "categorical: top_k must be at least 1, but is {}",
          options.top_k.value_or(1));
  const double top_p = options.top_p.value_or(1);
  require(top_p > 0 && top_p <= 1, "categorical: top_p must be in (0, 1], but is {}", top_p);
  const Operand seed = checked_seed(logits, options.seed);
  // Dividing by less could overflow, and the choice is all but certain long before.
  if (options.temperature < 1e-20) return argmax(logits, {.axis = -1});

  static const auto* const draw = new auto(fuse(
      [](const Expr& logit, const Expr& least, const Expr& temperature, const Expr& row, const Expr& column,
         const Expr& key) {
        constexpr int distribution = 3;  // after those of random.cpp
        const Expr bits = cast(key, int64);
        const Expr word = kernel::philox({column, row, distribution, 0}, {bits, bits >> 32})[0];
        // Near 0, where it decides whether a rare class wins, the chance keeps all 32 bits.
        const Expr chance = kernel::min(kernel::fma(cast(word, float32), 0x1p-32, 0x1p-33), 1 - 0x1p-24);
        const Expr greatest = max(kernel::widen(logit), {.axis = -1, .keepdims = true});
        const Expr gap = kernel::select(logit == greatest, 0, kernel::widen(logit) - greatest);
        return argmax(kernel::select(logit < least, -infinity, scaled(gap, temperature) - log(-log1p(-chance))),
                      {.axis = -1});
      },
      "categorical"));
  const std::int64_t classes = logits.shape(-1), rows = logits.size() / classes;
  require<Unsupported>(std::max(rows, classes) <= INT32_MAX,
                       "categorical: logits are {}; there must be under 2^31 rows and classes", logits.shape());
  const Array flat = reshape(logits, {rows, classes});
  const Array counts = arange(std::max(rows, classes), {int32, logits.device()});
  const Array drawn = (*draw)(flat, least_kept(flat, options), options.temperature,
                              expand_dims(counts.slice(0, 0, rows), 1), counts.slice(0, 0, classes), seed);
  return reshape(drawn, ops::batch_shape(logits, 1));
}

}  // namespace warploom::random
