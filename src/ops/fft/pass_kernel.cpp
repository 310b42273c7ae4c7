#include "ops/fft/pass_kernel.hpp"

#include <string>

#include "blocks/sm90/instructions.hpp"
#include "ops/common/layout.hpp"
#include "ops/fft/on_chip.hpp"
#include "ops/fft/plane.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/native.hpp"

namespace warploom::ops::fft {
namespace {

using namespace kernel;

/// Where a sequence lies on one side.
struct Place {
  Expr offset;
  Expr origin;
  Expr column;
};

/// A Side within the kernel. The constructor declares what `append_side` passes.
class Port {
 public:
  Port(const std::string& name, const Buffer& array, const SideSpec& spec, DType dtype, DType index)
      : array_(array), spec_(spec), dtype_(dtype), index_(index) {
    const auto declare = [&](const char* what, DType type) { return scalar(name + "_" + what, type); };
    stride_ = declare("stride", index);
    if (spec.paired) pair_distance_ = declare("pair_distance", index);
    if (spec.windowed) {
      origin_ = declare("origin", index);
      step_ = declare("step", index);
      length_ = declare("length", index);
      skipped_ = declare("skipped", int32);
    }
    if (spec.hermitian) {
      hermitian_length_ = declare("hermitian_length", index);
      mirrored_columns_ = declare("mirrored_columns", index);
    }
    if (spec.chirped) chirp_ = input(name + "_chirp", dtype);
    if (spec.twiddled) {
      roots_ = input(name + "_roots", dtype);
      fine_bits_ = declare("fine_bits", int32);
    }
    real_factor_ = declare("real_factor", real_dtype(dtype));
    imag_factor_ = declare("imag_factor", real_dtype(dtype));
  }

  Values load(const Place& place, const Run& run) const {
    Values values;
    for (int q = 0; q < run.count; ++q) {
      values.push_back(spec_.windowed ? load_position(place, position(place, run, q)) : load_point(place, run, q));
    }
    return spec_.twiddled ? twiddled(place, run, values) : values;
  }

  void store(const Place& place, const Run& run, Values values) const {
    if (spec_.twiddled) values = twiddled(place, run, values);
    for (int q = 0; q < run.count; ++q) {
      if (spec_.windowed) {
        store_position(place, position(place, run, q), run.first + q * run.step >= skipped_, values[q]);
      } else {
        store_point(element(place, run, q), values[q]);
      }
    }
  }

  /// Only for a side that is not windowed.
  void prefetch(const Place& place, const Expr& point) const {
    const Expr address = array_.address() + cast(element(place, {0, point}, 0), int64) * itemsize(spec_.dtype);
    native({.text = "prefetch.global.L2 [%0];", .inputs = {address}, .touches_memory = false});
  }

 private:
  Expr element(const Place& place, const Run& run, int q) const {
    const Expr first = cast(run.first, index_);
    const int ahead = q * run.step;
    if (spec_.dense) return place.offset + first + ahead;
    if (spec_.block == 1) return place.offset + first * stride_ + ahead * stride_;
    const Expr point = first + ahead % spec_.block;
    return place.offset + point / spec_.block * stride_ + point % spec_.block + ahead / spec_.block * stride_;
  }

  Expr position(const Place& place, const Run& run, int q) const {
    return origin_ + place.origin + cast(run.first, index_) * step_ + q * run.step * step_;
  }

  Expr inside(const Expr& position) const { return (position >= 0) & (position < length_); }

  Complex read(const Expr& element) const {
    if (is_complex(spec_.dtype)) return parts(cast(array_[element], dtype_));
    return {cast(array_[element], real_dtype(dtype_)), zero(dtype_).im};
  }

  void write(const Expr& element, const Complex& value) const {
    array_.store(element, is_complex(spec_.dtype) ? make_complex(value.re, value.im) : value.re);
  }

  /// What is read is only ever conjugated.
  Complex signed_input(const Complex& z) const {
    return is_complex(spec_.dtype) ? Complex{z.re, z.im * imag_factor_} : z;
  }
  Complex scaled_output(const Complex& z) const { return {z.re * real_factor_, z.im * imag_factor_}; }

  Complex load_point(const Place& place, const Run& run, int q) const {
    const Expr at = element(place, run, q);
    return spec_.paired ? Complex{read(at).re, read(at + pair_distance_).re} : signed_input(read(at));
  }

  void store_point(const Expr& element, const Complex& value) const {
    const Complex scaled = scaled_output(value);
    write(element, scaled);
    if (spec_.paired) write(element + pair_distance_, {scaled.im, {}});
  }

  Complex read_or_zero(const Place& place, const Expr& position) const {
    const Expr present = inside(position);
    return pick(present, read(place.offset + select(present, position, 0) * stride_), zero(dtype_));
  }

  /// A term past the middle is the conjugate of its mirror image, and one that is its own is real.
  Expr past_middle(const Expr& position) const { return position > hermitian_length_ - position; }
  Expr mirrored(const Expr& position) const { return min(position, hermitian_length_ - position); }
  Complex mirrored(const Expr& position, const Complex& value) const {
    const Expr real_term = (position == 0) | (position == hermitian_length_ - position);
    return {value.re, select(real_term, 0, select(past_middle(position), -value.im, value.im))};
  }

  Complex load_position(const Place& place, const Expr& position) const {
    if (spec_.paired) return {read_or_zero(place, position).re, read_or_zero(place, position + pair_distance_).re};
    // Bluestein's padding starts where the signal ends, so the mirror image of position 0 is not a term.
    const Expr chirp_length = spec_.hermitian ? hermitian_length_ : length_;
    Complex value = signed_input(
        read_or_zero(place, spec_.hermitian ? select(position < hermitian_length_, mirrored(position), -1) : position));
    if (spec_.hermitian) value = mirrored(position, value);
    return spec_.chirped ? value * parts(chirp_[min(position, chirp_length - 1)]) : value;
  }

  void store_position(const Place& place, const Expr& position, const Expr& wanted, Complex value) const {
    const auto write_if = [&](const Expr& condition, const Expr& at, const Complex& z) {
      when(condition & inside(at), [&] { write(place.offset + at * stride_, z); });
    };
    if (spec_.chirped) value = value * conjugate(parts(chirp_[min(position, length_ - 1)]));
    value = scaled_output(value);
    if (spec_.hermitian) {
      const Expr mirrors = (place.column > 0) & (place.column < mirrored_columns_);
      return write_if(mirrors | !past_middle(position), mirrored(position), mirrored(position, value));
    }
    write_if(wanted, position, value);
    if (spec_.paired) write_if(wanted, position + pair_distance_, {value.im, {}});
  }

  Complex root(const Expr& k) const {
    const Expr fine_count = constant(1, index_) << fine_bits_;
    const Complex coarse = parts(roots_[fine_count + (k >> fine_bits_)]);
    return multiply_add(coarse, parts(roots_[k & (fine_count - 1)]), coarse);
  }

  /// Look-ups that differ from thread to thread are slow, so there is only one; the others depend on the column alone.
  Values twiddled(const Place& place, const Run& run, const Values& values) const {
    return multiply_by_powers(
        values, [&](int q) { return root(place.column * (q * run.step)); }, root(place.column * run.first));
  }

  Buffer array_, chirp_, roots_;
  SideSpec spec_;
  DType dtype_, index_;
  Expr stride_, pair_distance_, origin_, step_, length_, skipped_, hermitian_length_, mirrored_columns_, fine_bits_;
  Expr real_factor_, imag_factor_;
};

}  // namespace

int PassSpec::grid_operands() const {
  if (input.windowed || output.windowed) return output_origin + 1;
  if (tile.kind == Kind::convolution) return spectrum_offset + 1;
  return (input.twiddled || output.twiddled ? column : output_offset) + 1;
}

struct PassProgram::Parameters {
  Parameters(const PassSpec& spec, const std::string& prefix)
      : from(prefix + "x",
             (spec.input.handed_over ? output : input)(prefix + "x", spec.input.dtype, {spec.input.streaming}),
             spec.input, spec.tile.dtype, spec.index),
        to(prefix + "y", output(prefix + "y", spec.output.dtype, {spec.output.streaming}), spec.output, spec.tile.dtype,
           spec.index),
        table(input(prefix + "table", spec.tile.dtype)),
        permutation(spec.tile.algorithm == Algorithm::rader ? input(prefix + "permutation", int32) : Buffer()),
        spectrum(spec.tile.kind == Kind::convolution ? input(prefix + "spectrum", spec.tile.dtype) : Buffer()),
        grid(prefix + "grid", spec.rank_class, spec.grid_operands(), spec.index),
        prefetch_ahead(spec.prefetch_team > 0 ? scalar("prefetch_ahead", spec.index) : Expr()) {}

  Port from, to;
  Buffer table, permutation, spectrum;
  Indexer grid;
  Expr prefetch_ahead;
};

PassProgram::PassProgram(const PassSpec& spec, const std::string& prefix)
    : spec_(spec), sequences_(scalar(prefix + "sequences", spec.index)) {
  parameters_ = std::make_shared<Parameters>(spec, prefix);
}

void PassProgram::run(const Memory& shared, const Expr& first, const Expr& limit, const Expr& stores) const {
  const PassSpec& spec = spec_;
  const TilePlan& plan = spec.tile;
  const auto& [from, to, table, permutation, spectrum, grid, prefetch_ahead] = *parameters_;

  // The last tile may reach past the last sequence: it then reads that one again, and writes nothing for it.
  const auto locate = [&](const Expr& sequence) {
    Exprs cell = grid.offsets(min(sequence, limit - 1));
    cell.resize(output_origin + 1);
    return cell;
  };
  const auto input_place = [&](const Expr& sequence) {
    const Exprs cell = locate(sequence);
    return Place{cell[input_offset], cell[input_origin], cell[column]};
  };

  const auto prefetch = [&] {
    if (spec.prefetch_team == 0) return;
    const int sector = sector_bytes / itemsize(spec.input.dtype);
    const int sectors = plan.complex_length() * plan.sequences / sector;
    const Expr member = group_id() % spec.prefetch_team;
    const Expr team_first = first + prefetch_ahead - member * plan.sequences;
    const bool across = spec.input.mapping == Mapping::across;
    const int row = across ? spec.prefetch_team * plan.sequences / sector : plan.complex_length() / sector;
    for (int done = 0; done < sectors; done += workgroup_size()) {
      const Expr i = member * sectors + min(local_id() + done, sectors - 1);
      const Expr minor = i % row * sector;
      from.prefetch(input_place(team_first + (across ? minor : i / row)), across ? i / row : minor);
    }
  };
  // Where sequences have no gaps between them, a point's place in its tile gives its address with no division.
  const auto in_one_row = [](const SideSpec& side, const Run& run) {
    return side.gapless_points != 0 && run.place_in_tile.defined();
  };
  const auto load = [&](const Run& run) {
    if (in_one_row(spec.input, run)) {
      const int points = spec.input.gapless_points;
      return from.load({min(first * points + run.place_in_tile, limit * points - 1)}, {0, 0});
    }
    return from.load(input_place(first + run.sequence), run);
  };
  const auto if_storing = [&](const Expr& inside) { return stores.defined() ? inside & stores : inside; };
  const auto store = [&](const Run& run, const Values& values) {
    if (in_one_row(spec.output, run)) {
      const int points = spec.output.gapless_points;
      const Expr element = first * points + run.place_in_tile;
      when(if_storing(element < limit * points), [&] { to.store({element}, {0, 0}, values); });
      return;
    }
    const Expr sequence = first + run.sequence;
    const Exprs cell = locate(sequence);
    when(if_storing(sequence < limit),
         [&] { to.store({cell[output_offset], cell[output_origin], cell[column]}, run, values); });
  };
  const auto load_spectrum = [&](const Run& run) {
    const Expr start = locate(first + run.sequence)[spectrum_offset] + run.first;
    Values values;
    for (int q = 0; q < run.count; ++q) values.push_back(parts(spectrum[start + q * run.step]));
    return values;
  };
  const Source source{load, spec.input.mapping, false, prefetch};
  const Sink sink{store, spec.output.mapping, false};
  if (plan.height > 1) return transform_planes_on_chip(plan, spec.options, {table, shared}, source, sink);
  const Tile tile(plan, spec.options, {table, shared});
  transform_on_chip({tile, permutation, load_spectrum}, source, sink);
}

void pass_kernel(const PassSpec& spec) {
  const TilePlan& plan = spec.tile;
  set_workgroup_size(plan.workgroup_size());
  if (spec.resident_workgroups > 0) set_resident_workgroups(spec.resident_workgroups);
  if (spec.cluster > 1) set_cluster_size(spec.cluster);
  const PassProgram program(spec, "");
  const Memory shared =
      shared_memory(plan.dtype, shared_bytes(plan, target()) / itemsize(plan.dtype), {.name = "tile"});
  // An early start keeps the compiler from loading the tables ahead of barriers, which busy kernels need more.
  if (!plan.transforms_twice() && spec.resident_workgroups > 1) sm90::await_earlier_kernels();
  program.run(shared, cast(group_id(), spec.index) * plan.sequences, program.sequences());
}

}  // namespace warploom::ops::fft
