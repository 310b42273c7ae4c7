#include "blocks/quantized.hpp"

#include <bit>
#include <cmath>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "warploom/kernel/native.hpp"

namespace warploom::quantized {
namespace {

using namespace kernel;

Expr ptx(std::string text, Exprs inputs) {
  return native({.text = std::move(text),
                 .results = {uint32},
                 .inputs = std::move(inputs),
                 .pure = true,
                 .touches_memory = false})[0];
}

/// (word & mask) | more. NVIDIA's compiler would take two instructions over two constants.
Expr splice(const Expr& word, std::uint32_t mask, std::uint32_t more) {
  if (!target().capabilities.inline_ptx) return (word & mask) | more;
  return ptx(fmt::format("lop3.b32 %0, %1, {:#x}, {:#x}, 0xea;", mask, more), {word});
}

}  // namespace

Weights Weights::allocate(const Format& format, const Shape& shape, std::int64_t group_size, DType dtype,
                          Device device) {
  Weights weights{&format, shape, group_size, dtype};
  std::int64_t rows = 1;
  for (int axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  weights.codes = empty({rows, round_up(ceil_div(weights.columns(), 32 / format.bits), row_granule)}, {uint32, device});
  const auto for_each_group = [&] {
    const CreationOptions options{format.scale_dtype.value_or(dtype), device};
    const std::int64_t groups = ceil_div(weights.columns(), group_size);
    // For a matrix unit, neighbouring threads read neighbouring rows.
    return device.info().capabilities.warp_mma ? empty({groups, rows}, options).T() : empty({rows, groups}, options);
  };
  weights.scales = for_each_group();
  if (format.has_offsets) weights.offsets = for_each_group();
  return weights;
}

int Weights::group_shift() const {
  return group_size >= columns() ? 30 : std::countr_zero(static_cast<std::uint64_t>(group_size));
}

Weights Weights::slice(std::int64_t first, std::int64_t limit) const {
  Weights part = *this;
  for (Array* x : {&part.codes, &part.scales, &part.offsets}) {
    if (x->defined()) *x = x->slice(0, first, limit);
  }
  part.shape = {part.rows(), columns()};
  return part;
}

Reader::Reader(const ReaderSpec& spec, BufferOptions codes) : spec_(spec) {
  codes_ = input("codes", uint32, codes);
  scales_ = input("scales", spec.scale_dtype);
  if (spec.has_offsets) offsets_ = input("offsets", spec.scale_dtype);
  rows_ = scalar("weight_rows", int32);
  words_per_row_ = scalar("words_per_row", int32);
  last_group_ = scalar("last_group", int32);
  group_shift_ = scalar("group_shift", int32);
  row_stride_ = scalar("scale_row_stride", int32);
  group_stride_ = scalar("scale_group_stride", int32);
}

ReaderSpec Reader::append(Arguments& arguments, const Weights& weights) {
  const Array& scales = weights.scales;
  arguments.insert(arguments.end(), {weights.codes, scales});
  if (weights.offsets.defined()) arguments.emplace_back(weights.offsets);
  arguments.insert(arguments.end(), {weights.rows(), weights.codes.shape(1), scales.shape(1) - 1, weights.group_shift(),
                                     scales.stride(0), scales.stride(1)});
  return {weights.format->bits, weights.offsets.defined(), scales.dtype()};
}

Reader::Run Reader::load(const Expr& row, const Expr& first_word, int words) const {
  const Expr inside = min(row, rows_ - 1);
  const Expr group = min((first_word * spec_.codes_per_word()) >> group_shift_, last_group_);
  const Expr place = inside * row_stride_ + group * group_stride_;
  Run run{codes_.load_vector(inside * words_per_row_ + first_word, words), widen(scales_[place]), {}};
  run.offset = spec_.has_offsets ? widen(offsets_[place]) : constant(0, float32);
  return run;
}

Exprs Reader::values(const Run& run, int word) const {
  const std::uint32_t mask = (1U << spec_.bits) - 1;
  const int zero = spec_.has_offsets ? 0 : 1 << (spec_.bits - 1);
  Exprs weights;
  for (int index = 0; index < spec_.codes_per_word(); ++index) {
    const int shift = code_shift(index, spec_.bits), within = shift % 16;
    // GPUs convert integers slowly. So the code becomes the units of a float, whose leading 1 is then taken away.
    const Expr biased =
        bitcast(splice(run.words[word] >> (shift - within), mask << within, (150 - within) << 23), float32);
    const Expr difference = biased - (std::ldexp(1.0, 23 - within) + zero);
    const Expr code = target().capabilities.exact_fma
                          ? difference
                          : cast(cast(run.words[word] >> shift & mask, int32) - zero, float32);
    weights.push_back(spec_.has_offsets ? fma(code, run.scale, run.offset) : code * run.scale);
  }
  return weights;
}

Exprs Reader::pairs(const Run& run, int word, DType dtype) const {
  Exprs packed;
  const Capabilities& has = target().capabilities;
  if (!has.inline_ptx || !has.warp_mma || spec_.scale_dtype != dtype || (spec_.bits == 8 && dtype == bfloat16)) {
    const Exprs weights = values(run, word);
    for (std::size_t i = 0; i < weights.size(); i += 2)
      packed.push_back(pack_halves(weights[i], weights[i + 1], dtype));
    return packed;
  }
  // The same trick on two at a time, where the codes fit the dtype's fraction and the factors are exact in it.
  const auto twice = [](std::uint32_t half) { return half * 0x10001; };
  const std::uint32_t leading_one = dtype == float16 ? 0x6400 : 0x4300, one = dtype == float16 ? 0x3c00 : 0x3f80;
  const std::uint32_t zero = spec_.has_offsets ? 0 : 1 << (spec_.bits - 1);
  const std::string multiply_add = fmt::format("fma.rn.{}x2 %0, %1, %2, %3;", dtype == float16 ? "f16" : "bf16");
  const Expr scale = pack_halves(run.scale, run.scale, dtype), offset = pack_halves(run.offset, run.offset, dtype);
  for (int shift = 0; shift < 16; shift += spec_.bits) {
    const Expr biased = splice(run.words[word] >> shift, twice((1 << spec_.bits) - 1), twice(leading_one));
    const Expr codes =
        ptx(multiply_add, {biased, constant(twice(one), uint32), constant(twice(0x8000 | leading_one | zero), uint32)});
    packed.push_back(ptx(multiply_add, {codes, scale, offset}));
  }
  return packed;
}

}  // namespace warploom::quantized
