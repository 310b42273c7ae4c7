#include "warploom/dtype.hpp"

#include <algorithm>
#include <atomic>

#include "core/dtype_kind.hpp"
#include "core/require.hpp"
#include "core/text.hpp"

namespace warploom {
namespace {

struct Names {
  std::string_view full;
  std::string_view brief;
};
constexpr Names names[] = {{"bool", "bool_"},      {"int8", "i8"},     {"uint8", "u8"},    {"int16", "i16"},
                           {"int32", "i32"},       {"uint32", "u32"},  {"int64", "i64"},   {"float16", "f16"},
                           {"bfloat16", "bf16"},   {"float32", "f32"}, {"float64", "f64"}, {"complex64", "c64"},
                           {"complex128", "c128"}, {"uint16", "u16"},  {"uint64", "u64"},  {"float8_e4m3fn", "e4m3"},
                           {"float8_e5m2", "e5m2"}};

/// "float" and "int" are not among them, as their widths differ from one library to the next.
constexpr std::pair<std::string_view, DType> other_names[] = {{"half", float16},   {"fp16", float16},
                                                              {"single", float32}, {"fp32", float32},
                                                              {"double", float64}, {"fp64", float64}};

std::atomic<DType> default_real_dtype = float32;

/// The narrowest that holds both; as in NumPy, float64 where none does.
DType promote_integers(DType a, DType b) {
  if (is_unsigned(a) == is_unsigned(b)) return itemsize(a) > itemsize(b) ? a : b;
  const DType with_sign = is_unsigned(a) ? b : a, without = is_unsigned(a) ? a : b;
  if (itemsize(with_sign) > itemsize(without)) return with_sign;
  if (without == uint64) return float64;
  return without == uint8 ? int16 : without == uint16 ? int32 : int64;
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (is_integer(a) && is_integer(b)) return promote_integers(a, b);
  if (!is_inexact(a) || !is_inexact(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (is_float8(a) && is_float8(b)) return a == b ? a : bfloat16;
  if (is_float8(a) || is_float8(b)) return is_float8(a) ? b : a;
  // These enumerators rise in kind and then in size, so the later one wins but for two pairs.
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == float16 && high == bfloat16) return float32;
  if (low == float64 && high == complex64) return complex128;
  return high;
}

DType default_dtype() { return default_real_dtype.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  require(dtype == float32 || dtype == float64, "set_default_dtype: takes float32 or float64, not {}", dtype);
  default_real_dtype = dtype;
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
  for (const DType dtype : known_dtypes) {
    const Names& spellings = names[static_cast<int>(dtype)];
    if (lower == spellings.full || lower == spellings.brief) return dtype;
    known.append(known.empty() ? "" : ", ").append(spellings.full);
  }
  fail("'{}' is not a dtype; the dtypes are {}", name, known);
}

}  // namespace warploom
