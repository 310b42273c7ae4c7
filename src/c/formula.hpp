#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "warploom/expr.hpp"

namespace warploom::c {

/// A function of single elements, written as text, for callers that cannot trace their own code:
///
///     x, v; k -> v, -k * sin(x)
///
/// It has Python's arithmetic and comparisons, `pi`, and the elementwise ops as functions.
class Formula {
 public:
  /// `implied` are names that it may use without listing them. Throws InvalidArgument, naming `op` and the place.
  Formula(std::string_view op, std::string_view text, const std::vector<std::string>& implied = {});

  /// Those that it lists, then the implied ones.
  const std::vector<std::string>& names() const { return names_; }
  /// How many it lists before the semicolon, or in all if there is none.
  std::size_t leading_count() const { return leading_count_; }
  std::size_t result_count() const { return result_count_; }

  /// Takes a value for each name.
  std::vector<Expr> trace(std::span<const Expr> values) const;

 private:
  class Parser;
  struct Application {
    std::string op;
    std::size_t operands;
  };

  std::vector<std::string> names_;
  std::size_t leading_count_ = 0;
  std::size_t result_count_ = 0;
  /// In postfix order: a number, the position of a name, or an op.
  std::vector<std::variant<Scalar, std::size_t, Application>> steps_;
};

bool is_identifier(std::string_view text);

}  // namespace warploom::c
