#pragma once

#include <string_view>

#include "module.hpp"
#include "warploom/expr.hpp"
#include "warploom/fuse.hpp"

// Tracing Python functions: `wl.Expr`, and what the registry's ops do with one. Call all of this with the GIL held.
namespace warploom::python {

void bind_expr(nb::module_& module);

nb::object wrap(const Expr& x);
nb::tuple wrap(std::span<const Expr> values);
/// The Expr inside a `wl.Expr`; null for any other object.
const Expr* if_expr(nb::handle object) noexcept;
/// What `wl.sum` or its like made of an Expr; null for any other object.
const Reduced* if_reduced(nb::handle object) noexcept;

/// An Expr, or a number as a literal. Refuses all else, saying what to write instead; `op` starts the message.
Expr to_expr(std::string_view op, nb::handle object);

/// `wl.interp` of a traced x, in tables from outside.
nb::object trace_interp(nb::handle x, nb::handle xp, nb::handle fp);

}  // namespace warploom::python
