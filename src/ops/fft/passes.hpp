#pragma once

#include <vector>

#include "ops/fft/chain.hpp"

// Transforms along one axis of an array, in as many passes as their length needs. What returns a Chain has not launched
// it.
namespace warploom::ops::fft {

/// An array as a batch of signals along one of its axes.
struct Signals {
  Signals(const Array& array, int axis, bool conjugate = false);

  Side side;
  int axis;
};

/// Whether other signals lie nearer in memory than a signal's own next sample.
bool lie_side_by_side(const Signals& signals);

/// The batch's axes, for signals of one shape but for their axis; `spectrum` is broadcast to it.
std::vector<Axis> batch_axes(const Signals& x, const Signals& y, const Array& spectrum = {});

/// Cooley and Tukey's view of a length as a product. Pass i transforms along factor i, the first being the slowest.
class Passes {
 public:
  /// With `real`, the first factor is a real transform, and only half of its terms go on to the other passes.
  Passes(const Budget& budget, std::vector<int> lengths, bool real);

  const std::vector<int>& lengths() const { return lengths_; }

  /// The forward transform, or for `real` its first half.
  Chain to_terms(const Signals& x, const Signals& y, double scale) const;
  /// For `real`: the forward transform of the Hermitian sequences whose first halves these are.
  Chain to_reals(const Signals& x, const Signals& y, double scale) const;
  /// The forward transform in the order that `convolve` takes, which is the order in which the passes leave it.
  Array spectrum(const Signals& h) const;
  /// The conjugate of the cyclic convolution of x with what has this spectrum.
  Chain convolve(const Signals& x, const Array& spectrum, const Signals& y, double scale) const;

 private:
  int last() const { return static_cast<int>(lengths_.size()) - 1; }
  std::int64_t length() const { return lengths_[0] * step(0); }
  /// The product of the factors after this one.
  std::int64_t step(int level) const;
  int kept_terms(int level) const;
  Signals scratch_for(const Signals& x) const;
  Pass pass(int level, Kind first_kind, const Signals& from, const Signals& to, const Array& spectrum = {}) const;
  void put_in_natural_order(Pass& pass, Side Pass::* side, Axis::Move Axis::* move) const;
  Chain descend(const Signals& x, const Signals& scratch) const;
  void ascend(Chain& chain, const Signals& scratch, const Signals& y, double scale) const;
  Chain to_terms_in_place(const Signals& x, const Signals& y, double scale) const;
  Chain to_terms_in_blocks(const Signals& x, const Signals& y, double scale, int block) const;

  Budget budget_;
  std::vector<int> lengths_;
  bool real_;
};

/// Transforms x, cut or padded to length n, into y. `kind` is not a convolution.
Chain transform_axis(Kind kind, const Array& x, const Array& y, int axis, std::int64_t n, bool inverse, double scale);

/// Transforms x along its last two axes into complex y, of the same shape and apart from it, if their lengths gain from
/// being taken together. Otherwise the chain is empty.
Chain transform_planes(const Array& x, const Array& y, bool inverse, double scale);

/// The passes for a cyclic convolution of a `padded_length`.
Passes convolution_passes(const Signals& x, const Budget& budget, std::int64_t length, bool real);

}  // namespace warploom::ops::fft
