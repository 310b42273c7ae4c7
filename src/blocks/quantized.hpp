#pragma once

#include <optional>
#include <string_view>

#include "warploom/kernel/language.hpp"

// How quantized weights lie in memory, and how kernels read them. All formats share one layout, so they share kernels.
namespace warploom::quantized {

struct Format {
  std::string_view name;
  /// Of a code in memory.
  int bits;
  /// A weight is code * scale + offset. Without stored offsets, it is (code - 2^(bits - 1)) * scale.
  bool has_offsets;
  /// 0 where the user chooses it.
  int group_size = 0;
  /// Empty where it is that of the weights.
  std::optional<DType> scale_dtype{};
};

// The K formats have scales of scales, which are multiplied out on loading. float32 holds the products exactly.
inline constexpr Format int8_format{"int8", 8, false}, int4_format{"int4", 4, true},
    q8_0{"q8_0", 8, false, 32, float16}, q4_0{"q4_0", 4, false, 32, float16}, q4_k{"q4_k", 4, true, 32, float32},
    q6_k{"q6_k", 8, false, 16, float32};

inline constexpr std::int64_t most_columns = 1 << 20;
/// Rows of codes are padded to a multiple of this many words.
inline constexpr int row_granule = 16;

/// The lowest bit of a word's `index`th code. The even ones fill the low half and the odd ones the high half, so that a
/// shift and a mask give two neighbours as a pair of 16-bit numbers.
constexpr int code_shift(int index, int bits) { return index % 2 * 16 + index / 2 * bits; }

struct Weights {
  /// Not initialised. All axes of `shape` but the last count as rows.
  static Weights allocate(const Format& format, const Shape& shape, std::int64_t group_size, DType dtype,
                          Device device);

  const Format* format;
  Shape shape;
  std::int64_t group_size;
  DType dtype;
  /// uint32 [rows, words], row-major.
  Array codes{};
  /// [rows, groups], with the same strides. A row's last group may be short.
  Array scales{};
  Array offsets{};

  std::int64_t rows() const { return codes.shape(0); }
  std::int64_t columns() const { return shape[shape.size() - 1]; }
  /// A column's group is the column shifted right by this.
  int group_shift() const;
  /// A view of some rows.
  Weights slice(std::int64_t first, std::int64_t limit) const;
};

struct ReaderSpec {
  int bits;
  bool has_offsets;
  DType scale_dtype;
  auto operator<=>(const ReaderSpec&) const = default;

  int codes_per_word() const { return 32 / bits; }
};

class Reader {
 public:
  /// Declares the parameters that `append` fills. Indices are int32. `codes` says how their buffer is read.
  explicit Reader(const ReaderSpec& spec, kernel::BufferOptions codes = {});
  static ReaderSpec append(kernel::Arguments& arguments, const Weights& weights);

  const Expr& rows() const { return rows_; }
  /// With the padding, whose codes may be any.
  const Expr& words_per_row() const { return words_per_row_; }

  /// Neighbouring codes of one group.
  struct Run {
    kernel::Exprs words;
    Expr scale;
    Expr offset;
  };
  /// 1, 2 or 4 words, from a multiple of that on. A row past the end reads as the last.
  Run load(const Expr& row, const Expr& first_word, int words) const;
  /// The weights in one of its words, as float32.
  kernel::Exprs values(const Run& run, int word) const;
  /// The same, rounded to float16 or bfloat16 and packed in pairs.
  kernel::Exprs pairs(const Run& run, int word, DType dtype) const;

 private:
  ReaderSpec spec_;
  kernel::Buffer codes_, scales_, offsets_;
  Expr rows_, words_per_row_, last_group_, group_shift_, row_stride_, group_stride_;
};

}  // namespace warploom::quantized
