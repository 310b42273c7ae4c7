#pragma once

#include <vector>

#include "warploom/kernel/function.hpp"
#include "warploom/kernel/matrix/strided.hpp"
#include "warploom/math.hpp"

// activation(alpha * product + beta * c + bias), and then a user's function, on accumulators, before they are rounded
// and stored.
namespace warploom::kernel::matrix {

/// A user's function, if it is defined. It takes the sum, and then these arrays and numbers as its argument types say.
struct TracedFinish {
  Function function{};
  std::vector<Array> arrays{};
  std::vector<Scalar> numbers{};
  /// For a convolution, whose Finish takes it over.
  Activation activation = Activation::none;

  bool defined() const { return function.defined(); }
  /// With other views of its arrays.
  TracedFinish viewed(const std::function<Array(const Array&)>& view) const;
};

/// On the host. `c`, `bias` and the traced arrays have the result's four axes, with strides of 0 where they are
/// broadcast, or are left out.
struct Finish {
  Scalar alpha = 1;
  Array c{};
  Scalar beta = 1;
  Array bias{};
  Activation activation = Activation::none;
  TracedFinish traced{};
  bool c_is_result = false;

  bool scales() const { return alpha.real() != 1 || alpha.imag() != 0; }
  bool does_nothing() const {
    return !scales() && !c.defined() && !bias.defined() && activation == Activation::none && !traced.defined();
  }
};

struct EpilogueSpec {
  struct Addend {
    enum class Varies : std::uint8_t { absent, by_row, by_column, by_both };
    Varies varies = Varies::absent;
    MatrixSpec matrix{};
    auto operator<=>(const Addend&) const = default;
  };
  bool scales = false;
  Addend c{};
  Addend bias{};
  Activation activation = Activation::none;
  Function function{};
  bool c_is_result = false;
  std::vector<Addend> arrays{};
  auto operator<=>(const EpilogueSpec&) const = default;

  /// `run` is that of the accumulators.
  static EpilogueSpec of(const Finish& finish, int run);
};

/// The activation of a value that will be stored as `dtype`, to no more accuracy than that needs.
Expr activate_for(DType dtype, const Expr& value, Activation activation);
/// Whether it takes tens of instructions.
inline bool is_costly(Activation activation) {
  return activation != Activation::none && activation != Activation::relu;
}

class Epilogue {
 public:
  /// Declares the parameters that `append` fills. `dtype` is that of the accumulators.
  Epilogue(const EpilogueSpec& spec, DType dtype, DType index_dtype);
  static void append(Arguments& arguments, const Finish& finish, DType dtype);

  /// Values that lie outside the result come out as anything.
  Accumulators operator()(const Tile& tile, Accumulators values) const;

 private:
  EpilogueSpec spec_;
  Expr alpha_, beta_;
  Matrix c_, bias_;
  std::vector<Matrix> arrays_;
  /// For each of the function's arguments; undefined unless it is a number.
  Exprs numbers_;
};

}  // namespace warploom::kernel::matrix
