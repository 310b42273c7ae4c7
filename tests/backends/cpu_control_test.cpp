// Random kernels of nested branches, loops and breaks, against running each thread on its own.
#include <gtest/gtest.h>

#include <random>

#include "backends/cpu/cpu.hpp"

namespace warploom {
namespace {

using ir::Id;
using ir::Op;

constexpr int input_length = 4096;
constexpr int outputs_per_thread = 4;
constexpr int workgroups = 2;

class RandomKernel {
 public:
  ir::Kernel kernel;

  RandomKernel(int seed, DType dtype) : random_(seed), dtype_(dtype) {
    constexpr int sizes[] = {1, 37, 64, 256, 700, 1024};
    kernel.workgroup_size = sizes[below(6)];
    kernel.memories = {{.dtype = dtype, .writable = false}, {.dtype = dtype}};
    kernel.parameters = {{.kind = ir::Parameter::Kind::buffer, .memory = 0},
                         {.kind = ir::Parameter::Kind::buffer, .memory = 1}};
    Id group = value(Op::group_id, {}, int32);
    lane_ = value(Op::local_id, {}, int32);
    if (dtype != int32) {
      group = value(Op::convert, {group}, dtype);
      lane_ = value(Op::convert, {lane_}, dtype);
    }
    thread_ = value(Op::add, {value(Op::multiply, {group, constant(kernel.workgroup_size)}, dtype), lane_}, dtype);
    scope_.values = {group, constant(3), lane_, thread_};
    for (int k = 0; k < outputs_per_thread - 1; ++k) declare();
    for (int k = 0; k < 12; ++k) statement(0);
    for (int k = 0; k < outputs_per_thread - 1; ++k) store(k + 1, value(Op::read, {}, dtype, k));
  }

 private:
  struct Scope {
    Id block = 0;
    bool in_loop = false;
    std::vector<Id> values, variables;
  };

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  Id any(const std::vector<Id>& ids) { return ids[below(ids.size())]; }
  void emit(ir::Instruction instruction) { kernel.blocks[scope_.block].push_back(std::move(instruction)); }
  Id value(Op op, std::vector<Id> operands, DType dtype, Id target = ir::none, std::uint64_t bits = 0) {
    const Id result = kernel.add_value(dtype);
    emit({op, {result}, std::move(operands), target, bits});
    return result;
  }
  Id constant(int number) { return value(Op::constant, {}, dtype_, ir::none, number); }
  Id low_bits(Id x, int mask) { return value(Op::bit_and, {x, constant(mask)}, dtype_); }
  Id slot(int k) { return value(Op::add, {thread_, constant(k * workgroups * kernel.workgroup_size)}, dtype_); }
  void store(int k, Id x) { emit({Op::store, {}, {slot(k), x}, 1}); }
  void declare() {
    scope_.variables.push_back(static_cast<Id>(kernel.variables.size()));
    kernel.variables.push_back({dtype_});
    emit({Op::declare, {}, {any(scope_.values)}, scope_.variables.back()});
  }

  Id condition() {
    constexpr Op comparisons[] = {Op::less, Op::less, Op::less_equal, Op::equal, Op::not_equal};
    if (below(3) == 0) return value(Op::less, {any(scope_.values), constant(below(1100))}, bool_);
    const Id a = any(scope_.values), b = any(scope_.values);
    return value(comparisons[below(5)], {below(2) == 0 ? a : low_bits(a, 3), b}, bool_);
  }

  Id expression() {
    constexpr Op operations[] = {Op::add, Op::add, Op::subtract, Op::multiply, Op::min, Op::max, Op::bit_xor};
    const Id a = any(scope_.values), b = any(scope_.values);
    switch (below(11)) {
      case 10: {
        const Id clamped =
            value(Op::min, {value(Op::add, {lane_, low_bits(a, 63)}, dtype_), constant(below(1100))}, dtype_);
        const Id scaled = value(Op::multiply, {clamped, constant(below(3))}, dtype_);
        return value(Op::load, {value(Op::add, {constant(5), scaled}, dtype_)}, dtype_, 0);
      }
      case 0:
        return value(Op::load, {low_bits(a, input_length - 1)}, dtype_, 0);
      case 1:
        return value(Op::load, {value(Op::add, {lane_, low_bits(a, 63)}, dtype_)}, dtype_, 0);
      case 2:
        return value(Op::load, {slot(0)}, dtype_, 1);
      case 3:
        return value(Op::select, {condition(), a, b}, dtype_);
      case 4:
        return value(below(2) == 0 ? Op::divide : Op::modulo, {a, value(Op::max, {b, constant(2)}, dtype_)}, dtype_);
      case 5:
      case 6:
        return value(Op::read, {}, dtype_, any(scope_.variables));
      default:
        return value(operations[below(7)], {a, b}, dtype_);
    }
  }

  Id block(int depth, Id counter = ir::none) {
    const Scope outer = scope_;
    const Id id = scope_.block = static_cast<Id>(kernel.blocks.size());
    kernel.blocks.emplace_back();
    if (counter != ir::none) {
      scope_.values.push_back(counter);
      scope_.in_loop = true;
    }
    for (int count = 1 + below(6); count > 0; --count) statement(depth + 1);
    scope_ = outer;
    return id;
  }

  void statement(int depth) {
    scope_.values.push_back(expression());
    const int kind = below(depth < 3 ? 9 : 6);
    if (kind == 0) declare();
    if (kind == 1) store(0, any(scope_.values));
    if (kind == 2 && scope_.in_loop) emit({Op::break_if, {}, {condition()}});
    if (kind == 3 || kind == 4) emit({Op::assign, {}, {scope_.values.back()}, any(scope_.variables)});
    if (kind == 6 || kind == 7) {
      emit({.op = Op::branch,
            .operands = {condition()},
            .body = block(depth),
            .otherwise = kind == 6 ? block(depth) : ir::none});
    }
    if (kind == 8) {
      const Id counter = kernel.add_value(dtype_);
      const auto small = [&] { return low_bits(any(scope_.values), 3); };
      std::vector<Id> range = {small(), small(), value(Op::add, {low_bits(small(), 1), constant(1)}, dtype_)};
      if (below(2) == 0) range = {lane_, constant(below(3 * kernel.workgroup_size)), constant(kernel.workgroup_size)};
      emit({.op = Op::for_range, .results = {counter}, .operands = range, .body = block(depth, counter)});
    }
  }

  std::mt19937 random_;
  DType dtype_;
  Scope scope_;
  Id lane_ = ir::none, thread_ = ir::none;
};

template <class T>
struct OneThread {
  using Wrapping = std::make_unsigned_t<T>;
  const ir::Kernel& kernel;
  std::vector<T>* memories;
  int group, lane;
  std::vector<T> values = std::vector<T>(kernel.values.size());
  std::vector<T> variables = std::vector<T>(kernel.variables.size());

  T evaluate(const ir::Instruction& step, T a, T b, T c) const {
    // clang-format off
    switch (step.op) {
      case Op::constant: return static_cast<T>(step.bits);
      case Op::local_id: return lane;
      case Op::group_id: return group;
      case Op::add: return Wrapping(a) + Wrapping(b);
      case Op::subtract: return Wrapping(a) - Wrapping(b);
      case Op::multiply: return Wrapping(a) * Wrapping(b);
      case Op::divide: return a / b;
      case Op::modulo: return a % b;
      case Op::min: return std::min(a, b);
      case Op::max: return std::max(a, b);
      case Op::bit_and: return a & b;
      case Op::bit_xor: return a ^ b;
      case Op::equal: return a == b;
      case Op::not_equal: return a != b;
      case Op::less: return a < b;
      case Op::less_equal: return a <= b;
      case Op::select: return a ? b : c;
      case Op::read: return variables[step.target];
      case Op::load: return memories[step.target].at(a);
      default: return a;
    }
    // clang-format on
  }

  /// False after a break.
  bool run(Id block) {
    if (block == ir::none) return true;
    for (const ir::Instruction& step : kernel.blocks[block]) {
      const auto operand = [&](std::size_t k) { return k < step.operands.size() ? values[step.operands[k]] : 0; };
      const T a = operand(0), b = operand(1), c = operand(2);
      if (!ir::is_statement(step.op)) values[step.results[0]] = evaluate(step, a, b, c);
      if (step.op == Op::declare || step.op == Op::assign) variables[step.target] = a;
      if (step.op == Op::store) memories[step.target].at(a) = b;
      if (step.op == Op::break_if && a) return false;
      if (step.op == Op::branch && !run(a ? step.body : step.otherwise)) return false;
      if (step.op != Op::for_range) continue;
      T& counter = values[step.results[0]];
      for (counter = a; counter < b && run(step.body);) counter += c;
    }
    return true;
  }
};

template <class T>
void compare_with_single_threads(runtime::Driver& driver, int seed) {
  const ir::Kernel kernel = RandomKernel(seed, dtype_of<T>).kernel;
  std::vector<T> expected[] = {std::vector<T>(input_length),
                               std::vector<T>(outputs_per_thread * workgroups * kernel.workgroup_size)};
  for (int k = 0; k < input_length; ++k) expected[0][k] = k * 7919 % 101 - 20;
  std::vector<T> actual[] = {expected[0], expected[1]};
  for (int group = 0; group < workgroups; ++group) {
    for (int lane = 0; lane < kernel.workgroup_size; ++lane) OneThread<T>{kernel, expected, group, lane}.run(0);
  }

  runtime::Allocation allocations[2];
  runtime::BoundArgument arguments[2];
  for (int k = 0; k < 2; ++k) {
    allocations[k] = {actual[k].data(), static_cast<std::int64_t>(actual[k].size() * sizeof(T))};
    arguments[k] = {.allocation = &allocations[k], .end = allocations[k].bytes};
  }
  driver.launch(*driver.compile(kernel), workgroups, arguments);
  ASSERT_TRUE(actual[1] == expected[1]) << "seed " << seed << "\n" << ir::to_string(kernel);
}

TEST(CpuControlFlow, LanesInLockstepAgreeWithSingleThreads) {
  const auto cpu = std::move(backends::cpu::discover().front());
  const auto checking = backends::cpu::make_simulator("wide32");
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    runtime::Driver& driver = seed % 5 == 0 ? *checking : *cpu;
    (seed % 2 == 0 ? compare_with_single_threads<std::int32_t> : compare_with_single_threads<std::int64_t>)(driver,
                                                                                                            seed);
  }
}

}  // namespace
}  // namespace warploom
