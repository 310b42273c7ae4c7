#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "warploom/array.hpp"

// Ops by name. The Python module and the command line are both built from these definitions.
namespace warploom::registry {

/// An argument of an op called by name. `std::monostate` is None.
using Value = std::variant<std::monostate, Array, Scalar, std::string, std::vector<std::int64_t>, DType, Device,
                           std::vector<Array>>;

struct Parameter {
  enum class Kind : std::uint8_t {
    array,    ///< Array
    operand,  ///< Array or Scalar
    arrays,   ///< std::vector<Array>
    boolean,  ///< Scalar
    integer,  ///< Scalar
    real,     ///< Scalar
    number,   ///< Scalar of any kind
    ints,     ///< std::vector<std::int64_t>; a lone integer is a list of one, and nested lists are flattened
    string,   ///< std::string
    dtype,    ///< DType
    device,   ///< Device
  };
  std::string name;
  Kind kind = Kind::array;
  bool keyword_only = false;
  bool required = true;
  Value default_value;
};

class Op;
// These three are defined in specialize.hpp.
struct Problem;
struct Metadata;
class Specialization;

/// The arguments of one call, in the order of the op's parameters. Getters take a parameter's name.
class Call {
 public:
  /// Starts with every default in place.
  explicit Call(const Op& op);
  /// Throws InvalidArgument if the value is not of the parameter's kind.
  void set(int position, Value value);
  void set(std::string_view name, Value value);

  const Op& op() const { return *op_; }
  const Value& operator[](int position) const { return values_[position]; }
  const Value& value(std::string_view name) const;
  bool has(std::string_view name) const { return value(name).index() != 0; }
  /// Undefined for None.
  Array array(std::string_view name) const;
  const std::vector<Array>& arrays(std::string_view name) const;
  Scalar number(std::string_view name) const;
  bool boolean(std::string_view name) const { return number(name).nonzero(); }
  std::int64_t integer(std::string_view name) const { return number(name).integer(); }
  /// As `integer`, and refuses what an int cannot hold.
  int small_integer(std::string_view name) const;
  double real(std::string_view name) const { return number(name).real(); }
  const std::vector<std::int64_t>& ints(std::string_view name) const;
  Dims dims(std::string_view name) const { return Dims(ints(name)); }
  const std::string& string(std::string_view name) const;
  std::optional<DType> dtype(std::string_view name) const;
  OptionalDevice device(std::string_view name) const;

 private:
  const Op* op_;
  std::vector<Value> values_;
};

using Results = std::vector<Array>;

/// What limits an op's speed at ordinary sizes.
enum class Bound : std::uint8_t { memory, compute, balanced };

struct Definition {
  /// With its Python submodule, if any: "softmax", "fft.rfft".
  std::string name;
  /// As in Python, with the kinds array, operand, arrays, bool, int, float, number, ints, str, dtype and device:
  /// "x: array, axis: int = -1, *, out: array = None". Several results are named: "... -> values, indices".
  /// "... -> *parts" stands for any number of them, which Python gets as a plain tuple.
  std::string signature;
  std::string summary;
  std::function<Results(const Call&)> run;
  /// A typical call, for `warploom source` and its like: shapes for arrays, with a dtype where it is not the one asked
  /// for, and values for other required parameters. "logits=64x10 labels=64:int32", "x=1024 k=8".
  std::string example{};
  Bound bound = Bound::memory;
  /// The multiplications and additions that a call needs, for `warploom bench`; null where moving memory is the cost.
  double (*operations)(const Call& call, const Results& results) = nullptr;
  /// False for one that stands for the kernels of a class or a solver, and so gets no function of its own in Python.
  bool is_function = true;
};

class Op {
 public:
  explicit Op(Definition definition);

  const std::string& name() const { return definition_.name; }
  const Definition& definition() const { return definition_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// Empty for an op with one result.
  const std::vector<std::string>& result_names() const { return result_names_; }
  /// Throws InvalidArgument, listing the parameters, if there is none of that name.
  int position(std::string_view parameter) const;

  Results operator()(const Call& call) const;

  /// The op's kernels for one problem; what that leaves out comes from the example. Throws as a call would.
  Specialization specialize(const Problem& problem) const;
  bool can_specialize(const Problem& problem) const;
  /// As those of `specialize({})`.
  Metadata metadata() const;
  std::string source(std::string_view target) const;

 private:
  Definition definition_;
  std::vector<Parameter> parameters_;
  std::vector<std::string> result_names_;
};

/// Sorted.
std::vector<std::string> names();
/// The submodule may be left off. Throws KernelNotFound, suggesting the nearest name.
const Op& get(std::string_view name);
/// Null unless this is an op's full name.
const Op* find(std::string_view name);
const Op& add(Definition definition);

/// Another way to do an existing op. Calls that it accepts go to it, from C++, Python and the command line alike.
struct Variant {
  std::string op;
  /// The choice "OP.variant" is among these names and "builtin"; the latest added is preferred.
  std::string name;
  /// A call of the op from in here takes the built-in way. A result is copied to `out`, unless it is `out`.
  std::function<Results(const Call&)> run;
  /// Null accepts every call. It sees arguments that the op has not checked yet.
  std::function<bool(const Call&)> accepts{};
};
/// Replaces a variant of the same op and name.
void add_variant(Variant variant);
void remove_variant(std::string_view op, std::string_view name);

/// Reads a value as typed on a command line or in a signature: "None", "true", "-1", "1e-3", "1,1", "f16".
/// Arrays have no text form.
Value parse_value(const Parameter& parameter, std::string_view text);

}  // namespace warploom::registry
