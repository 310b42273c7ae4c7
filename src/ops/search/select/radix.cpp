#include "ops/search/select/radix.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/select/values.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/collectives.hpp"

namespace warploom::ops::search {
namespace {

constexpr int digit_bits = 8;
/// A workgroup has a thread for each.
constexpr int digits = 1 << digit_bits;
/// Neighbours that a thread takes in a round.
constexpr int items = 8;
constexpr int round_length = items * digits;

int passes_for(DType dtype) { return itemsize(key_dtype(dtype)) * 8 / digit_bits; }

struct RadixSpec {
  ValuesSpec values;
  DType index_dtype;
  auto operator<=>(const RadixSpec&) const = default;
};

/// One workgroup's search for the kth key of a row, of which it reads the positions from `first` to `last`. That key
/// lies in a range that each pass cuts by a digit, and is the range's `wanted`th.
class Bracket {
 public:
  Bracket(const ValueRows& x, DType dtype, const Expr& row, const Expr& first, const Expr& last)
      : x_(x),
        row_(row),
        first_(first),
        last_(last),
        passes_(passes_for(dtype)),
        counts_(digits, {.name = "counts"}),
        found_(3, {.name = "found"}),
        low_(constant(-greatest(key_dtype(dtype)) - 1, key_dtype(dtype)), "low"),
        high_(constant(greatest(key_dtype(dtype)), key_dtype(dtype)), "high"),
        wanted_(constant(0, int32), "wanted") {}

  const Var<>& low() const { return low_; }
  const Var<>& wanted() const { return wanted_; }
  /// These two hold after `narrow`: the digit that it chose, and how many keys are left in the range.
  Expr digit() const { return found_.load(0); }
  Expr remaining() const { return found_.load(2); }

  struct Counts {
    /// The workgroup's keys in the range that have this thread's digit, and the thread's own keys below the range.
    Expr with_digit, below;
  };
  Counts count(const Expr& pass) const {
    counts_[local_id()] = 0;
    barrier();
    const Expr shift = shift_of(pass);
    const Var<int> below(0, "below");
    for (auto first : loop(first_ + local_id() * items, last_, round_length, {.unroll = 2})) {
      const Exprs keys = x_.keys(row_, first, items);
      for (int i = 0; i < items; ++i) {
        const Expr inside = first + i < last_;
        below += cast(inside & (keys[i] < low_), int32);
        when(inside & holds(keys[i]),
             [&] { counts_.atomic(Atomic::add, cast((keys[i] >> shift) - (low_ >> shift), int32), 1); });
      }
    }
    barrier();
    return {counts_.load(local_id()), below};
  }

  /// Takes the whole row's count for this thread's digit.
  void narrow(const Expr& pass, const Expr& count) const {
    const Expr before = workgroup_exclusive_sum(count).before;
    when((before < wanted_) & (before + count >= wanted_), [&] {
      found_[0] = local_id();
      found_[1] = wanted_ - before;
      found_[2] = count;
    });
    barrier();
    const Expr shift = shift_of(pass), width = constant(1, low_.dtype()) << shift;
    low_ = ((low_ >> shift) + digit()) * width;
    high_ = low_ | (width - 1);
    wanted_ = found_.load(1);
  }

  /// Writes the keys below the range and the first `wanted` in it, given how many of each lie before `first`.
  void take(const Buffer& keys, const Buffer& indices, const Expr& start, const Expr& earlier_below,
            const Expr& earlier_within) const {
    const Var below(earlier_below, "below");
    const Var within(earlier_within, "within");
    for_rounds(first_, last_, round_length, [&](const Expr& round) {
      const Expr first = round + local_id() * items;
      const Exprs own = x_.keys(row_, first, items);
      // One sum counts both, in its two halves.
      Exprs is_below, is_within, marks;
      for (int i = 0; i < items; ++i) {
        is_below.push_back((first + i < last_) & (own[i] < low_));
        is_within.push_back((first + i < last_) & holds(own[i]));
        marks.push_back(cast(is_below[i], int32) + (cast(is_within[i], int32) << 16));
      }
      const kernel::Scan scan = workgroup_exclusive_sum(tree_reduce(marks, std::plus<>()));
      Expr before = scan.before;
      for (int i = 0; i < items; ++i) {
        const Expr within_before = within + (before >> 16);
        when(is_below[i] | (is_within[i] & (within_before < wanted_)), [&] {
          const Expr place = start + below + (before & 0xffff) + min(within_before, wanted_);
          keys.store(place, own[i]);
          indices.store(place, first + i);
        });
        before = before + marks[i];
      }
      below += scan.total & 0xffff;
      within += scan.total >> 16;
    });
  }

 private:
  Expr shift_of(const Expr& pass) const { return cast((passes_ - 1 - pass) * digit_bits, low_.dtype()); }
  Expr holds(const Expr& key) const { return (key >= low_) & (key <= high_); }

  const ValueRows& x_;
  Expr row_, first_, last_;
  int passes_;
  Shared<int> counts_, found_;
  Var<> low_, high_, wanted_;
};

/// A workgroup for each row.
void whole_rows_kernel(const RadixSpec& spec) {
  set_workgroup_size(digits);
  const ValueRows x(spec.values);
  const Buffer keys = output("keys", key_dtype(spec.values.dtype));
  const Buffer indices = output("indices", spec.index_dtype);
  const Expr k = scalar("k", int32);
  sm90::await_earlier_kernels();

  const Expr zero = constant(0, int32);
  const Bracket bracket(x, spec.values.dtype, group_id(), zero, x.length());
  bracket.wanted() = k;
  for_rounds(0, passes_for(spec.values.dtype), 1, [&](const Expr& pass) {
    bracket.narrow(pass, bracket.count(pass).with_digit);
    break_if(assume_uniform(bracket.remaining() == bracket.wanted()));
  });
  bracket.take(keys, indices, group_id() * k, zero, zero);
}

/// What the kernels share in which several workgroups take a row, with a launch for each pass. Each begins by narrowing
/// the range that the pass before it has counted.
struct Part {
  explicit Part(const RadixSpec& spec)
      : x(spec.values),
        totals(output("totals", int32)),
        ranges(output("ranges", key_dtype(spec.values.dtype))),
        running(output("running", int32)),
        k(scalar("k", int32)),
        parts(scalar("parts", int32)),
        length(scalar("part_length", int32)),
        row(group_id() / parts),
        part(group_id() % parts),
        first_pass(row * passes_for(spec.values.dtype)),
        bracket(x, spec.values.dtype, row, part * length, min((part + 1) * length, x.length())) {
    sm90::await_earlier_kernels();
    bracket.wanted() = k;
  }

  void resume_after(const Expr& pass) const {
    const Exprs range = ranges.load_vector(2 * (first_pass + pass), 2);
    bracket.low() = range[0];
    bracket.wanted() = cast(range[1], int32);
    bracket.narrow(pass, totals[(first_pass + pass) * digits + local_id()]);
  }

  ValueRows x;
  /// [rows, passes, digits]: the counts of all parts together. [rows, passes, 2]: each pass's `low` and `wanted`.
  Buffer totals, ranges;
  /// [rows, parts, digits + 1]: after the last pass, how many of a part's keys precede each digit.
  Buffer running;
  Expr k, parts, length, row, part, first_pass;
  Bracket bracket;
};

void count_kernel(const RadixSpec& spec) {
  set_workgroup_size(digits);
  const Part own(spec);
  const Expr pass = scalar("pass", int32);
  when(pass > 0, [&] { own.resume_after(pass - 1); });
  const auto [count, below] = own.bracket.count(pass);
  when(count != 0, [&] { own.totals.atomic(Atomic::add, (own.first_pass + pass) * digits + local_id(), count); });
  when((own.part == 0) & (local_id() == 0), [&] {
    const Exprs range{own.bracket.low(), cast(own.bracket.wanted(), own.ranges.dtype())};
    own.ranges.store_vector(2 * (own.first_pass + pass), range);
  });
  const Expr before = workgroup_sum(below) + workgroup_exclusive_sum(count).before;
  const Expr place = group_id() * (digits + 1) + local_id();
  own.running.store(place + 1, before + count);
  when(local_id() == 0, [&] { own.running.store(place, before); });
}

void take_kernel(const RadixSpec& spec) {
  set_workgroup_size(digits);
  const Part own(spec);
  const Buffer keys = output("keys", key_dtype(spec.values.dtype));
  const Buffer indices = output("indices", spec.index_dtype);
  own.resume_after(constant(passes_for(spec.values.dtype) - 1, int32));
  const Vars earlier = make_vars(2, constant(0, int32), "earlier");
  for (auto part : loop(group_id() - own.part + local_id(), group_id(), digits, {.unroll = 1})) {
    for (int i = 0; i < 2; ++i) earlier[i] += own.running[part * (digits + 1) + own.bracket.digit() + i];
  }
  const Exprs sums = team_reduce_each({digits}, read(earlier), std::plus<>());
  own.bracket.take(keys, indices, own.row * own.k, sums[0], sums[1] - sums[0]);
}

std::int64_t part_length_for(const Array& x) {
  const DeviceInfo& device = x.device().info();
  const std::int64_t rounds = ceil_div(x.shape(1), round_length);
  const std::int64_t places = std::int64_t{device.compute_units} * (device.is_gpu ? 4 : 1);
  // Below this, the launches for the passes take longer than one workgroup does.
  const bool splits = runtime::choose("topk.split", rounds > 8 && 2 * x.shape(0) <= places, {0, 1}) != 0;
  std::int64_t own_rounds = splits ? ceil_div(rounds, std::max<std::int64_t>(places / x.shape(0), 2)) : rounds;
  if (device.max_loop_iterations > 0) own_rounds = std::min(own_rounds, device.max_loop_iterations / 16);
  return own_rounds * round_length;
}

}  // namespace

void select_unsorted(const Array& x, bool largest, const Ranking& best) {
  const Device device = x.device();
  const std::int64_t rows = x.shape(0), k = best.keys.shape(1);
  const std::int64_t part_length = part_length_for(x), parts = ceil_div(x.shape(1), part_length);
  const RadixSpec spec{ValuesSpec::of(x, largest), best.indices.dtype()};
  Arguments arguments;
  ValueRows::append(arguments, x);
  if (parts == 1) {
    arguments.insert(arguments.end(), {best.keys, best.indices, k});
    return Kernel("topk_radix", whole_rows_kernel).launch(device, spec, rows, arguments);
  }

  const int passes = passes_for(x.dtype());
  arguments.insert(arguments.end(), {fill(empty({rows, passes, digits}, {int32, device}), 0),
                                     empty({rows, passes, 2}, {best.keys.dtype(), device}),
                                     empty({rows, parts, digits + 1}, {int32, device}), k, parts, part_length});
  for (int pass = 0; pass < passes; ++pass) {
    arguments.emplace_back(pass);
    Kernel("topk_radix_count", count_kernel).launch(device, spec, rows * parts, arguments);
    arguments.pop_back();
  }
  arguments.insert(arguments.end(), {best.keys, best.indices});
  Kernel("topk_radix_take", take_kernel).launch(device, spec, rows * parts, arguments);
}

}  // namespace warploom::ops::search
