#include "backends/cpu/fuse.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/chain.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

/// The nodes have no store among them.
void join_siblings(std::span<Node> nodes, const Listing& listing, const std::vector<int>& uses) {
  // The bits of a half have one use, which decodes them.
  const auto maker = [&](const Node& load) {
    const auto decodes = [&](const Node& node) { return node.step.in[0] == load.step.result; };
    return std::find_if(nodes.begin(), nodes.end(),
                        [&](const Node& node) { return is_half(load.dtype) ? decodes(node) : &node == &load; });
  };
  const auto may_point = [&](const Node& load) {
    if (load.role != Role::load || load.neighbours != 0) return false;
    if ((load.pattern != Pattern::linear && load.pattern != Pattern::surveyed) || maker(load) == nodes.end())
      return false;
    const Register value = maker(load)->step.result;
    std::ptrdiff_t seen = 0;
    for (const Node& node : nodes) seen += std::count(node.step.in.begin(), node.step.in.end(), value);
    return seen == uses[value] && !listing.registers[value].variable;
  };
  for (auto first = nodes.begin(); first != nodes.end(); ++first) {
    if (!may_point(*first)) continue;
    const auto is_sibling = [&](const Node& node) {
      const auto &in = node.step.in, &own = first->step.in;
      return node.dtype == first->dtype && node.pattern == first->pattern && node.step.wide == first->step.wide &&
             in[0] == own[0] && in[2] == own[2] && in[3] == own[3] && may_point(node);
    };
    std::vector siblings{first};
    for (auto node = first + 1; node != nodes.end() && std::ssize(siblings) < sibling_count; ++node) {
      if (is_sibling(*node)) siblings.push_back(node);
    }
    if (std::ssize(siblings) < sibling_count) continue;
    for (int k = 1; k < sibling_count; ++k) std::rotate(first + k, siblings[k], siblings[k] + 1);
    for (Node& load : std::span(first, sibling_count)) {
      load.neighbours = sibling_count;
      if (is_half(load.dtype)) load.step.result = std::exchange(maker(load)->step, {}).result;
    }
  }
}

/// Distances and variances are sums of such squares. A subtraction that has been taken in is left with no step.
void join_squared_differences(std::span<Node> nodes, const Listing& listing, const std::vector<int>& uses) {
  for (auto square = nodes.begin(); square != nodes.end(); ++square) {
    const Register value = square->step.in[0];
    if (square->role != Role::math || square->math != Math::fma || square->step.in[1] != value || uses[value] != 2 ||
        listing.registers[value].variable) {
      continue;
    }
    const auto latest = std::make_reverse_iterator(square);
    const auto maker = std::find_if(latest, nodes.rend(), [&](const Node& node) { return node.step.result == value; });
    if (maker == nodes.rend() || maker->role != Role::math || maker->math != Math::subtract) continue;
    Register a = maker->step.in[0], b = maker->step.in[1];
    const auto keeps_operands = [&](const Node& node) {
      return node.role <= Role::load && node.step.result != a && node.step.result != b;
    };
    if (maker->dtype != square->dtype || !std::all_of(latest, maker, keeps_operands)) continue;
    if (listing.is_scalar(a)) std::swap(a, b);
    square->step.in[0] = a;
    square->step.in[1] = b;
    square->squares_difference = true;
    maker->step = {};
  }
}

bool is_tree(std::span<const Node, 3> nodes, const Listing& listing, const std::vector<int>& uses) {
  const Node& root = nodes[2];
  const auto is_alike = [&](const Node& node) {
    return node.role == Role::math && node.math == root.math && node.dtype == root.dtype && node.step.in[3] == zero &&
           listing.shape_of(node.step) == all_lanes(Math::add);
  };
  const auto feeds_root = [&](int k) {
    const Register value = nodes[k].step.result;
    return root.step.in[k] == value && uses[value] == 1 && !listing.registers[value].variable;
  };
  return std::all_of(nodes.begin(), nodes.end(), is_alike) && feeds_root(0) && feeds_root(1) &&
         tree_link(root.math, root.dtype) != nullptr;
}

// Shapes of links.
constexpr Shape only_first_scalar = 1 | 4;
constexpr Shape only_first_lanes = all_lanes(Math::copy);
constexpr Shape last_scalar = 4;

/// How many links from the first on are steps of Horner's rule.
int polynomial_length(std::span<const Node> links) {
  const Node& first = links[0];
  if (first.role != Role::math || first.math != Math::fma) return 0;
  const StepFunction term = link_function(Math::fma, first.dtype, last_scalar, 0);
  int count = 0;
  while (count < std::ssize(links) && links[count].step.run == term && links[count].step.in[1] == first.step.in[1]) {
    if (links[count++].step.result != zero) break;
  }
  return count;
}

/// Whether they guard for limit <= (x & mask), as a test for a float's size does, and keep nothing else.
bool guards_range(std::span<const Node> links) {
  return links.size() >= 3 && links[2].role == Role::guard && links[0].step.result == zero &&
         links[1].step.result == zero &&
         links[0].step.run == link_function(Math::bit_and, uint32, only_first_lanes, nothing_handed) &&
         links[1].step.run == link_function(Math::less_equal, int32, only_first_scalar, 1);
}

bool loads_float16(std::span<const Node> links) {
  return links.size() >= 2 && links[0].step.run == load_link(float16, Pattern::linear) &&
         links[0].step.result == zero &&
         links[1].step.run == link_function(Math::from_float16, uint32, only_first_lanes, 0);
}

/// Only at the end of the chain, where no link expects to be handed the bits.
bool stores_float16(std::span<const Node> links) {
  return links.size() == 2 && links[0].step.result == zero &&
         links[1].step.run == store_link(float16, Pattern::linear) &&
         links[0].step.run == link_function(Math::to_float16, float32, only_first_lanes, 0);
}

}  // namespace

void fuse_links(std::vector<Node>& links, std::size_t first) {
  for (std::size_t at = first; at < links.size(); ++at) {
    const std::span<Node> rest = std::span(links).subspan(at);
    if (const int terms = polynomial_length(rest); terms > 2) {
      rest[0].step.run = polynomial_link(rest[0].dtype);
      rest[0].step.detail = terms;
      at += terms - 1;
    } else if (loads_float16(rest) || stores_float16(rest)) {
      const Step both{.run = float16_link(stores_float16(rest))};
      links.insert(links.begin() + static_cast<std::ptrdiff_t>(at++), {Role::other, both});
    } else if (guards_range(rest)) {
      const Step guard{.run = range_guard_link(),
                       .in = {rest[0].step.in[0], rest[0].step.in[1], rest[1].step.in[0]},
                       .jump = rest[2].step.jump};
      links.insert(links.begin() + static_cast<std::ptrdiff_t>(at++), {Role::other, guard});
    }
  }
}

std::vector<Node> fuse(std::span<const Node> chain, const Listing& listing, const std::vector<int>& uses) {
  std::vector<Node> nodes(chain.begin(), chain.end());
  join_squared_differences(nodes, listing, uses);
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto store = std::find_if(first, nodes.end(), [](const Node& node) { return node.role == Role::store; });
    join_siblings({first, store}, listing, uses);
    first = store == nodes.end() ? store : store + 1;
  }
  std::vector<Node> fused;
  for (const Node& node : nodes) {
    if (node.role == Role::math && node.step.run == nullptr) continue;
    fused.push_back(node);
    if (fused.size() < 3 || !is_tree(std::span(fused).last<3>(), listing, uses)) continue;
    const auto left = fused.end()[-3].step.in, right = fused.end()[-2].step.in;
    fused.erase(fused.end() - 3, fused.end() - 1);
    fused.back().step.in = {left[0], left[1], right[0], right[1]};
  }
  return fused;
}

}  // namespace warploom::backends::cpu
