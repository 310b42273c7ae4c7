// Between two barriers threads may run in any order, so straight code can take a few lanes through many steps at a
// time.
#include <algorithm>
#include <span>

#include "backends/cpu/access.hpp"
#include "backends/cpu/chain.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/steps.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

constexpr int strip_lanes = 256;
static_assert(strip_lanes % lane_block == 0);
/// Fewer steps and chains than this gain nothing from strips.
constexpr int shortest_stripped_run = 3;

/// Such a step mostly only sets a pointer.
bool is_borrowed(const Node& node) {
  return node.role == Role::load && itemsize(node.dtype) >= 4 &&
         node.step.run == load_function(node.dtype, borrowing(node.space));
}

/// Moves them up to the last store, so that they do not break a chain.
void hoist_borrowed_loads(std::span<Node> nodes) {
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto store = std::find_if(first, nodes.end(), [](const Node& node) { return node.role == Role::store; });
    std::stable_partition(first, store, is_borrowed);
    first = store == nodes.end() ? store : store + 1;
  }
}

class Grouping {
 public:
  Grouping(const std::vector<Node>& nodes, Listing& listing, int lanes)
      : listing_(listing), lanes_(lanes), uses_(listing.registers.size()) {
    for (const Node& node : nodes) {
      for (const Register operand : node.step.in) ++uses_[operand];
    }
  }

  std::vector<Node> run(std::vector<Node> nodes) && {
    const auto is_scalar_math = [&](const Node& node) {
      const RegisterInfo& result = listing_.registers[node.step.result];
      return node.role == Role::math && result.bytes == 0 && !result.variable;
    };
    const auto is_straight = [&](const Node& node) {
      return node.role == Role::store || is_scalar_math(node) ||
             (node.role <= Role::load && !listing_.is_scalar(node.step.result));
    };
    for (auto first = nodes.begin(); first != nodes.end();) {
      const auto last = std::find_if_not(first, nodes.end(), is_straight);
      const auto lane_steps = std::stable_partition(first, last, is_scalar_math);
      grouped_.insert(grouped_.end(), first, lane_steps);
      add_straight_code({lane_steps, last});
      if (last == nodes.end()) break;
      grouped_.push_back(*last);
      first = last + 1;
    }
    return std::move(grouped_);
  }

 private:
  /// The size of the elements on which a node works as a link; 0 if it cannot be one.
  int link_bytes(const Node& node) const {
    if (chain_function(4) == nullptr) return 0;
    if (node.role == Role::store) {
      const int bytes = itemsize(node.dtype);
      return bytes >= 4 && node.step.run == store_function(node.dtype, Pattern::linear) ? bytes : 0;
    }
    const bool links =
        node.role == Role::masked_assign || (node.role == Role::math && has_links(node.math, node.dtype));
    return links ? listing_.registers[node.step.result].bytes : 0;
  }

  void add_straight_code(std::span<Node> nodes) {
    hoist_borrowed_loads(nodes);
    const std::size_t start = grouped_.size();
    int passes = 0;
    for (auto first = nodes.begin(); first != nodes.end(); ++passes) {
      const int bytes = link_bytes(*first);
      if (bytes == 0) {
        if (is_borrowed(*first)) --passes;
        if (is_borrowed(*first) && first->space <= ir::Space::pointer) streams_.push_back(first->step.result);
        grouped_.push_back(*first++);
        continue;
      }
      const auto last = std::find_if(first, nodes.end(), [&](const Node& node) { return link_bytes(node) != bytes; });
      add_chain({first, last}, bytes);
      first = last;
    }
    streams_.clear();
    if (lanes_ <= strip_lanes || passes < shortest_stripped_run) return;
    const int end = listing_.new_label();
    grouped_.insert(grouped_.begin() + static_cast<std::ptrdiff_t>(start),
                    {Role::other, {.run = steps::in_strips, .jump = end, .detail = strip_lanes}});
    grouped_.insert(grouped_.end(), {{Role::other, {.run = steps::stop}}, {Role::label, {.jump = end}}});
  }

  void add_chain(std::span<const Node> nodes, int bytes) {
    const int end = listing_.new_label();
    grouped_.push_back({Role::other, {.run = chain_function(bytes), .jump = end}});
    add_prefetches(bytes);
    handed_ = zero;
    for (const Node& node : nodes) {
      node.role == Role::math ? add_math(node) : add_write(node, bytes);
    }
    grouped_.insert(grouped_.end(),
                    {{Role::other, {.run = link_function(Link::end, bytes)}}, {Role::label, {.jump = end}}});
  }

  /// Lets memory and arithmetic overlap, which the processor's own prefetching does only in part.
  void add_prefetches(int bytes) {
    std::erase_if(streams_, [&](Register id) { return listing_.registers[id].bytes != bytes; });
    // Unrolled loads read one stretch between them, and what comes next lies beyond it.
    const int distance =
        std::clamp(static_cast<int>(streams_.size()) * lanes_ * bytes, prefetch_distance, 8 * prefetch_distance);
    while (!streams_.empty()) {
      Step step{.run = link_function(Link::prefetch, bytes), .detail = distance};
      for (std::size_t k = 0; k < step.in.size() && !streams_.empty(); ++k) {
        step.in[k] = streams_.back();
        streams_.pop_back();
      }
      grouped_.push_back({Role::other, step});
    }
  }

  /// Takes the operand from the previous link rather than from its array, which may then need no writing.
  void take_handed(Register& operand) {
    operand = zero;
    if (maker_ != 0 && --uses_[handed_] == 0 && !listing_.registers[handed_].variable)
      grouped_[maker_].step.result = zero;
  }

  void add_write(Node node, int bytes) {
    const bool stores = node.role == Role::store;
    Register& value = node.step.in[stores ? 3 : 0];
    if (value != handed_) {
      const StepFunction fetch =
          link_function(Math::copy, bytes == 8 ? int64 : uint32, all_lanes(Math::copy), nothing_handed);
      grouped_.push_back({Role::math, {.run = fetch, .in = {value}}});
      handed_ = value;
      maker_ = 0;
    }
    take_handed(value);
    node.step.run = link_function(stores ? Link::store : Link::assign, bytes);
    grouped_.push_back(node);
  }

  void add_math(Node node) {
    Step& step = node.step;
    const auto is_handed = [&](Register operand) { return operand == handed_ && operand != zero; };
    if (commutes(node.math) && is_handed(step.in[1])) std::swap(step.in[0], step.in[1]);
    const auto handed =
        static_cast<int>(std::find_if(step.in.begin(), step.in.begin() + nothing_handed, is_handed) - step.in.begin());
    step.run = link_function(node.math, node.dtype, listing_.shape_of(step), handed);
    if (handed != nothing_handed) take_handed(step.in[handed]);
    handed_ = step.result;
    maker_ = grouped_.size();
    grouped_.push_back(node);
  }

  Listing& listing_;
  int lanes_;
  /// Those of each register that need it in its array.
  std::vector<int> uses_;
  std::vector<Node> grouped_;
  /// Borrowed from buffers since the last chain.
  std::vector<Register> streams_;
  /// What the last link hands on, and the position of the link that computed it, or 0 if it was fetched.
  Register handed_ = zero;
  std::size_t maker_ = 0;
};

}  // namespace

std::vector<Node> group(std::vector<Node> nodes, Listing& listing, int lanes) {
  Grouping grouping(nodes, listing, lanes);
  return std::move(grouping).run(std::move(nodes));
}

}  // namespace warploom::backends::cpu
