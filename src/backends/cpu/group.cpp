// Between two barriers threads may run in any order, so straight code can take a few lanes through many steps at a
// time.
#include <algorithm>
#include <span>

#include "backends/cpu/access.hpp"
#include "backends/cpu/chain.hpp"
#include "backends/cpu/fuse.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/steps.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

constexpr int strip_lanes = 256;
static_assert(strip_lanes % lane_block == 0);
/// Fewer steps and chains than this gain nothing from strips.
constexpr int shortest_stripped_run = 3;
/// Where a compiler makes no jump of a link's last call, each link takes room on the stack.
constexpr int longest_chain = 1024;

using Nodes = std::span<Node>;

/// The end of the first node, or if that is a guard, of all that it guards.
Nodes::iterator past_guarded(Nodes::iterator node) {
  for (int depth = node->guard_depth_change(); depth > 0;) depth += (++node)->guard_depth_change();
  return node + 1;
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
      return (node.role == Role::math || node.read_only) && result.bytes == 0 && !result.variable;
    };
    const auto is_straight = [&](const Node& node) {
      return node.role == Role::store || node.guard_depth_change() != 0 || is_scalar_math(node) ||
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
    if (chain_function(4) == nullptr || node.neighbours != 0 || node.is_borrowed()) return 0;
    if (node.role == Role::store) return std::max(itemsize(node.dtype), 4);
    if (node.guard_depth_change() != 0) return 4;
    const bool links = node.role != Role::math || has_links(node.math, node.dtype);
    return links ? listing_.registers[node.step.result].bytes : 0;
  }

  /// A guard is a link only if all that it guards are.
  int link_bytes(Nodes::iterator first) const {
    const int bytes = link_bytes(*first);
    const auto is_alike = [&](const Node& node) { return link_bytes(node) == bytes; };
    return std::all_of(first, past_guarded(first), is_alike) ? bytes : 0;
  }

  /// Returns how many passes over the lanes they take.
  int add_steps(Nodes nodes) {
    int passes = 0;
    for (auto first = nodes.begin(); first != nodes.end(); ++passes) {
      auto last = past_guarded(first);
      if (const int bytes = link_bytes(first); bytes != 0) {
        while (last != nodes.end() && last - first < longest_chain && link_bytes(last) == bytes) {
          last = past_guarded(last);
        }
        add_chain({first, last}, bytes);
      } else if (first->role == Role::guard) {
        grouped_.push_back(*first);
        add_steps({first + 1, last - 1});
        grouped_.push_back(last[-1]);
      } else if (first->neighbours != 0) {
        last = first + first->neighbours;
        const StepFunction move =
            neighbours_function(first->dtype, first->role == Role::store, first->pattern, first->vector);
        grouped_.push_back({Role::other, {.run = move, .detail = first->neighbours}});
        grouped_.insert(grouped_.end(), first, last);
      } else {
        if (first->is_borrowed()) --passes;
        if (first->pattern == Pattern::borrowed) borrowed_.push_back(first->step);
        grouped_.push_back(*first);
      }
      first = last;
    }
    return passes;
  }

  void add_straight_code(Nodes nodes) {
    schedule(nodes, listing_);
    const std::size_t start = grouped_.size();
    const int passes = add_steps(nodes);
    borrowed_.clear();
    if (lanes_ <= strip_lanes || passes < shortest_stripped_run) return;
    const int end = listing_.new_label();
    grouped_.insert(grouped_.begin() + static_cast<std::ptrdiff_t>(start),
                    {Role::other, {.run = steps::in_strips, .jump = end, .detail = strip_lanes}});
    grouped_.insert(grouped_.end(), {{Role::other, {.run = steps::stop}}, {Role::label, {.jump = end}}});
  }

  void add_chain(std::span<const Node> nodes, int bytes) {
    const int end = listing_.new_label();
    const std::size_t start = grouped_.size();
    grouped_.push_back({Role::chain, {.run = chain_function(bytes), .jump = end}});
    handed_ = zero;
    int guards = 0;
    const std::vector<Step> all_borrowed = borrowed_;
    int siblings = 0;
    for (const Node& node : fuse(nodes, listing_, uses_)) {
      if (guards == 0) add_prefetches(node, all_borrowed, bytes);
      guards += node.guard_depth_change();
      if (node.role == Role::math) {
        add_math(node);
      } else if (node.role == Role::load && node.neighbours != 0) {
        const Step link{.run = siblings_link(node.dtype, node.pattern), .detail = distance_ahead(node, nodes)};
        if (siblings++ % sibling_count == 0) grouped_.push_back({Role::other, link});
        grouped_.push_back(node);
      } else if (node.role == Role::load) {
        add_load(node, nodes);
      } else if (node.role == Role::guard_end) {
        grouped_.push_back(node);
        handed_ = zero;
      } else {
        add_consumer(node, bytes);
      }
    }
    fuse_links(grouped_, start);
    grouped_.insert(grouped_.end(),
                    {{Role::other, {.run = link_function(Link::end, bytes)}}, {Role::label, {.jump = end}}});
  }

  /// Unrolled loads read one stretch between them, and what comes next lies beyond it.
  int distance_ahead(std::ptrdiff_t loads, int element_bytes) const {
    return std::clamp(static_cast<int>(loads) * lanes_ * element_bytes, prefetch_distance, 8 * prefetch_distance);
  }

  int distance_ahead(const Node& load, std::span<const Node> chain) const {
    const auto is_alike = [&](const Node& node) {
      return node.role == Role::load && node.step.in[0] == load.step.in[0];
    };
    if (load.space > ir::Space::pointer) return 0;
    return distance_ahead(std::count_if(chain.begin(), chain.end(), is_alike), itemsize(load.dtype));
  }

  /// Lets memory and arithmetic overlap, which the processor's own prefetching does only in part.
  void add_prefetches(const Node& user, std::span<const Step> all_borrowed, int bytes) {
    const std::size_t start = grouped_.size();
    for (const Register operand : user.step.in) {
      const auto load =
          std::find_if(borrowed_.begin(), borrowed_.end(), [&](auto& step) { return step.result == operand; });
      if (load == borrowed_.end() || listing_.registers[operand].bytes != bytes) continue;
      if (grouped_.size() == start || grouped_.back().step.memory != load->memory) {
        const auto siblings = std::count_if(all_borrowed.begin(), all_borrowed.end(),
                                            [&](auto& step) { return step.memory == load->memory; });
        grouped_.push_back({Role::other,
                            {.run = link_function(Link::prefetch, bytes),
                             .detail = distance_ahead(siblings, bytes),
                             .memory = load->memory}});
      }
      auto& in = grouped_.back().step.in;
      *std::find(in.begin(), in.end(), zero) = operand;
      borrowed_.erase(load);
    }
  }

  /// Takes the operand from the previous link rather than from its array, which may then need no writing.
  void take_handed(Register& operand) {
    operand = zero;
    if (maker_ != 0 && --uses_[handed_] == 0 && !listing_.registers[handed_].variable)
      grouped_[maker_].step.result = zero;
  }

  void add_maker(const Node& node) {
    handed_ = node.step.result;
    maker_ = grouped_.size();
    grouped_.push_back(node);
  }

  void add_load(const Node& node, std::span<const Node> chain) {
    Step step = node.step;
    step.run = load_link(node.dtype, node.pattern);
    step.detail = distance_ahead(node, chain);
    add_maker({Role::math, step});
  }

  /// A store, an assignment or a guard.
  void add_consumer(Node node, int bytes) {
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
    node.step.run = stores ? store_link(node.dtype, node.pattern)
                           : link_function(node.role == Role::guard ? Link::guard : Link::assign, bytes);
    grouped_.push_back(node);
  }

  void add_math(Node node) {
    Step& step = node.step;
    if (step.in[3] != zero) {
      step.run = tree_link(node.math, node.dtype);
      return add_maker(node);
    }
    const auto is_handed = [&](Register operand) { return operand == handed_ && operand != zero; };
    if (commutes(node.math) && is_handed(step.in[1])) std::swap(step.in[0], step.in[1]);
    const auto handed =
        static_cast<int>(std::find_if(step.in.begin(), step.in.begin() + nothing_handed, is_handed) - step.in.begin());
    step.run = node.squares_difference ? squared_difference_link(node.dtype, listing_.shape_of(step), handed)
                                       : link_function(node.math, node.dtype, listing_.shape_of(step), handed);
    if (handed != nothing_handed) take_handed(step.in[handed]);
    add_maker(node);
  }

  Listing& listing_;
  int lanes_;
  /// Those of each register that need it in its array.
  std::vector<int> uses_;
  std::vector<Node> grouped_;
  /// Loads that have borrowed from buffers, and for which nothing has prefetched yet.
  std::vector<Step> borrowed_;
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
