// Variables, branches and loops: what C++ writes with lambdas, Python writes with `with` and `for`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <string>
#include <utility>
#include <vector>

#include "core/require.hpp"
#include "kernel.hpp"
#include "lang/access.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/math.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using kernel::Location;
using kernel::Variable;
using lang::Trace;

/// The `when` that ended last on this thread, unless an `otherwise` has taken it.
thread_local ir::Id last_when = ir::none;

/// Finds `v = 1` written inside a block for `v.value = 1`, which would hold afterwards whether the block ran or not.
class VariableNames {
 public:
  void open_block() {
    for (const auto [name, value] : locals()) {
      if (nb::isinstance<Variable>(value)) names_.emplace_back(nb::str(name).c_str());
    }
  }

  void close_block(Location where) {
    const nb::dict now = locals();
    for (const std::string& name : std::exchange(names_, {})) {
      if (outlives_block(now.attr("get")(name))) {
        fail("{0}: in this block `{1} = ...` only gives the Var's name to something else; write `{1}.value = ...`",
             Trace::current().place(where), name);
      }
    }
  }

 private:
  static nb::dict locals() {
    const nb::handle frame(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    return nb::dict(frame.attr("f_locals"));
  }

  /// A value that was made inside the block is refused anyway, if it is used after it.
  static bool outlives_block(const nb::object& value) {
    if (!nb::isinstance<Expr>(value)) return if_scalar(value).has_value();
    try {
      lang::lower(real(nb::cast<const Expr&>(value)));
      return true;
    } catch (const InvalidArgument&) {
      return false;
    }
  }

  std::vector<std::string> names_;
};

/// A `when`, or without a condition its `otherwise`.
class Branch {
 public:
  explicit Branch(const Expr& condition = {}) : condition_(condition) {}

  void enter() {
    const Location where = caller();
    Trace& trace = Trace::current();
    // Python would leave the block while tracing, and so for every thread.
    const nb::object jump = nb::module_::import_("warploom._source").attr("jump_out_of_with")(where.file, where.line);
    if (!jump.is_none()) {
      fail(
          "{}: `{}` acts while tracing, whatever the condition. Put the rest under `with k.when(...)` of the opposite "
          "condition, or leave a loop with k.break_if",
          trace.place({where.file, nb::cast<int>(jump[1])}), nb::cast<std::string>(jump[0]));
    }
    names_.open_block();
    if (condition_.defined()) {
      branch_ = {.op = ir::Op::branch, .operands = {lang::lower(cast(condition_, bool_))}, .where = where};
      block_ = branch_.body = trace.open_block("when", where);
      return;
    }
    require(last_when != ir::none, "{}: otherwise must follow its when directly", trace.place(where));
    branch_ = trace.reopen_branch(last_when, where);
    block_ = branch_.otherwise = trace.open_block("otherwise", where);
  }

  void exit(nb::handle error_type, const nb::args& /*error*/) {
    if (!error_type.is_none()) return;
    Trace::current().close_block(block_);
    Trace::current().append(branch_);
    names_.close_block(caller());
    last_when = condition_.defined() ? block_ : ir::none;
  }

 private:
  Expr condition_;
  ir::Instruction branch_;
  VariableNames names_;
  ir::Id block_ = ir::none;
};

/// Gives one item, the counter, and closes the loop when asked for the next.
class CountedLoop {
 public:
  explicit CountedLoop(const kernel::Loop& loop) : loop_(loop) {}

  Expr next() {
    if (!body_) {
      names_.open_block();
      return *body_.emplace(loop_.begin());
    }
    ++*std::exchange(body_, std::nullopt);
    names_.close_block(caller());
    throw nb::stop_iteration();
  }

 private:
  kernel::Loop loop_;
  std::optional<kernel::Loop::Iterator> body_;
  VariableNames names_;
};

/// Likewise, with no counter.
class WhileLoop {
 public:
  explicit WhileLoop(nb::callable condition) : condition_(std::move(condition)) {}

  void next() {
    Trace& trace = Trace::current();
    const Location where = caller();
    if (block_ == ir::none) {
      names_.open_block();
      block_ = trace.open_block("loop", where);
      return kernel::break_if(!to_expr("loop_while", condition_()), where);
    }
    trace.close_block(block_);
    trace.append({.op = ir::Op::loop, .body = std::exchange(block_, ir::none), .where = where});
    names_.close_block(where);
    throw nb::stop_iteration();
  }

 private:
  nb::callable condition_;
  VariableNames names_;
  ir::Id block_ = ir::none;
};

template <class Loop>
void bind_loop(nb::module_& kernel, const char* name) {
  nb::class_<Loop>(kernel, name, "A loop on the device, whose Python body runs once, to be traced.")
      .def(
          "__iter__", [](nb::handle self) { return nb::borrow(self); }, nb::sig("def __iter__(self) -> typing.Self"))
      .def("__next__", &Loop::next);
}

CountedLoop loop(const Traced& first, const Traced& limit, const Traced& step, int unroll) {
  const Expr stride = step;
  require(stride.literal() == nullptr || stride.literal()->real() > 0,
          "{}: a loop counts upward, so its step must be positive", Trace::current().place(caller()));
  return CountedLoop(limit.is_none() ? kernel::loop(0, first, stride, {unroll}, caller())
                                     : kernel::loop(first, limit, stride, {unroll}, caller()));
}

void assign(const Variable& variable, const Traced& value) {
  const Expr x = value;
  const DType computed = compute_dtype(variable.dtype());
  if (compute_dtype(result_dtype(x, kernel::constant(0, computed))) != computed) {
    fail("{}: a {} Var cannot take a value of {}; convert the value with astype, or give the Var that dtype",
         Trace::current().place(caller()), variable.dtype(), x.dtype());
  }
  variable = x;
}

void bind_variable(nb::module_& kernel) {
  nb::class_<Variable> variable(kernel, "Var",
                                "A thread's mutable number, which serves as an Expr. Change it with `v += x` and its "
                                "like, or `v.value = x`: a plain `v = x` only gives the name to something else.",
                                nb::type_slots(operator_slots()), nb::is_final());
  variable
      .def(
          "__init__",
          [](Variable* self, const Traced& initial, std::optional<DType> dtype, const std::string& name) {
            new (self) Variable(dtype ? cast(initial, *dtype) : Expr(initial), name);
          },
          "initial"_a, "dtype"_a = nb::none(), nb::kw_only(), "name"_a = "")
      .def_prop_rw("value", &Variable::get, assign, "What it holds at this point.");
  for (const char* op :
       {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"}) {
    variable.def(fmt::format("__i{}__", op).c_str(), [op](nb::pointer_and_handle<Variable> self, const Traced& other) {
      const nb::object apply = nb::module_::import_("operator").attr(fmt::format("__{}__", op).c_str());
      assign(*self.p, nb::borrow<Traced>(apply(self.h, other)));
      return nb::borrow(self.h);
    });
  }
  serve_as_expr(variable);
}

}  // namespace

void bind_kernel_control(nb::module_& kernel) {
  bind_variable(kernel);
  nb::class_<Branch>(kernel, "Branch", "A block that only some threads run.")
      .def("__enter__", &Branch::enter)
      .def("__bool__",
           [](const Branch&) -> bool {
             fail<ArgumentTypeError>("{}: Python's `if` acts while tracing; write `with k.when(condition):`",
                                     Trace::current().place(caller()));
           })
      .def("__exit__", &Branch::exit, "error_type"_a.none(), "error"_a);
  bind_loop<CountedLoop>(kernel, "Loop");
  bind_loop<WhileLoop>(kernel, "WhileLoop");

  kernel.def(
      "when", [](const Traced& condition) { return Branch(condition); }, "condition"_a,
      "`with k.when(condition):` runs its block in the threads for which the condition holds.");
  kernel.def("otherwise", [] { return Branch(); }, "`with k.otherwise():` follows a `when` directly, as its `else`.");
  kernel.def(
      "loop", loop, "first"_a, "limit"_a = nb::none(), "step"_a = 1, nb::kw_only(), "unroll"_a = 0,
      "`for i in k.loop(...)` is `range` on the device, with a positive step. `unroll` asks the driver's compiler "
      "to unroll by that factor.");
  kernel.def(
      "loop_while", [](const nb::callable& condition) { return WhileLoop(condition); }, "condition"_a,
      "`for _ in k.loop_while(lambda: x > 1):` is `while` on the device.");
  kernel.def(
      "break_if", [](const Traced& condition) { kernel::break_if(cast(condition, bool_), caller()); }, "condition"_a,
      "Leaves the innermost loop.");
}

}  // namespace warploom::python
