#include "ops/reduce/kernel.hpp"

#include "blocks/packed_reduce.hpp"
#include "blocks/variables.hpp"
#include "core/powers_of_two.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::reduce {
namespace {

using namespace kernel;

/// The inputs' values at one place in a line.
struct Item {
  Exprs inputs;
  Expr position;
  /// Undefined if the item counts for certain.
  Expr present;
};

class Pass {
 public:
  explicit Pass(const PassSpec& spec) : spec_(spec), tiling_(spec.tiling), walker_(tiling_) {
    for (int i = 0; i < spec.inputs; ++i) inputs_.push_back(input("x", tiling_.operands[i].dtype, {tiling_.streaming}));
    for (std::size_t i = 0; i < spec.numbers.size(); ++i) {
      numbers_.push_back(spec.numbers[i] ? scalar("number", spec.function.argument_types()[i].dtype) : Expr());
    }
    if (spec.target == PassSpec::Target::partials) {
      for (const Field& field : reducer(spec.kind).fields(spec.element_dtype, spec.position_dtype)) {
        outputs_.push_back(output("partials", field.dtype));
      }
    } else {
      for (std::size_t i = spec.inputs; i < tiling_.operands.size(); ++i) {
        outputs_.push_back(output("out", tiling_.operands[i].dtype));
      }
    }
    stretch_ = scalar("stretch", tiling_.index);
    divisor_ = scalar("divisor", real_dtype(inexact_dtype(spec.element_dtype)));
  }

  void run() {
    const Reducer& definition = reducer(spec_.kind);
    const auto in_full = [&] {
      walk_lines(definition);
      conclude([&](const Walker& walker, const Exprs& states) { write(walker, states); });
    };
    const Shortcut& shortcut = definition.shortcut;
    if (!tiling_.simd || shortcut.reducer == nullptr || spec_.source != PassSpec::Source::elements) return in_full();

    const Memory failed = shared_memory(int32, 1, {.name = "failed"});
    failed.store(0, 0);
    barrier();
    walk_lines(*shortcut.reducer);
    conclude([&](const Walker& walker, const Exprs& state) {
      when(shortcut.fails(state), [&] { failed.store(0, 1); });
      write(walker, shortcut.full_state(state));
    });
    barrier();
    when(assume_uniform(failed.load(0)) != 0, in_full);
  }

 private:
  void walk_lines(const Reducer& definition) {
    reducer_ = &definition;
    fields_ = definition.fields(spec_.element_dtype, spec_.position_dtype);
    states_.clear();
    for (int line = 0; line < tiling_.lines(); ++line) {
      Vars& state = states_.emplace_back();
      for (const Field& field : fields_) state.emplace_back(constant(field.identity, field.dtype), "state");
      if (reducer_->shifted && spec_.source == PassSpec::Source::elements) {
        shifts_.push_back(element(load_at(constant(0, tiling_.index), line)));
      }
    }

    const int span = tiling_.height * spec_.unroll;
    const Expr first = walker_.split() * stretch_;
    if (spec_.one_chunk)
      return take_lanes(tiling_.split_at_runs ? first : constant(0, tiling_.index), spec_.unroll, stretch_);
    const Expr end = first + min(stretch_, walker_.units() - first);
    const Expr whole_end = end - (end - first) % span;
    for (auto start : loop(first, whole_end, span, {.unroll = 1})) take_units(start, spec_.unroll);
    when(whole_end < end, [&] { tiling_.simd ? take_rest(whole_end, end) : take_units(whole_end, spec_.unroll, end); });
    if (tiling_.peeled) when(walker_.split() == 0, [&] { take_edges(); });
  }

  Exprs load_at(const Expr& position, int line) const {
    Exprs values;
    for (int i = 0; i < spec_.inputs; ++i) values.push_back(inputs_[i].load(walker_.offset_at(i, position, line)));
    return values;
  }

  Expr element(const Exprs& inputs) const {
    if (!spec_.function.defined()) return inputs[0];
    Exprs arguments = numbers_;
    auto next = inputs.begin();
    for (Expr& argument : arguments) {
      if (!argument.defined()) argument = *next++;
    }
    return spec_.function(arguments)[0];
  }

  /// Past `end`, if defined, a thread reads the last unit again: no branch stands between its loads.
  void take_units(const Expr& start, int count, const Expr& end = {}) {
    std::vector<std::vector<Item>> items(tiling_.lines());
    const Expr first = start + walker_.member();
    for (int turn = 0; turn < count; ++turn) {
      Expr unit = first + turn * tiling_.height;
      Expr present;
      if (end.defined()) {
        present = unit < end;
        unit = min(unit, end - 1);
      }
      std::vector<Exprs> loaded;
      for (int i = 0; i < spec_.inputs; ++i) loaded.push_back(walker_.load(i, inputs_[i], unit));
      for (int e = 0; e < tiling_.vector; ++e) {
        Item item{{}, walker_.position(unit, e), present};
        for (const Exprs& values : loaded) item.inputs.push_back(values[e]);
        items[tiling_.by_columns ? e : 0].push_back(std::move(item));
      }
    }
    for (int line = 0; line < tiling_.lines(); ++line) absorb(line, items[line]);
  }

  /// Takes `length` units in `count` loads, of which the last moves back to end with them.
  void take_lanes(const Expr& start, int count, const Expr& length) {
    const int height = tiling_.height;
    std::vector<Item> items(count);
    for (int turn = 0; turn < count; ++turn) {
      Expr skipped = turn * height;
      if (turn == count - 1 && height > 1) {
        skipped = length - height;
        items[turn].present = walker_.member() >= count * height - length;
      }
      const Expr unit = items[turn].position = start + walker_.member() + skipped;
      for (int i = 0; i < spec_.inputs; ++i) items[turn].inputs.push_back(walker_.load(i, inputs_[i], unit)[0]);
    }
    absorb(0, items);
  }

  /// Where branches that all threads share are cheaper than needless loads.
  void take_rest(const Expr& start, const Expr& end) {
    const int height = tiling_.height;
    const Expr turns = (end - start) / height;
    for (int count = power_of_two_below(spec_.unroll - 1, spec_.unroll); count > 0; count /= 2) {
      when((turns & count) != 0, [&] { take_units(start + (turns & -(2 * count)) * height, count); });
    }
    if (height == 1) return;
    const Expr done = start + turns * height;
    when(done < end, [&] { take_lanes(done, 1, end - done); });
  }

  void take_edges() {
    for (auto edge : loop(walker_.member(), walker_.edge_count(), tiling_.height, {.unroll = 1})) {
      const Expr position = walker_.edge_position(edge);
      absorb(0, {{load_at(position, 0), position, {}}});
    }
  }

  void absorb(int line, const std::vector<Item>& items) {
    const Exprs summary = spec_.source == PassSpec::Source::elements ? summarize(line, items) : merge_partials(items);
    const Exprs merged = reducer_->merge(read(states_[line]), summary);
    assign(states_[line], merged);
  }

  Exprs summarize(int line, const std::vector<Item>& items) const {
    Chunk chunk;
    for (const Item& item : items) {
      const Expr x = element(item.inputs);
      chunk.values.push_back(reducer_->shifted ? difference(x, shifts_[line]) : x);
      chunk.positions.push_back(item.position);
      chunk.present.push_back(item.present);
    }
    return reducer_->summarize(chunk);
  }

  Exprs merge_partials(const std::vector<Item>& items) const {
    std::vector<Exprs> partials;
    for (const Item& item : items) {
      Exprs& state = partials.emplace_back(item.inputs);
      if (!item.present.defined()) continue;
      for (std::size_t i = 0; i < state.size(); ++i) state[i] = select(item.present, state[i], fields_[i].identity);
    }
    return tree_reduce(partials, reducer_->merge);
  }

  /// Of one line, among those of all.
  Exprs state_of(const Exprs& all, int line) const {
    const auto fields = std::ssize(all) / tiling_.lines();
    return {all.begin() + line * fields, all.begin() + (line + 1) * fields};
  }

  /// All lines go through one collective, to share its barriers.
  void conclude(const std::function<void(const Walker&, const Exprs&)>& use) const {
    Exprs own;
    for (const Vars& state : states_) own.insert(own.end(), state.begin(), state.end());
    const auto merge = [&](const Exprs& a, const Exprs& b) {
      Exprs merged;
      for (int line = 0; line < tiling_.lines(); ++line) {
        for (const Expr& field : reducer_->merge(state_of(a, line), state_of(b, line))) merged.push_back(field);
      }
      return merged;
    };
    if (tiling_.simd) {
      reduce_packed(walker_.team(), own, merge, [&](const Exprs& all) {
        const Walker packed = walker_.packed();
        when(packed.active(), [&] { use(packed, all); });
      });
    } else {
      const Exprs all = team_reduce(walker_.team(), own, merge);
      when(walker_.active() & (walker_.member() == 0), [&] { use(walker_, all); });
    }
  }

  void write(const Walker& walker, const Exprs& states) const {
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      Exprs values;
      for (int line = 0; line < tiling_.lines(); ++line) {
        const Exprs state = state_of(states, line);
        values.push_back(spec_.target == PassSpec::Target::result ? reducer(spec_.kind).finish(state, divisor_)
                                                                  : state[i]);
      }
      if (spec_.target == PassSpec::Target::partials) {
        outputs_[i].store_vector(walker.partial_slot(), values);
      } else {
        walker.store_lines(spec_.inputs + i, outputs_[i], values);
      }
    }
  }

  const PassSpec& spec_;
  const Tiling& tiling_;
  const Walker walker_;
  std::vector<Buffer> inputs_, outputs_;
  /// One for each of the function's arguments, undefined for arrays.
  Exprs numbers_;
  Expr stretch_, divisor_;
  /// By which lines are being walked.
  const Reducer* reducer_ = nullptr;
  std::vector<Field> fields_;
  /// One for each of this thread's lines.
  std::vector<Vars> states_;
  Exprs shifts_;
};

}  // namespace

void pass_kernel(const PassSpec& spec) { Pass(spec).run(); }

}  // namespace warploom::ops::reduce
