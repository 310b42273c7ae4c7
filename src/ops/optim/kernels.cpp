#include "ops/optim/kernels.hpp"

#include <limits>

#include "ops/optim/norm.hpp"
#include "ops/optim/rules.hpp"
#include "warploom/kernel/handoff.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

/// The number of the step being taken. Atomic, as another workgroup of this launch may be the one to advance it.
Expr current_step(const Buffer& counts, const Tile& tile) {
  return from_first_thread([&] { return Counter{counts, 2 * tile.array}.peek(); }) + 1;
}

/// Joins the norms of all tiles into the step's verdict.
class Judge {
 public:
  explicit Judge(const PassSpec& spec)
      : tiles(scalar("tiles", int32)),
        numbers_(output("numbers", spec.real)),
        guard_(declare_guard(spec, numbers_)),
        skipped_(output("skipped", bool_)),
        max_norm_(scalar("max_norm", spec.real)),
        skip_nonfinite_(scalar("skip_nonfinite", int32)) {}

  void decide(const Buffer& norms) const {
    const Norm joint(norms.dtype());
    for (const Expr i : loop(local_id(), tiles, workgroup_size(), {.unroll = 4})) joint.add(norms[i]);
    const Expr norm = joint.total() * abs(guard_.factor);
    when(local_id() == 0, [&] {
      const Expr clip = minimum(max_norm_ / (norm + 1e-6), 1);
      const Expr skip = guard_.skip | ((skip_nonfinite_ != 0) & !isfinite(norm));
      numbers_[int{verdict_norm}] = norm;
      numbers_[int{verdict_factor}] = select(max_norm_ < 0, guard_.factor, guard_.factor * clip);
      numbers_[int{verdict_skip}] = cast(skip, norms.dtype());
      skipped_[0] = skip;
    });
  }

  Expr tiles;

 private:
  Buffer numbers_;
  Guard guard_;
  Buffer skipped_;
  Expr max_norm_;
  Expr skip_nonfinite_;
};

/// LAMB's two norms for one array, from the pairs of norms of its tiles.
Exprs joint_norms(const Buffer& norms, const Expr& first, const Expr& end) {
  const Norm weights(norms.dtype());
  const Norm updates(norms.dtype());
  for (const Expr i : loop(first + local_id(), end, workgroup_size(), {.unroll = 4})) {
    weights.add(norms[2 * i]);
    updates.add(norms[2 * i + 1]);
  }
  return Norm::totals({&weights, &updates});
}

void store_ratio(const Buffer& norms, const Expr& first, const Expr& end, const Buffer& ratios, const Expr& array) {
  const Exprs totals = joint_norms(norms, first, end);
  when(local_id() == 0, [&] { ratios[array] = Lamb::ratio(totals[0], totals[1]); });
}

Rule lamb_rule(const Coefficients<Expr>& c, const Expr& step, const Expr& ratio) {
  return [lamb = Lamb(c, step), rate = c.lr * ratio](Element& e) {
    e[param] = Lamb::moved(e[param], lamb.direction(e), rate);
  };
}

}  // namespace

Guard declare_guard(const PassSpec& spec, const Buffer& numbers) {
  Guard guard{scalar("factor", spec.real), constant(false, bool_)};
  if (spec.guard.has_scale) guard.factor = guard.factor / input("scale", spec.real)[0];
  if (spec.guard.has_veto) guard.skip = input("veto", float32)[0] != 0;
  if (spec.guard.judged) guard = {numbers.load(int{verdict_factor}), numbers[int{verdict_skip}] != 0};
  return guard;
}

Coefficients<Expr> load_coefficients(const Buffer& numbers, const Expr& group, DType dtype) {
  Coefficients<Expr> c;
  const Expr first = int{verdict_length} + group * c.count;
  int position = 0;
  for (Expr* field : c.fields()) *field = cast(numbers[first + position++], dtype);
  return c;
}

void update_kernel(const PassSpec& spec) {
  const auto tile = Tile::declare(spec.walk);
  const Buffer counts = output("counts", int32);
  const Buffer numbers = input("numbers", spec.real);
  const Guard guard = declare_guard(spec, numbers);
  const Expr seed = scalar("seed", uint32);
  const bool is_lamb = spec.method == Method::lamb;
  const Expr ratio = is_lamb ? input("ratios", spec.real).load(tile->array) : Expr();

  // A workgroup arrives once it has read the step count, so the last to arrive may advance it.
  const Expr step = current_step(counts, *tile);
  const Counter arrivals{counts, 2 * tile->array + 1};
  Var<std::int32_t> earlier(-1, "earlier");
  when((local_id() == 0) & tile->present & !guard.skip, [&] { earlier = arrivals.draw(); });

  tile->for_each(!guard.skip, [&](const Form& form) -> Visitor {
    const DType dtype = form.state_dtype();
    const Coefficients<Expr> c = load_coefficients(numbers, tile->group, dtype);
    const Rule rule =
        is_lamb ? lamb_rule(c, cast(step, dtype), cast(ratio, dtype)) : update_rule(spec.method, c, cast(step, dtype));
    const Expr factor = cast(guard.factor, dtype) * c.sign;
    const Expr key = rounding_key(seed, tile->array, step);
    return [=](Element& e) {
      e[param] = precise_weight(e, form.param_dtype);
      if (!is_lamb && spec.method != Method::muon) e[grad] = e[grad] * factor;
      rule(e);
      settle_weight(e, form, key);
    };
  });

  arrivals.when_last(earlier, tile->siblings, [&] { counts.atomic(Atomic::exchange, 2 * tile->array, step); });
}

void measure_kernel(const PassSpec& spec) {
  const auto tile = Tile::declare(spec.walk);
  const Buffer norms = output("norms", spec.real);
  const Norm norm(spec.real);
  tile->for_each(constant(true, bool_), [&](const Form&) -> Visitor { return [&](Element& e) { norm.add(e[grad]); }; });
  const Expr total = norm.total();
  when(local_id() == 0, [&] { norms[tile->number] = total; });
  if (!spec.concludes) return;
  const Buffer arrivals = output("arrivals", int32);
  const Judge judge(spec);
  when(is_last_to_arrive({arrivals}, judge.tiles), [&] { judge.decide(norms); });
}

void judge_kernel(const PassSpec& spec) {
  const Buffer norms = input("norms", spec.real);
  Judge(spec).decide(norms);
}

void lamb_moments_kernel(const PassSpec& spec) {
  const auto tile = Tile::declare(spec.walk);
  const Buffer counts = output("counts", int32);
  const Buffer numbers = input("numbers", spec.real);
  const Guard guard = declare_guard(spec, numbers);
  const Buffer norms = output("norms", spec.real);

  const Expr step = current_step(counts, *tile);
  const Norm weights(spec.real);
  const Norm updates(spec.real);
  tile->for_each(!guard.skip, [&](const Form& form) -> Visitor {
    const DType dtype = form.state_dtype();
    const Coefficients<Expr> c = load_coefficients(numbers, tile->group, dtype);
    return [&, lamb = Lamb(c, cast(step, dtype))](Element& e) {
      updates.add(lamb.advance(e, form, guard.factor));
      weights.add(e[param]);
    };
  });
  const Exprs totals = Norm::totals({&weights, &updates});
  when(local_id() == 0, [&] {
    norms[2 * tile->number] = totals[0];
    norms[2 * tile->number + 1] = totals[1];
  });
  if (!spec.concludes) return;
  const Buffer ratios = output("ratios", spec.real);
  when(is_last_to_arrive({counts, 2 * tile->array + 1}, tile->siblings),
       [&] { store_ratio(norms, tile->first_number, tile->first_number + tile->siblings, ratios, tile->array); });
}

void ratio_kernel(const PassSpec& spec) {
  const Buffer norms = input("norms", spec.real);
  const Buffer starts = input("tile_starts", int32);
  const Buffer ratios = output("ratios", spec.real);
  store_ratio(norms, starts[group_id()], starts[group_id() + 1], ratios, group_id());
}

void array_norms_kernel(const PassSpec& spec) {
  const Buffer norms = input("norms", spec.real);
  const Buffer starts = input("tile_starts", int32);
  const Buffer pairs = output("pairs", spec.real);
  const Exprs totals = joint_norms(norms, starts[group_id()], starts[group_id() + 1]);
  when(local_id() == 0, [&] { pairs.store_vector(2 * group_id(), totals); });
}

void pack_kernel(const PassSpec& spec) {
  const auto tile = Tile::declare(spec.walk);
  const Guard guard = declare_guard(spec, input("numbers", spec.real));
  const Expr factor =
      spec.guard.has_veto ? select(guard.skip, std::numeric_limits<double>::quiet_NaN(), guard.factor) : guard.factor;
  tile->for_each(constant(true, bool_), [&](const Form& form) -> Visitor {
    return [narrowed = cast(factor, form.state_dtype())](Element& e) { e[first_moment] = e[grad] * narrowed; };
  });
}

}  // namespace warploom::ops::optim
