#pragma once

#include <functional>
#include <memory>

#include "lang/outline.hpp"

// The caller's functions once they are traced, and how kernels inline them.
namespace warploom::ops::ode {

using kernel::Exprs;

/// f, an event's g, or an action. Its arguments are t, the state, the parameters, and where the system's own tables
/// start; its buffer, if it has one, holds the tables. Two that compute the same compare equal.
class Traced {
 public:
  Traced() = default;
  Traced(lang::Outline outline, const DeviceInfo& device);

  bool defined() const { return outline_ != nullptr; }
  const lang::Outline& outline() const { return *outline_; }

  /// Roughly its machine instructions.
  int cost() const { return cost_; }
  /// The iterations of the loops that `inline_compactly` makes of it, at most.
  int iterations() const { return iterations_; }
  bool reads_time() const { return reads_time_; }
  /// Whether its derivatives are finite wherever it is.
  bool is_polynomial() const { return is_polynomial_; }
  /// For each result, a bit for each of the state's values that it is computed from.
  std::vector<std::uint64_t> dependence(int equations) const;

  std::strong_ordering operator<=>(const Traced& other) const { return identity_ <=> other.identity_; }
  bool operator==(const Traced& other) const { return identity_ == other.identity_; }

 private:
  std::shared_ptr<const lang::Outline> outline_;
  Fingerprint identity_{};
  int cost_ = 0;
  int iterations_ = 0;
  bool reads_time_ = false;
  bool is_polynomial_ = true;
};

/// Takes a result, by its position, as soon as it is computed.
using ResultSink = std::function<void(std::size_t, const Expr&)>;

/// Inlines an outline. Where it calls sin, exp and their like many times, those calls share loops over local memory:
/// each would otherwise expand to hundreds of instructions, and compilers would take minutes over them.
void inline_compactly(const lang::Outline& outline, std::span<const Expr> arguments, const kernel::Buffer& tables,
                      const ResultSink& sink);
Exprs inline_compactly(const lang::Outline& outline, std::span<const Expr> arguments, const kernel::Buffer& tables);

}  // namespace warploom::ops::ode
