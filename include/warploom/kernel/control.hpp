#pragma once

#include <functional>
#include <string_view>

#include "warploom/kernel/value.hpp"

// Plain C++ runs while tracing, so it specialises and unrolls. What is declared here runs on the device.
namespace warploom::kernel {

/// A thread's mutable scalar. It lives until the end of the `when` or `loop` in which it was made.
class Variable : public ConvertsToExpr {
 public:
  /// `name` appears in the printed source.
  explicit Variable(const Expr& initial, std::string_view name = {});
  Variable(Variable&&) noexcept = default;
  Variable(const Variable&) = delete;

  DType dtype() const { return dtype_; }
  /// The value that it has at this point.
  Expr get() const;
  operator Expr() const { return get(); }

  /// The value must be a literal or be computed in this variable's dtype: nothing narrows unasked.
  void operator=(const Expr& value) const;
  void operator=(const Variable& other) const { *this = other.get(); }
  void operator+=(const Expr& value) const { *this = get() + value; }
  void operator-=(const Expr& value) const { *this = get() - value; }
  void operator*=(const Expr& value) const { *this = get() * value; }

 private:
  friend struct lang::Access;
  std::uint32_t trace_ = 0;
  std::int32_t real_ = -1;
  std::int32_t imag_ = -1;
  DType dtype_ = float32;
};

/// `Var<float> sum = 0.0f;`, or with the dtype of its first value, `Var sum = constant(0, dtype);`.
template <class T = void>
class Var : public Variable {
 public:
  template <class From>
    requires std::is_convertible_v<const From&, Expr>
  Var(const From& initial, std::string_view name = {}, Location where = Location::here())
      : Variable(typed(initial, where), name) {}
  Var(Var&&) noexcept = default;
  template <class From>
    requires std::is_convertible_v<const From&, Expr>
  void operator=(const From& value) const {
    Variable::operator=(Expr(value));
  }
  void operator=(const Var& other) const { Variable::operator=(other); }

 private:
  static Expr typed(const Expr& initial, [[maybe_unused]] Location where) {
    if constexpr (std::is_void_v<T>) {
      return initial;
    } else {
      return expect_dtype(initial, dtype_of<T>, where);
    }
  }
};

using Vars = std::vector<Var<>>;
/// `count` variables, such as a tile of accumulators.
Vars make_vars(int count, const Expr& initial, std::string_view name = {});
Exprs read(const Vars& variables);

using Body = std::function<void()>;

class Otherwise {
 public:
  void otherwise(const Body& body, Location where = Location::here()) &&;

 private:
  friend Otherwise when(const Expr&, const Body&, Location);
  explicit Otherwise(int block) : block_(block) {}
  int block_;
};

/// `when(i < n, [&] { ... }).otherwise([&] { ... });`
Otherwise when(const Expr& condition, const Body& body, Location where = Location::here());

struct LoopOptions {
  /// Asks the driver's compiler to unroll by this factor; 1 forbids unrolling, and 0 leaves it free.
  int unroll = 0;
};

/// The range that `loop` returns. Its C++ body runs once, to be traced; leave it with `break_if`, never `break`.
class Loop {
 public:
  class Iterator {
   public:
    Expr operator*() const { return loop_->counter_; }
    void operator++() { loop_->close(); }
    bool operator!=(const Iterator& /*end*/) const { return loop_->open_; }

   private:
    friend class Loop;
    explicit Iterator(Loop* loop) : loop_(loop) {}
    Loop* loop_;
  };
  Iterator begin();
  Iterator end() { return Iterator(this); }

 private:
  friend Loop loop(const Expr&, const Expr&, const Expr&, LoopOptions, Location);
  Loop() = default;
  void close();
  Expr first_, limit_, step_, counter_;
  LoopOptions options_;
  Location where_;
  int block_ = -1;
  bool open_ = false;
};

/// `for (auto i : loop(first, limit, step))` counts upward while i < limit. The step is positive.
[[nodiscard]] Loop loop(const Expr& first, const Expr& limit, const Expr& step = 1, LoopOptions options = {},
                        Location where = Location::here());
void loop_while(const std::function<Expr()>& condition, const Body& body, Location where = Location::here());
/// Leaves the innermost loop.
void break_if(const Expr& condition, Location where = Location::here());

/// A line for readers of the printed source.
void comment(std::string_view text);

}  // namespace warploom::kernel
