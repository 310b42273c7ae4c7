// Thread t of the smaller workgroup plays the threads t, t + size, t + 2 size, ... Each of those roles has its own
// values, variables and local memory. The code between two barriers is copied for one role after the other. A barrier,
// and the branches and loops around it, are uniform, so they appear once, with the first role's conditions.
#include "ir/coarsen.hpp"

#include <algorithm>
#include <numeric>

#include "ir/passes.hpp"

namespace warploom::ir {
namespace {

/// The code grows by the factor.
constexpr int largest_factor = 16;

/// What each of the original's values, variables and memories is in one role.
struct Role {
  int first_thread = 0;
  std::vector<Id> values, variables, memories;
};

class Coarsener {
 public:
  Coarsener(const Kernel& original, int factor) : original_(original), kernel_(original) {
    kernel_.workgroup_size /= factor;
    kernel_.blocks.clear();
    for (int i = 0; i < factor; ++i) {
      Role& role = roles_.emplace_back(Role{.first_thread = i * kernel_.workgroup_size});
      role.values = numbers(kernel_.values, original.values, i, [](DType) { return true; });
      role.variables = numbers(kernel_.variables, original.variables, i, [](const Variable&) { return true; });
      role.memories = numbers(kernel_.memories, original.memories, i, [](const Memory& memory) {
        return memory.space == Space::local || memory.space == Space::pointer;
      });
    }
  }

  Kernel run() {
    for_all_roles(0);
    canonicalize(kernel_);
    return std::move(kernel_);
  }

 private:
  /// The first role keeps the original's entries. The others add their own of those that are private.
  template <class Entry, class IsPrivate>
  static std::vector<Id> numbers(std::vector<Entry>& table, const std::vector<Entry>& entries, int role,
                                 IsPrivate is_private) {
    std::vector<Id> ids(entries.size());
    std::iota(ids.begin(), ids.end(), 0);
    for (Id& id : ids) {
      if (role == 0 || !is_private(entries[id])) continue;
      table.push_back(entries[id]);
      id = static_cast<Id>(table.size()) - 1;
    }
    return ids;
  }

  /// Whether the roles must get here together: it holds a barrier, or leaves a loop that they go round together.
  bool is_joint(const Instruction& instruction, bool in_joint_loop = true) const {
    if (instruction.op == Op::barrier) return true;
    if (instruction.op == Op::break_if) return in_joint_loop;
    const auto is_joint_inside = [&](const Instruction& inner) {
      return is_joint(inner, in_joint_loop && instruction.op == Op::branch);
    };
    const auto holds_joint = [&](Id block) {
      return block != none && std::ranges::any_of(original_.blocks[block], is_joint_inside);
    };
    return holds_joint(instruction.body) || holds_joint(instruction.otherwise);
  }

  Id add_block() {
    kernel_.blocks.emplace_back();
    return static_cast<Id>(kernel_.blocks.size()) - 1;
  }

  Id for_all_roles(Id block) {
    if (block == none) return none;
    const Id made = add_block();
    const Block& code = original_.blocks[block];
    for (auto first = code.begin(); first != code.end();) {
      const auto joint = std::find_if(first, code.end(), [&](const Instruction& next) { return is_joint(next); });
      for (const Role& role : roles_) std::for_each(first, joint, [&](const Instruction& x) { copy(x, role, made); });
      if (joint == code.end()) break;
      Instruction once = *joint;
      for (Role& role : roles_) {
        for (const Id counter : once.results) role.values[counter] = counter;
      }
      once.body = for_all_roles(once.body);
      once.otherwise = for_all_roles(once.otherwise);
      kernel_.blocks[made].push_back(std::move(once));
      first = joint + 1;
    }
    return made;
  }

  Id for_one_role(Id block, const Role& role) {
    if (block == none) return none;
    const Id made = add_block();
    for (const Instruction& instruction : original_.blocks[block]) copy(instruction, role, made);
    return made;
  }

  void copy(Instruction instruction, const Role& role, Id block) {
    for (Id& value : instruction.operands) value = role.values[value];
    for (Id& value : instruction.results) value = role.values[value];
    const Op op = instruction.op;
    if (op == Op::read || op == Op::declare || op == Op::assign)
      instruction.target = role.variables[instruction.target];
    if (op == Op::load || op == Op::store || op == Op::atomic || op == Op::address || op == Op::bind_address)
      instruction.target = role.memories[instruction.target];
    instruction.body = for_one_role(instruction.body, role);
    instruction.otherwise = for_one_role(instruction.otherwise, role);

    Block& code = kernel_.blocks[block];
    if (op == Op::local_id && role.first_thread > 0) {
      const Id own = kernel_.add_value(int32);
      const Id offset = kernel_.add_value(int32);
      code.push_back({.op = Op::local_id, .results = {own}});
      code.push_back({.op = Op::constant, .results = {offset}, .bits = static_cast<std::uint64_t>(role.first_thread)});
      instruction = {.op = Op::add, .results = instruction.results, .operands = {own, offset}};
    }
    code.push_back(std::move(instruction));
  }

  const Kernel& original_;
  Kernel kernel_;
  std::vector<Role> roles_;
};

}  // namespace

bool coarsen(Kernel& kernel, int threads, int subgroup_width) {
  if (kernel.hand_written || !kernel.snippets.empty() || !kernel.products.empty()) return false;
  for (int factor = 2; factor <= largest_factor; ++factor) {
    const int size = kernel.workgroup_size / factor;
    if (size > threads || size * factor != kernel.workgroup_size || size % std::max(subgroup_width, 1) != 0) continue;
    kernel = Coarsener(kernel, factor).run();
    return true;
  }
  return false;
}

}  // namespace warploom::ir
