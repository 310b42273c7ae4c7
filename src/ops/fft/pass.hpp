#pragma once

#include <vector>

#include "ops/fft/plan.hpp"
#include "warploom/array.hpp"

// One launch: every sequence is read once, transformed on chip, and written once.
namespace warploom::ops::fft {

/// The signals that a pass reads or writes. Point p of a sequence is position origin + p * step of its signal.
struct Side {
  /// Of any dtype for reading; a real one that is written takes the real parts.
  Array array;
  /// The elements between positions.
  std::int64_t stride = 1;
  /// Positions outside [0, length) read as zero and are not written.
  std::int64_t length = 0;
  std::int64_t origin = 0;
  std::int64_t step = 1;
  bool conjugate = false;
  /// If not 0, the signal has this length, and the array holds only the half that Hermitian symmetry does not give.
  std::int64_t hermitian_length = 0;
  /// If not 0, a point is two reals: the one at its position, and as imaginary part the one this much later.
  std::int64_t pair_distance = 0;
  /// If defined, what is read is multiplied by chirp[position], and what is written by its conjugate.
  Array chirp{};
  /// If not 0, point p of column c is multiplied by exp(-2 pi i p c / twiddle_length).
  std::int64_t twiddle_length = 0;
  /// Points before this one are not written.
  int skipped = 0;
  /// If not 1, points lie in blocks of this many neighbours, and `stride` * `step` lies between blocks.
  int block = 1;
};

/// Sequences are the cells of a grid. This is one of its axes, and what changes from one cell to the next along it.
struct Axis {
  struct Move {
    /// To another signal, in elements.
    std::int64_t offset = 0;
    /// Within the signal, in positions.
    std::int64_t origin = 0;
  };
  std::int64_t length = 1;
  Move input{};
  Move output{};
  std::int64_t column = 0;
  std::int64_t spectrum_offset = 0;
};

struct Pass {
  Budget budget;
  Kind kind = Kind::complex;
  int length = 1;
  Side input;
  Side output;
  std::vector<Axis> axes{};
  /// What a convolution multiplies by, with stride 1 along a sequence.
  Array spectrum{};
  double scale = 1;
  /// For a Hermitian output: the columns from 1 to below this also write their mirror images, which no column computes.
  std::int64_t mirrored_columns = 0;
  /// Above 1, each sequence is a plane of this many rows, and its transform is 2-D.
  int height = 1;
};
using Chain = std::vector<Pass>;

/// The two sides may be the same elements.
void launch(Pass pass);

}  // namespace warploom::ops::fft
