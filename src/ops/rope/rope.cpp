#include "warploom/rope.hpp"

#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "blocks/math/functions.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "ops/families.hpp"
#include "ops/rows/rows.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "warploom/fuse.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

/// They are kept, so that a call is one launch.
Array frequencies_for(const Array& x, double base) {
  using Key = std::tuple<const runtime::Context*, DType, std::int64_t, double>;
  static auto* const known = new std::map<Key, Array>;
  static std::mutex mutex;
  const std::int64_t pairs = x.shape(-1) / 2;
  const DType dtype = compute_dtype(x.dtype());
  const Key key{&x.device().context(), dtype, pairs, base};
  std::unique_lock lock(mutex);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  // Making the table may wait for the device, or run a caller's deleter.
  lock.unlock();
  std::vector<double> wide;
  for (std::int64_t i = 0; i < pairs; ++i)
    wide.push_back(std::pow(base, -static_cast<double>(i) / static_cast<double>(pairs)));
  const runtime::PausedRecording paused;
  const Array table =
      dtype == float64 ? Array(wide, x.device()) : Array(std::vector<float>(wide.begin(), wide.end()), x.device());
  lock.lock();
  if (known->size() >= 64) known->clear();
  return (*known)[key] = table;
}

/// With x's axes.
Array aligned_positions(const Array& x, const Array& given) {
  require(is_integer(given.dtype()) || is_floating(given.dtype()),
          "rope: positions must be integers or reals, but are {}", given.dtype());
  const Array positions = x.ndim() == 4 && given.ndim() == 2 ? expand_dims(given, 1) : given;
  require(ops::broadcasts_to(positions.shape(), ops::batch_shape(x, 1)),
          "rope: positions are {}, which does not broadcast to the axes before the last of x, {}", given.shape(),
          x.shape());
  return expand_dims(positions, -1);
}

}  // namespace

Array added::rope(const Array& x, const Array& positions, const RopeOptions& options) {
  const runtime::OpEntry entry("rope", x, positions, options.base, options.interleaved, options.frequencies,
                               options.out);
  if (entry) return entry.result();
  const Device device = ops::common_device("rope", {x, positions, options.frequencies, options.out});
  ops::rows::require_floating("rope", "x", x);
  require(x.ndim() > 0 && x.shape(-1) % 2 == 0, "rope: x is {}; its last axis must be made of pairs", x.shape());
  require(options.base > 0, "rope: base must be positive, but is {}", options.base);
  const std::int64_t pairs = x.shape(-1) / 2;
  const Array aligned = aligned_positions(x, positions);
  const Array frequencies = options.frequencies.defined() ? options.frequencies : frequencies_for(x, options.base);
  ops::rows::require_floating("rope", "frequencies", frequencies);
  require(frequencies.shape() == Shape{pairs}, "rope: x is {}, so frequencies must be [{}], but are {}", x.shape(),
          pairs, frequencies.shape());

  static const auto* const turn = new auto(fuse(
      [](const Expr& a, const Expr& b, const Expr& position, const Expr& frequency) {
        const DType dtype = compute_dtype(a.dtype());
        const auto [sine, cosine] = math::real_sin_cos(cast(position, dtype) * cast(frequency, dtype));
        return std::array{cast(a * cosine - b * sine, a.dtype()), cast(a * sine + b * cosine, a.dtype())};
      },
      "rope"));
  const Array out = options.out.defined() ? options.out : ops::rows::empty_in_order_of(x, x.shape(), x.dtype());
  const ops::Output result("rope", out, x.shape(), x.dtype(), device, {x, positions, frequencies},
                           ops::Output::Layout::any);
  const auto part = [&](const Array& whole, int which) {
    return options.interleaved ? whole.slice(-1, which, {}, 2) : whole.slice(-1, which * pairs, (which + 1) * pairs);
  };
  turn->into({part(result.array(), 0), part(result.array(), 1)}, part(x, 0), part(x, 1), aligned, frequencies);
  return result.finish();
}

void ops::register_rope(runtime::OpTable& table) {
  table.add(
      {.name = "rope",
       .signature = "x: array, positions: array, base: float = 10000.0, interleaved: bool = false, *, "
                    "frequencies: array = None, out: array = None",
       .summary = "Rotary position embedding: turns the pairs along x's last axis by their token's position.",
       .run = [](const registry::Call& call) -> registry::Results {
         return {rope(call.array("x"), call.array("positions"),
                      {call.real("base"), call.boolean("interleaved"), call.array("frequencies"), call.array("out")})};
       },
       .example = "x=32x2048x128 positions=2048:int32"});
}

}  // namespace warploom
