#include "warploom/dtype.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/text.hpp"

namespace warploom {
namespace {

struct Names {
  std::string_view full;
  std::string_view brief;
};
constexpr Names names[] = {{"bool", "bool_"},     {"int8", "i8"},     {"uint8", "u8"},    {"int16", "i16"},
                           {"int32", "i32"},      {"uint32", "u32"},  {"int64", "i64"},   {"float16", "f16"},
                           {"bfloat16", "bf16"},  {"float32", "f32"}, {"float64", "f64"}, {"complex64", "c64"},
                           {"complex128", "c128"}};

/// "float" and "int" are not among them, as their widths differ from one library to the next.
constexpr std::pair<std::string_view, DType> other_names[] = {{"half", float16},   {"fp16", float16},
                                                              {"single", float32}, {"fp32", float32},
                                                              {"double", float64}, {"fp64", float64}};

}  // namespace

DType promote_types(DType a, DType b) {
  // The enumerators rise in kind and then in size, so the later one wins but for these pairs.
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == int8 && high == uint8) return int16;
  if (high == uint32 && (low == int8 || low == int16 || low == int32)) return int64;
  if (low == float16 && high == bfloat16) return float32;
  if (low == float64 && high == complex64) return complex128;
  return high;
}

std::string_view to_string(DType dtype) { return names[static_cast<int>(dtype)].full; }

DType parse_dtype(std::string_view name) {
  std::string lower = lower_case(trimmed(name));
  for (const std::string_view module : {"torch.", "numpy.", "np.", "wl."}) {
    if (lower.starts_with(module)) lower.erase(0, module.size());
  }
  for (const auto& [spelling, dtype] : other_names) {
    if (lower == spelling) return dtype;
  }
  std::string known;
  for (const DType dtype : all_dtypes) {
    const Names& spellings = names[static_cast<int>(dtype)];
    if (lower == spellings.full || lower == spellings.brief) return dtype;
    known.append(known.empty() ? "" : ", ").append(spellings.full);
  }
  fail("'{}' is not a dtype; the dtypes are {}", name, known);
}

}  // namespace warploom
