#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/linalg.hpp"

namespace warploom::ops {
namespace {

using namespace linalg;
using registry::Bound;
using registry::Call;
using registry::Results;

Results run_matrix_norm(const Call& call) {
  MatrixNormOptions options{call.boolean("keepdims")};
  if (const auto* word = std::get_if<std::string>(&call.value("ord"))) {
    options.ord = *word;
  } else {
    options.ord = call.real("ord");
  }
  return {matrix_norm(call.array("x"), options)};
}

}  // namespace

void register_linalg(runtime::OpTable& table) {
  const auto add = [&](const std::string& name, const char* signature, const char* summary, Results (*run)(const Call&),
                       const char* example = "x=256x16x16") {
    table.add({"linalg." + name, signature, summary, run, example, Bound::balanced});
  };
  const char* const system = "a=256x16x16 b=256x16x4";
  add("cholesky", "x: array, *, upper: bool = False", "The triangular factor of a positive definite matrix.",
      [](const Call& call) { return Results{cholesky(call.array("x"), {call.boolean("upper")})}; });
  add(
      "solve", "a: array, b: array", "The x with a @ x == b, by LU factorisation with pivoting.",
      [](const Call& call) { return Results{solve(call.array("a"), call.array("b"))}; }, system);
  add(
      "solve_triangular", "a: array, b: array, *, lower: bool = False, unit_diagonal: bool = False",
      "The x with a @ x == b, for a triangular a.",
      [](const Call& call) {
        return Results{
            solve_triangular(call.array("a"), call.array("b"), {call.boolean("lower"), call.boolean("unit_diagonal")})};
      },
      system);
  add("inv", "x: array", "The inverse.", [](const Call& call) { return Results{inv(call.array("x"))}; });
  add(
      "det", "x: array", "The determinant.", [](const Call& call) { return Results{det(call.array("x"))}; },
      "x=4096x4x4");
  add("slogdet", "x: array -> sign, logabsdet", "The determinant's sign, and the logarithm of its size.",
      [](const Call& call) {
        const Slogdet result = slogdet(call.array("x"));
        return Results{result.sign, result.logabsdet};
      });
  add("qr", R"(x: array, *, mode: str = "reduced" -> Q, R)",
      "Orthonormal columns times an upper triangle. In the mode complete, Q is square.", [](const Call& call) {
        const Qr result = qr(call.array("x"), {call.string("mode")});
        return Results{result.Q, result.R};
      });
  add("eigh", "x: array -> eigenvalues, eigenvectors",
      "The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.", [](const Call& call) {
        const Eigh result = eigh(call.array("x"));
        return Results{result.eigenvalues, result.eigenvectors};
      });
  add("eigvalsh", "x: array", "The ascending eigenvalues of a Hermitian matrix.",
      [](const Call& call) { return Results{eigvalsh(call.array("x"))}; });
  add("svd", "x: array, *, full_matrices: bool = True -> U, S, Vh", "The singular value decomposition, S descending.",
      [](const Call& call) {
        const Svd result = svd(call.array("x"), {call.boolean("full_matrices")});
        return Results{result.U, result.S, result.Vh};
      });
  add("svdvals", "x: array", "The singular values, descending.",
      [](const Call& call) { return Results{svdvals(call.array("x"))}; });
  add("pinv", "x: array, *, rtol: operand = None",
      "The pseudo-inverse, without singular values up to rtol of the greatest.",
      [](const Call& call) { return Results{pinv(call.array("x"), {optional_operand(call, "rtol")})}; });
  add("matrix_rank", "x: array, *, rtol: operand = None", "How many singular values exceed rtol of the greatest.",
      [](const Call& call) { return Results{matrix_rank(call.array("x"), {optional_operand(call, "rtol")})}; });
  add(
      "lstsq", "a: array, b: array, rcond: operand = None -> solution, residuals, rank, singular_values",
      "The least x among those that minimise the norm of a @ x - b.",
      [](const Call& call) {
        const Lstsq result = lstsq(call.array("a"), call.array("b"), {optional_operand(call, "rcond")});
        return Results{result.solution, result.residuals, result.rank, result.singular_values};
      },
      "a=256x32x4 b=256x32x2");
  add(
      "matrix_power", "x: array, n: int", "The product of n copies of x, or of its inverse.",
      [](const Call& call) { return Results{matrix_power(call.array("x"), call.integer("n"))}; }, "x=256x16x16 n=3");
  add("matrix_norm", R"(x: array, *, keepdims: bool = False, ord: float | str = "fro")",
      "The matrix norm of order fro, nuc, or 1, 2 or inf with either sign.", run_matrix_norm);
  add("vector_norm", "x: array, *, axis: ints = None, keepdims: bool = False, ord: float = 2, out: array = None",
      "The vector norm of any order, along the given axes or all.", [](const Call& call) {
        return Results{vector_norm(
            call.array("x"), {reduced_axes(call), call.boolean("keepdims"), call.real("ord"), call.array("out")})};
      });
  add("diagonal", "x: array, *, offset: int = 0", "A view of a diagonal; a positive offset is above the main one.",
      [](const Call& call) { return Results{diagonal(call.array("x"), {call.integer("offset")})}; });
  add("trace", "x: array, *, offset: int = 0, dtype: dtype = None", "The sum of a diagonal.",
      [](const Call& call) { return Results{trace(call.array("x"), {call.integer("offset"), call.dtype("dtype")})}; });
  add(
      "cross", "a: array, b: array, *, axis: int = -1", "The cross product of vectors of three elements.",
      [](const Call& call) { return Results{cross(call.array("a"), call.array("b"), {call.small_integer("axis")})}; },
      "a=65536x3 b=65536x3");
  add(
      "outer", "a: array, b: array", "The outer product of two 1-D arrays.",
      [](const Call& call) { return Results{outer(call.array("a"), call.array("b"))}; }, "a=65536 b=16");
}

}  // namespace warploom::ops
