#include "ops/fft/on_chip.hpp"

#include "ops/fft/tables.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops::fft {
namespace {

using namespace kernel;

Values products(Values a, const Values& b) {
  for (std::size_t q = 0; q < a.size(); ++q) a[q] = a[q] * b[q];
  return a;
}

Values conjugates(Values values) {
  for (Complex& value : values) value = conjugate(value);
  return values;
}

/// A source in shared memory that works out each point by itself.
Source pointwise(const std::function<Complex(const Expr& sequence, const Expr& position)>& point) {
  return {[point](const Run& run) {
    Values values;
    for (int q = 0; q < run.count; ++q) values.push_back(point(run.sequence, run.first + q * run.step));
    return values;
  }};
}

/// Runs `stages`, with a copy through shared memory before or after where they would touch memory in small pieces.
void with_coalescing(const Tile& tile, Source source, int last_radix, const Sink& sink,
                     const std::function<void(const Source&, const Sink&)>& stages) {
  const TilePlan& plan = tile.plan();
  // A single stage has no exchange at which its threads could turn from one mapping to the other.
  const auto suits = [&](Mapping mapping, int radix) {
    const bool turns = plan.radices.size() == 1 && source.mapping != sink.mapping && mapping == Mapping::along;
    return tile.coalesces(mapping, radix) && !turns;
  };
  const bool direct_in = suits(source.mapping, plan.radices.front());
  const bool direct_out = suits(sink.mapping, last_radix);
  if (!direct_in) tile.copy(source, tile.holder(), plan.complex_length());
  stages(direct_in ? source : tile.held(), direct_out ? sink : tile.holder());
  if (!direct_out) tile.copy(tile.held(), sink, plan.complex_length());
}

/// Taken in the order of a generator's powers, all terms but the first are a cyclic convolution of length n - 1.
void rader(const OnChip& chip, const Source& source, const Sink& sink) {
  const Tile& tile = chip.tile;
  const int n = tile.plan().complex_length();
  tile.copy(source, tile.holder(), n);
  const Complex first = tile.load(tile.own_sequence(), 0);
  const Var sum_re(first.re, "sum_re");
  const Var sum_im(first.im, "sum_im");

  const Source gather = pointwise(
      [&](const Expr& sequence, const Expr& position) { return tile.load(sequence, chip.permutation[position]); });
  const auto between = [&](const Run& run, const Values& terms) {
    Values values = products(terms, tile.constants(TileTableLayout(tile.plan()).spectrum, run));
    // Term 0 is the sum of the other points, and what is added to it here is added to every result.
    const Expr is_term_zero = run.first == 0;
    const Complex sum = pick(is_term_zero, first + terms[0], {sum_re, sum_im});
    sum_re = sum.re;
    sum_im = sum.im;
    values[0] = pick(is_term_zero, values[0] + first, values[0]);
    return values;
  };
  // A second forward transform gives the convolution reversed, which is the order of the powers again.
  const Sink scatter{[&](const Run& run, const Values& values) {
    for (int q = 0; q < run.count; ++q) tile.store(run.sequence, chip.permutation[run.first + q * run.step], values[q]);
    when(run.first == 0, [&] { tile.store(run.sequence, 0, {sum_re, sum_im}); });
  }};
  tile.transform_twice(gather, between, scatter);
  tile.copy(tile.held(), sink, n);
}

/// With j k = (j^2 + k^2 - (k - j)^2) / 2, any transform is a convolution between two products with a chirp.
void bluestein(const Tile& tile, const Source& source, const Sink& sink) {
  const TileTableLayout layout(tile.plan());
  const int n = tile.plan().complex_length();
  // A stage's run starts below its step, so it has a part that always lies below n, and then one point that may.
  const auto inner = [&](const Run& run) { return Run{run.sequence, run.first, run.step, n / run.step}; };
  const auto edge = [&](const Run& run) { return run.first + n / run.step * run.step; };

  const auto load = [&](const Run& run) {
    const auto chirped = [&](const Run& part) {
      return products(source.load(part), tile.constants(layout.chirp, part));
    };
    Values values = chirped(inner(run));
    const Complex padding = zero(tile.plan().dtype);
    if (n % run.step != 0) {
      values.push_back(pick(edge(run) < n, chirped({run.sequence, min(edge(run), n - 1)})[0], padding));
    }
    values.resize(run.count, padding);
    return values;
  };
  const auto between = [&](const Run& run, const Values& terms) {
    return conjugates(products(terms, tile.constants(layout.spectrum, run)));
  };
  const auto store = [&](const Run& run, const Values& values) {
    const auto put = [&](const Run& part, int from) {
      const Values taken(values.begin() + from, values.begin() + from + part.count);
      sink.store(part, products(conjugates(taken), tile.constants(layout.chirp, part)));
    };
    put(inner(run), 0);
    if (n % run.step != 0) when(edge(run) < n, [&] { put({run.sequence, edge(run)}, n / run.step); });
  };
  tile.transform_twice({load, source.mapping, source.shared, source.after_loads}, between,
                       {store, sink.mapping, sink.shared});
}

void complex_transform(const OnChip& chip, const Source& source, const Sink& sink) {
  const Tile& tile = chip.tile;
  const std::vector<int>& radices = tile.plan().radices;
  switch (tile.plan().algorithm) {
    case Algorithm::mixed_radix:
      return with_coalescing(tile, source, radices.back(), sink,
                             [&](const Source& from, const Sink& to) { tile.transform(from, to); });
    case Algorithm::rader:
      return rader(chip, source, sink);
    case Algorithm::bluestein:
      return with_coalescing(tile, source, radices.front(), sink,
                             [&](const Source& from, const Sink& to) { bluestein(tile, from, to); });
  }
}

Complex unpacking_weight(const Tile& tile, const Expr& k) {
  return tile.constants(TileTableLayout(tile.plan()).unpacking, {0, k})[0];
}

void real_to_complex(const OnChip& chip, const Source& source, const Sink& sink) {
  const Tile& tile = chip.tile;
  const int half = tile.plan().length / 2;
  complex_transform(chip, source, tile.holder());
  // Terms k and half - k of the pairs' transform hold term k of the even samples' and of the odd samples'.
  const Source unpacked = pointwise([&](const Expr& sequence, const Expr& k) {
    const Complex term = tile.load(sequence, select(k == half, 0, k));
    const Complex mirrored = conjugate(tile.load(sequence, select(k == 0, 0, half - k)));
    return multiply_add(unpacking_weight(tile, k), term - mirrored, mirrored);
  });
  tile.copy(tile.plan().packed() ? unpacked : tile.held(), sink, half + 1);
}

/// Leaves packed results halved, for the caller's scale to make up.
void complex_to_real(const OnChip& chip, const Source& source, const Sink& sink) {
  const Tile& tile = chip.tile;
  const int n = tile.plan().length;
  tile.copy(source, tile.holder(), n / 2 + 1);
  // The terms that are their own mirror images count as real.
  const Source packed = pointwise([&](const Expr& sequence, const Expr& k) {
    Complex term = tile.load(sequence, k);
    Complex mirrored = conjugate(tile.load(sequence, n / 2 - k));
    term.im = select(k == 0, 0, term.im);
    mirrored.im = select(k == 0, 0, mirrored.im);
    return multiply_add(unpacking_weight(tile, k), mirrored - term, term);
  });
  const Source extended = pointwise([&](const Expr& sequence, const Expr& k) {
    const Complex term = tile.load(sequence, min(k, n - k));
    return Complex{term.re, select(k == 0, 0, select(k > n / 2, -term.im, term.im))};
  });
  complex_transform(chip, tile.plan().packed() ? packed : extended, sink);
}

void convolution(const OnChip& chip, const Source& source, const Sink& sink) {
  const Tile& tile = chip.tile;
  const auto between = [&](const Run& run, const Values& terms) {
    return conjugates(products(terms, chip.spectrum(run)));
  };
  with_coalescing(tile, source, tile.plan().radices.front(), sink,
                  [&](const Source& from, const Sink& to) { tile.transform_twice(from, between, to); });
}

}  // namespace

void transform_on_chip(const OnChip& chip, const Source& source, const Sink& sink) {
  switch (chip.tile.plan().kind) {
    case Kind::complex:
      return complex_transform(chip, source, sink);
    case Kind::real_to_complex:
      return real_to_complex(chip, source, sink);
    case Kind::complex_to_real:
      return complex_to_real(chip, source, sink);
    case Kind::convolution:
      return convolution(chip, source, sink);
  }
}

}  // namespace warploom::ops::fft
