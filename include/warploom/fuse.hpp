#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "warploom/expr.hpp"
#include "warploom/operand.hpp"
#include "warploom/reduce.hpp"
#include "warploom/softmax.hpp"

// A function of elementwise ops, and of reductions that share their axes, as one kernel:
//
//     const auto distance = wl::fuse([](auto x, auto y) { return wl::norm(x - y, {.axis = -1}); });
//     wl::Array d = distance(a, b);
namespace warploom {

/// A reduction of a traced value. It can be returned from the fused function, or used as an Expr.
struct Reduced {
  Expr element;
  /// The op's name.
  std::string op;
  ReducedAxes axis{};
  bool keepdims = false;
  double correction = 0;
  double ord = 2;

  operator Expr() const;
};

Reduced sum(const Expr& x, const ReduceOptions& options = {});
Reduced mean(const Expr& x, const ReduceOptions& options = {});
Reduced min(const Expr& x, const ReduceOptions& options = {});
Reduced max(const Expr& x, const ReduceOptions& options = {});
Reduced argmin(const Expr& x, const ReduceOptions& options = {});
Reduced argmax(const Expr& x, const ReduceOptions& options = {});
Reduced any(const Expr& x, const ReduceOptions& options = {});
Reduced all(const Expr& x, const ReduceOptions& options = {});
Reduced logsumexp(const Expr& x, const ReduceOptions& options = {});
Reduced var(const Expr& x, const VarianceOptions& options = {});
Reduced std(const Expr& x, const VarianceOptions& options = {});
Reduced norm(const Expr& x, const NormOptions& options = {});
Expr softmax(const Expr& x, const SoftmaxOptions& options = {});
Expr log_softmax(const Expr& x, const SoftmaxOptions& options = {});

/// The traces of one function: one for each device and list of argument dtypes. Copies share them.
class FusedTraces {
 public:
  /// What the function returned: elements, or one reduction.
  struct Returned {
    std::vector<Expr> elements{};
    std::optional<Reduced> reduction{};
  };
  using Definition = std::function<Returned(std::span<const Expr>)>;

  /// `name` appears in errors and in the kernel's source.
  explicit FusedTraces(std::string name);

  /// Runs `definition` only for a signature not seen before. `out` is empty, or has an array for each result.
  std::vector<Array> call(const Definition& definition, std::span<const Operand> operands,
                          std::span<const Array> out = {}) const;

  /// Each is an array of the shape of what it belongs to, a number, or nothing for zero.
  using Changes = std::span<const std::optional<Operand>>;
  /// As Fused's own. `argnums`, unless empty, are the positions of the arguments whose gradients are wanted.
  std::vector<Array> vjp(const Definition& definition, Changes cotangents, std::span<const Operand> operands,
                         std::span<const int> argnums = {}) const;
  std::vector<Array> jvp(const Definition& definition, Changes tangents, std::span<const Operand> operands) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// What `fuse` returns.
template <class Function>
class Fused {
 public:
  Fused(Function function, std::string name) : function_(std::move(function)), traces_(std::move(name)) {}

  /// Takes arrays, which broadcast, and numbers. Gives an Array, or a std::array of them for several results.
  template <class... Operands>
  auto operator()(const Operands&... operands) const {
    return into({}, operands...);
  }

  /// Writes the results to `out`: `f.into({y}, x, 2.0)`.
  template <class... Operands>
  auto into(std::initializer_list<Array> out, const Operands&... operands) const {
    return call(std::array{Operand(operands)...}, out, std::index_sequence_for<Operands...>{});
  }

  /// The gradients of the floating-point array arguments, from a cotangent for each result: `f.vjp({dy}, x, w)`. They
  /// are summed over the axes along which their arguments broadcast.
  template <class... Operands>
  std::vector<Array> vjp(std::initializer_list<std::optional<Operand>> cotangents, const Operands&... operands) const {
    return traces_.vjp(definition(std::index_sequence_for<Operands...>{}), cotangents,
                       std::array{Operand(operands)...});
  }

  /// How each result changes, given a tangent for each floating-point array argument.
  template <class... Operands>
  std::vector<Array> jvp(std::initializer_list<std::optional<Operand>> tangents, const Operands&... operands) const {
    return traces_.jvp(definition(std::index_sequence_for<Operands...>{}), tangents, std::array{Operand(operands)...});
  }

 private:
  template <std::size_t... I>
  auto definition(std::index_sequence<I...>) const {
    return [this](std::span<const Expr> x) { return returned(function_(x[I]...)); };
  }

  template <std::size_t... I>
  auto call(std::span<const Operand> operands, std::span<const Array> out, std::index_sequence<I...>) const {
    using Result = std::decay_t<decltype(function_(std::declval<std::span<const Expr>>()[I]...))>;
    const std::vector<Array> results = traces_.call(definition(std::index_sequence<I...>{}), operands, out);
    if constexpr (requires { std::tuple_size<Result>::value; }) {
      std::array<Array, std::tuple_size_v<Result>> several;
      std::copy_n(results.begin(), several.size(), several.begin());
      return several;
    } else {
      return results[0];
    }
  }

  static FusedTraces::Returned returned(const Expr& element) { return {.elements = {element}}; }
  static FusedTraces::Returned returned(const Reduced& reduction) { return {.reduction = reduction}; }
  template <class Tuple, std::size_t = std::tuple_size<Tuple>::value>
  static FusedTraces::Returned returned(const Tuple& several) {
    return {.elements = std::apply([](const auto&... each) { return std::vector<Expr>{Expr(each)...}; }, several)};
  }

  Function function_;
  FusedTraces traces_;
};

/// `function` takes Exprs and returns an Expr or a reduction, or a tuple, pair or std::array of them. It runs once for
/// each signature, so what it captures is fixed then; numbers that change belong among its arguments.
template <class Function>
Fused<Function> fuse(Function function, std::string name = "fused") {
  return {std::move(function), std::move(name)};
}

}  // namespace warploom
