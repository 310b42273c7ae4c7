#pragma once

#include <functional>
#include <memory>
#include <span>
#include <type_traits>

#include "warploom/expr.hpp"

namespace warploom {

namespace ops {
class ElementFunction;
}

/// What `gemm` or a convolution does with each sum before storing it, as a function of elementwise ops:
///
///     const wl::TracedEpilogue gated = [](wl::Expr sum, std::span<const wl::Expr> x) { return wl::swish(sum) * x[0];
///     }; wl::gemm(a, b, {.epilogue = gated, .extra = {gate}});
///
/// It is traced once for each device and list of dtypes, and copies share their traces.
class TracedEpilogue {
 public:
  using Definition = std::function<Expr(const Expr& sum, std::span<const Expr> extra)>;

  TracedEpilogue() = default;
  template <class Function>
    requires std::is_invocable_r_v<Expr, Function, Expr, std::span<const Expr>>
  TracedEpilogue(Function function) : function_(wrap(std::move(function))) {}

  bool defined() const { return function_ != nullptr; }
  const ops::ElementFunction& function() const { return *function_; }

 private:
  static std::shared_ptr<const ops::ElementFunction> wrap(Definition definition);
  std::shared_ptr<const ops::ElementFunction> function_;
};

}  // namespace warploom
