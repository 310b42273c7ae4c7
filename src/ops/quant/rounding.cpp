// Between plain weights and quantized ones.
#include <algorithm>
#include <bit>

#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/binding.hpp"
#include "ops/quant/product.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::quant {
namespace {

using namespace kernel;
using quantized::Reader;

constexpr int threads = 256;

struct QuantizeSpec {
  DType dtype;
  quantized::ReaderSpec stored;
  /// Rounds as GGUF's own writers do: by the reciprocal of a scale that has not been rounded yet.
  bool is_gguf;
  auto operator<=>(const QuantizeSpec&) const = default;
};

/// A group's factors, and the code of each weight in it.
struct Rounding {
  Expr scale;
  Expr offset;
  std::function<Expr(const Expr&)> code;
};

/// Right where it can be exact, also on a device whose division is not.
Expr divided(const Expr& x, double divisor) {
  const Expr estimate = opaque(x / divisor);
  return fma(fma(estimate, -divisor, x), 1 / divisor, estimate);
}

/// `peak` is the first of the weights that lie furthest from zero.
Rounding plan_rounding(const QuantizeSpec& spec, const Expr& least, const Expr& greatest, const Expr& peak) {
  const auto inverse = [](const Expr& scale) { return select(scale == 0, 0, 1 / opaque(scale)); };
  if (spec.is_gguf && spec.stored.bits == 4) {
    const Expr scale = peak * -0.125;
    return {scale, {}, [by = inverse(scale)](const Expr& x) { return trunc(opaque(x * by) + 8.5); }};
  }
  if (spec.is_gguf) {
    const Expr scale = abs(peak) / opaque(constant(127, float32));
    return {scale, {}, [by = inverse(scale)](const Expr& x) {
              const Expr size = opaque(abs(x) * by), whole = floor(size);
              return copysign(whole + cast(size - whole >= 0.5, float32), x) + 128;
            }};
  }
  const bool has_offsets = spec.stored.has_offsets;
  const Expr exact = has_offsets ? divided(greatest * 0.5 - least * 0.5, 7.5) : divided(abs(peak), 127);
  Expr scale = widen(cast(exact, spec.stored.scale_dtype));
  // A subnormal scale has few digits. Rounded down, it would leave the greatest weights beyond the last code.
  if (spec.stored.scale_dtype == float16) scale = select(scale < kernel::min(exact, 0x1p-14), scale + 0x1p-24, scale);
  return {scale, least, [=](const Expr& x) {
            const Expr steps = select(scale == 0, 0, (has_offsets ? x - least : x) / scale);
            return round(steps) + (has_offsets ? 0 : 128);
          }};
}

/// A thread takes a group, and the last of a row also fills the padding.
void quantize_kernel(const QuantizeSpec& spec) {
  set_workgroup_size(threads);
  const auto [bits, has_offsets, scale_dtype] = spec.stored;
  const int per_word = spec.stored.codes_per_word();
  const matrix::Matrix w = matrix::Matrix::input("w", {.dtype = spec.dtype}, int32);
  const Buffer codes = output("codes", uint32);
  const matrix::Matrix scales = matrix::Matrix::output("scales", {.dtype = scale_dtype}, int32);
  const Buffer offsets = has_offsets ? output("offsets", scale_dtype) : Buffer();
  const Divisor groups("groups", int32);
  const Expr words_per_row = scalar("words_per_row", int32);
  const Expr words_per_group = scalar("words_per_group", int32);

  const auto [row, group] = groups.divide(global_id());
  when(row < w.rows(), [&] {
    const Expr first = group * words_per_group;
    const Expr limit = select(group == groups.value() - 1, words_per_row, first + words_per_group);
    const auto weight = [&](const Expr& word, int index) {
      return w.load(w.row_offset(row) + w.column_offset(min(word * per_word + index, w.columns() - 1)), 1)[0];
    };
    const Vars extremes = make_vars(3, weight(first, 0), "extreme");
    const auto &least = extremes[0], &greatest = extremes[1], &peak = extremes[2];
    for (auto word : loop(first, limit)) {
      for (int index = 0; index < per_word; ++index) {
        const Expr x = weight(word, index);
        least = minimum(least.get(), x);
        greatest = maximum(greatest.get(), x);
        peak = select((abs(x) > abs(peak.get())) | isnan(x), x, peak);
      }
    }
    const Rounding rounding = plan_rounding(spec, least, greatest, peak);
    const Expr place = scales.row_offset(row) + scales.column_offset(group);
    scales.buffer().store(place, rounding.scale);
    if (has_offsets) offsets.store(place, rounding.offset);
    for (auto word : loop(first, limit)) {
      Expr packed = constant(0, uint32);
      for (int index = 0; index < per_word; ++index) {
        const Expr code = rounding.code(weight(word, index));
        const Expr bounded = select(code > 0, kernel::min(code, (1 << bits) - 1), 0);
        packed = packed | cast(cast(bounded, int32), uint32) << quantized::code_shift(index, bits);
      }
      codes.store(row * words_per_row + word, packed);
    }
  });
}

struct DequantizeSpec {
  quantized::ReaderSpec stored;
  matrix::MatrixSpec out;
  auto operator<=>(const DequantizeSpec&) const = default;
};

/// A thread takes a word.
void dequantize_kernel(const DequantizeSpec& spec) {
  set_workgroup_size(threads);
  const Reader weights(spec.stored);
  const matrix::Matrix out = matrix::Matrix::output("out", spec.out, int32);
  const Divisor words("words", int32);
  const int per_word = spec.stored.codes_per_word();
  const auto [row, word] = words.divide(global_id());
  matrix::Accumulators values{.rows = {0}, .run = per_word, .values = weights.values(weights.load(row, word, 1), 0)};
  for (int index = 0; index < per_word; ++index) values.columns.emplace_back(index);
  out.store({.row = row, .column = word * per_word}, values);
}

Array as_batch(const Array& x) {
  return runtime::as_strided(x, {1, 1, x.shape(0), x.shape(1)}, {0, 0, x.stride(0), x.stride(1)});
}

/// Calls `launch` on ranges of rows that a kernel can take.
void in_pieces(const Array& plain, const Weights& weights,
               const std::function<void(const Array&, const Weights&)>& launch) {
  const std::int64_t rows = weights.rows();
  if (plain.size() == 0) return;
  if (rows == 1 || (fits_kernel(plain) && fits_kernel(weights.codes))) return launch(plain, weights);
  for (const auto& [first, limit] :
       {std::pair<std::int64_t, std::int64_t>(0, middle_of(rows)), {middle_of(rows), rows}})
    in_pieces(plain.slice(0, first, limit), weights.slice(first, limit), launch);
}

}  // namespace

bool fits_kernel(const Array& x) { return !x.defined() || (can_bind(x) && index_dtype({x}) == int32); }

void quantize_into(const Weights& weights, const Array& w) {
  in_pieces(fits_kernel(w) ? w : contiguous(w), weights, [](const Array& plain, const Weights& part) {
    const QuantizeSpec spec{plain.dtype(),
                            {part.format->bits, part.format->has_offsets, part.scales.dtype()},
                            part.format->group_size != 0};
    Arguments arguments;
    matrix::Matrix::append(arguments, as_batch(plain));
    arguments.emplace_back(part.codes);
    matrix::Matrix::append(arguments, as_batch(part.scales));
    if (part.offsets.defined()) arguments.emplace_back(part.offsets);
    Divisor::append(arguments, part.scales.shape(1), int32);
    arguments.insert(arguments.end(), {part.codes.shape(1), part.group_size / spec.stored.codes_per_word()});
    Kernel("quantize", quantize_kernel).launch(plain.device(), spec, ceil_div(part.scales.size(), threads), arguments);
  });
}

void dequantize_into(const Array& out, const Weights& weights) {
  in_pieces(out, weights, [](const Array& plain, const Weights& part) {
    Arguments arguments;
    const quantized::ReaderSpec stored = Reader::append(arguments, part);
    const int per_word = stored.codes_per_word();
    const DequantizeSpec spec{
        stored, matrix::MatrixSpec::of(as_batch(plain), std::min(per_word, 16 / itemsize(plain.dtype())))};
    const std::int64_t words = ceil_div(part.columns(), per_word);
    matrix::Matrix::append(arguments, as_batch(plain));
    Divisor::append(arguments, words, int32);
    Kernel("dequantize", dequantize_kernel)
        .launch(plain.device(), spec, ceil_div(part.rows() * words, threads), arguments);
  });
}

}  // namespace warploom::ops::quant
