#pragma once

#include <functional>

#include "warploom/kernel/control.hpp"

namespace warploom::kernel {

/// The counterpart of `read`: gives each variable its value.
inline void assign(const Vars& variables, const Exprs& values) {
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i] = values.at(i);
}

/// What `fetch` gives where the condition holds, and elsewhere as many zeros of its dtype.
inline Exprs fetch_or_zeros(const Expr& condition, int count, DType dtype, const std::function<Exprs()>& fetch) {
  const Vars values = make_vars(count, constant(0, dtype), "fetched");
  when(condition, [&] { assign(values, fetch()); });
  return read(values);
}

}  // namespace warploom::kernel
