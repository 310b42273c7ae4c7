#pragma once

#include "ops/optim/array_set.hpp"

// Where kernels can follow pointers, one launch reaches every array through three tables in device memory: a row for
// each array, the owner of each tile, and the gradients' addresses. Only the last changes from step to step.
namespace warploom::ops::optim {

/// A row is int64: the addresses of the planes and the parameter, in the order of Stream, then these.
enum Column : std::uint8_t { size_column = param + 1, form_and_group_column, layout_column, row_length };

/// A layout follows the rows: its count of axes, then from the innermost a length and the parameter's and the
/// gradient's strides. `layout_column` is where it starts, or 0 for an array that lies as its state does.
inline constexpr int axis_length = 3;

/// Declares the tables as the kernel's first parameters.
struct Tables {
  /// A tile's array, and its place among that array's tiles.
  kernel::Exprs owner(const Expr& tile) const { return owners.load_vector(2 * tile, 2); }
  /// An array's row, and then its gradient's address.
  kernel::Exprs row(const Expr& array) const;

  kernel::Buffer rows = kernel::input("table", int64);
  kernel::Buffer owners = kernel::input("owners", int32);
  kernel::Buffer grad_addresses = kernel::input("grad_addresses", int64);
};

class TableTile final : public Tile {
 public:
  /// `number` and `first_number` are left undefined.
  TableTile(WalkSpec spec, const Tables& tables, const Expr& its_array, const Expr& place, kernel::Exprs row);

  void for_each(const Expr& enabled, const MakeVisitor& make_visitor) const override;
  /// Whether it is of full length and is walked in vectors.
  Expr is_whole() const;
  /// Asks for a whole tile's elements to be brought into the L2 cache, on devices that can.
  void prefetch() const;

 private:
  const Expr& address(int stream) const { return stream == grad ? row_.back() : row_[stream]; }
  void in_own_form(const std::function<void(const Form&)>& body) const;
  Stretch stretch(const Form& form, const Expr& length, bool strided) const;
  void walk_strided(const Form& form, const Expr& length, const Visitor& visit) const;

  WalkSpec spec_;
  kernel::Buffer table_;
  kernel::Exprs row_;
  Expr position_;
};

}  // namespace warploom::ops::optim
