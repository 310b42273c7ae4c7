#include "blocks/matrix/epilogue.hpp"

#include <algorithm>
#include <string>

#include "blocks/math/promotion.hpp"
#include "blocks/variables.hpp"

namespace warploom::kernel::matrix {
namespace {

using Varies = EpilogueSpec::Addend::Varies;

EpilogueSpec::Addend describe(const Array& x, int run) {
  if (!x.defined()) return {};
  const auto changes = [&](int axis) { return x.shape(axis) > 1 && x.stride(axis) != 0; };
  if (!changes(3)) return {Varies::by_row, {.dtype = x.dtype()}};
  return {changes(2) ? Varies::by_both : Varies::by_column, MatrixSpec::of(x, run)};
}

Expr declare_factor(const std::string& name, DType dtype) {
  if (!is_complex(dtype)) return scalar(name, dtype);
  const Expr real_part = scalar(name + "_real", real_dtype(dtype));
  return make_complex(real_part, scalar(name + "_imag", real_dtype(dtype)));
}

void append_factor(Arguments& arguments, Scalar factor, DType dtype) {
  arguments.emplace_back(factor.real());
  if (is_complex(dtype)) arguments.emplace_back(factor.imag());
}

/// The addend's element under each accumulator. Places past an edge read the edge, so that no load needs a branch,
/// unless the loads are `guarded`.
Exprs gather(const Matrix& addend, Varies varies, const Tile& tile, const Accumulators& places, DType dtype,
             bool guarded = false) {
  const MatrixSpec& spec = addend.spec();
  const int width = spec.column_major ? 1 : std::min(places.run, spec.vector);
  Exprs values;
  Exprs row_values;
  for (int i = 0; i < places.row_count(); ++i) {
    Expr start = addend.batch_offset(tile.batch);
    if (varies != Varies::by_column)
      start = start + addend.row_offset(min(tile.row + places.rows[i], addend.rows() - 1));
    if (varies == Varies::by_row) {
      row_values.assign(places.column_count(), cast(addend.load(start, 1)[0], dtype));
    } else if (varies == Varies::by_both || i == 0) {
      row_values.clear();
      for (int j = 0; j < places.column_count(); j += width) {
        const Expr column = tile.column + places.columns[j];
        const auto load = [&] {
          return addend.load(start + addend.column_offset(min(column, addend.columns() - width)), width);
        };
        const auto load_inside = [&] {
          const Expr inside = (tile.row + places.rows[i] < addend.rows()) & (column < addend.columns());
          return fetch_or_zeros(inside, width, compute_dtype(spec.dtype), load);
        };
        for (const Expr& value : guarded ? load_inside() : load()) row_values.push_back(cast(value, dtype));
      }
    }
    values.insert(values.end(), row_values.begin(), row_values.end());
  }
  return values;
}

}  // namespace

Expr activate_for(DType dtype, const Expr& value, Activation activation) {
  if (!is_half(dtype) || value.dtype() != float32) return activate(value, activation);
  return widen(activate(math::Promoted{dtype, value.firmness()}.result(value), activation));
}

TracedFinish TracedFinish::viewed(const std::function<Array(const Array&)>& view) const {
  TracedFinish other = *this;
  for (Array& x : other.arrays) x = view(x);
  return other;
}

EpilogueSpec EpilogueSpec::of(const Finish& finish, int run) {
  EpilogueSpec spec{finish.scales(),   describe(finish.c, run), describe(finish.bias, run),
                    finish.activation, finish.traced.function,  finish.c_is_result};
  for (const Array& x : finish.traced.arrays) spec.arrays.push_back(describe(x, run));
  return spec;
}

Epilogue::Epilogue(const EpilogueSpec& spec, DType dtype, DType index_dtype) : spec_(spec) {
  if (spec.scales) alpha_ = declare_factor("alpha", dtype);
  if (spec.c.varies != Varies::absent) {
    c_ = Matrix::input("c", spec.c.matrix, index_dtype);
    beta_ = declare_factor("beta", dtype);
  }
  if (spec.bias.varies != Varies::absent) bias_ = Matrix::input("bias", spec.bias.matrix, index_dtype);
  for (const EpilogueSpec::Addend& x : spec.arrays) arrays_.push_back(Matrix::input("extra", x.matrix, index_dtype));
  if (!spec.function.defined()) return;
  for (const auto& [type, firmness] : spec.function.argument_types())
    numbers_.push_back(firmness == Firmness::number ? scalar("number", type) : Expr());
}

void Epilogue::append(Arguments& arguments, const Finish& finish, DType dtype) {
  if (finish.scales()) append_factor(arguments, finish.alpha, dtype);
  if (finish.c.defined()) {
    Matrix::append(arguments, finish.c);
    append_factor(arguments, finish.beta, dtype);
  }
  if (finish.bias.defined()) Matrix::append(arguments, finish.bias);
  for (const Array& x : finish.traced.arrays) Matrix::append(arguments, x);
  arguments.insert(arguments.end(), finish.traced.numbers.begin(), finish.traced.numbers.end());
}

Accumulators Epilogue::operator()(const Tile& tile, Accumulators values) const {
  const DType dtype = values.values[0].dtype();
  // Another thread may be storing the result's edge. Only PTX allows a race with that, even for an unused value.
  const bool guards_c = spec_.c_is_result && !target().capabilities.inline_ptx;
  const Exprs c = spec_.c.varies == Varies::absent
                      ? Exprs{}
                      : gather(c_, guards_c ? Varies::by_both : spec_.c.varies, tile, values, dtype, guards_c);
  const Exprs bias =
      spec_.bias.varies == Varies::absent ? Exprs{} : gather(bias_, spec_.bias.varies, tile, values, dtype);
  std::vector<Exprs> extra;
  for (std::size_t i = 0; i < arrays_.size(); ++i)
    extra.push_back(gather(arrays_[i], spec_.arrays[i].varies, tile, values, compute_dtype(arrays_[i].spec().dtype)));
  for (std::size_t i = 0; i < values.values.size(); ++i) {
    Expr& value = values.values[i];
    if (spec_.scales) value = alpha_ * value;
    if (!c.empty()) value = multiply_add(beta_, c[i], value);
    if (!bias.empty()) value = value + bias[i];
    if (!spec_.function.defined()) {
      if (spec_.activation != Activation::none) value = activate(value, spec_.activation);
      continue;
    }
    const std::vector<ValueType>& types = spec_.function.argument_types();
    Exprs arguments = numbers_;
    if (is_integer(dtype)) value = cast(value, compute_dtype(types[0].dtype));
    arguments[0] = activate(expect_dtype(value, types[0].dtype), spec_.activation);
    for (std::size_t at = 1, array = 0; at < types.size(); ++at) {
      if (!arguments[at].defined()) arguments[at] = expect_dtype(extra[array++][i], types[at].dtype);
    }
    value = spec_.function(arguments)[0];
  }
  return values;
}

}  // namespace warploom::kernel::matrix
