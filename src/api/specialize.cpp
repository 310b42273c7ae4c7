#include "warploom/specialize.hpp"

#include <algorithm>
#include <map>

#include "api/backends.hpp"
#include "api/problems.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "print/comment.hpp"
#include "runtime/planned_launch.hpp"
#include "runtime/view.hpp"
#include "warploom/capture.hpp"

namespace warploom {
namespace {

using registry::Call;
using registry::Results;
using registry::TargetMetadata;
using Kind = PlannedArgument::Kind;

/// The buffers that a call's launches use, named for a reader who has to make them.
class Buffers {
 public:
  Buffers(const Call& call, const Results& results, const Plan& plan) {
    for (const auto& [name, array] : api::arrays_of(call)) add(name, "holds the argument", array);
    const std::vector<std::string>& names = call.op().result_names();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) add(i < names.size() ? names[i] : "result", "receives the result", results[i]);
    }
    for (const PlannedLaunch& launch : plan.launches) {
      for (const PlannedArgument& argument : launch.arguments) use(argument);
    }
  }

  std::string place(const PlannedArgument& argument) const {
    const std::string& name = buffers_.at(argument.buffer).name;
    return argument.offset == 0 ? name : fmt::format("{} + {} bytes", name, argument.offset);
  }

  std::string listing() const {
    std::string text = "// Buffers, aligned to 256 bytes:\n";
    for (const std::uintptr_t id : order_) {
      const Buffer& buffer = buffers_.at(id);
      text += print::comment(fmt::format("  {}: {} bytes; {}", buffer.name, round_up(buffer.bytes, 256), buffer.role)) +
              "\n";
    }
    return text;
  }

 private:
  struct Buffer {
    std::string name;
    std::string role;
    std::int64_t bytes = 0;
  };

  Buffer& find_or_add(std::uintptr_t id, const std::string& name) {
    const auto [entry, is_new] = buffers_.try_emplace(id, Buffer{name, ""});
    if (is_new) order_.push_back(id);
    return entry->second;
  }

  void add(const std::string& name, std::string_view role, const Array& x) {
    Buffer& buffer = find_or_add(runtime::buffer_id(x), name);
    buffer.role += fmt::format("{}{}, {} {}{}", buffer.role.empty() ? "" : "; ", role, x.dtype(), x.shape(),
                               x.is_contiguous() ? "" : fmt::format(" with strides {}", x.strides()));
    buffer.bytes = std::max(buffer.bytes, x.view().end);
  }

  void use(const PlannedArgument& argument) {
    if (argument.kind == Kind::number) return;
    const bool is_written = argument.kind == Kind::output;
    Buffer& buffer = find_or_add(argument.buffer, fmt::format("{}{}", is_written ? "scratch" : "table", order_.size()));
    if (buffer.role.empty()) buffer.role = is_written ? "starts as zeros" : "holds values that the library works out";
    std::int64_t elements = 1;
    for (int axis = 0; axis < argument.shape.size(); ++axis)
      elements += std::max<std::int64_t>((argument.shape[axis] - 1) * argument.strides[axis], 0);
    buffer.bytes = std::max(buffer.bytes, argument.offset + elements * itemsize(argument.dtype));
  }

  std::map<std::uintptr_t, Buffer> buffers_;
  std::vector<std::uintptr_t> order_;
};

/// Changes how the comments that fill whole lines begin.
std::string with_comment_marks(const std::string& source, std::string_view from, std::string_view to) {
  std::string text;
  for (std::size_t start = 0, end = 0; start < source.size(); start = end) {
    end = std::min(source.find('\n', start), source.size() - 1) + 1;
    const std::string_view line = std::string_view(source).substr(start, end - start);
    line.starts_with(from) ? text.append(to).append(line.substr(from.size())) : text.append(line);
  }
  return text;
}

/// A printed kernel lists its parameters, a line each; this puts the values after them.
std::string with_values(const PlannedLaunch& launch, const Buffers& buffers) {
  constexpr std::string_view heading = "// Arguments:\n";
  std::string source = launch.source;
  std::size_t at = source.find(heading);
  if (at == std::string::npos) return source;
  at += heading.size();
  for (const PlannedArgument& argument : launch.arguments) {
    const std::string value = argument.kind == Kind::number ? api::describe(argument.value) : buffers.place(argument);
    const std::size_t end = source.find('\n', at);
    // Hand-written source may have the heading without the list.
    if (end == std::string::npos || source.compare(at, 3, "// ") != 0) break;
    const std::string line = print::comment(fmt::format("{} = {}", source.substr(at + 3, end - at - 3), value));
    source.replace(at, end - at, line);
    at += line.size() + 1;
  }
  return source;
}

Device device_for(const registry::Problem& problem, std::string_view target) {
  return target.empty() && problem.device ? *problem.device : offline_device(target.empty() ? "cuda" : target);
}

TargetMetadata summarize(const registry::Specialization& kernels, std::string_view target) {
  TargetMetadata summary{target.empty() ? device_for(kernels.problem(), target).str() : std::string(target)};
  try {
    Plan plan = kernels.plan(target);
    summary.choices = std::move(plan.choices);
    for (const PlannedLaunch& launch : plan.launches) {
      summary.kernels.push_back(launch.kernel);
      summary.workgroup_size = std::max(summary.workgroup_size, launch.workgroup_size);
      summary.shared_bytes = std::max(summary.shared_bytes, launch.shared_bytes);
      for (const char* instruction : {"mma.sync", "wgmma.", "_mfma_", "_wmma_", "CooperativeMatrixMulAdd", " mma @"}) {
        summary.uses_tensor_cores |= launch.source.find(instruction) != std::string::npos;
      }
    }
  } catch (const Unsupported& error) {
    summary.unsupported = error.what();
  }
  return summary;
}

}  // namespace

namespace registry {

Specialization Op::specialize(const Problem& problem) const {
  const Specialization kernels(*this, api::completed(*this, problem));
  (*this)(api::make_call(*this, kernels.problem(), device_for(problem, {})));
  return kernels;
}

bool Op::can_specialize(const Problem& problem) const {
  try {
    specialize(problem);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  } catch (const Unsupported&) {
    return false;
  }
}

// These two try no device first, since a hand-written op may have no cuda source.
Metadata Op::metadata() const { return Specialization(*this, api::completed(*this, {})).metadata(); }
std::string Op::source(std::string_view target) const {
  return Specialization(*this, api::completed(*this, {})).source(target);
}

Plan Specialization::plan(std::string_view target) const {
  const Call call = api::make_call(*op_, problem_, device_for(problem_, target));
  (*op_)(call);  // fills the op's cached tables, so that the plan is the same whatever ran before
  Results results;
  Plan plan = observe_plan([&] { results = (*op_)(call); });
  const Buffers buffers(call, results, plan);
  for (std::size_t i = 0; i < plan.launches.size(); ++i) {
    PlannedLaunch& launch = plan.launches[i];
    const bool is_assembly = launch.source.starts_with("; ");
    if (is_assembly) launch.source = with_comment_marks(launch.source, ";", "//");
    launch.source =
        fmt::format("{}\n// Launch {} of {}. Workgroups: {}.\n{}{}", print::comment(api::describe(call)), i + 1,
                    plan.launches.size(), launch.workgroups, buffers.listing(), with_values(launch, buffers));
    if (is_assembly) launch.source = with_comment_marks(launch.source, "//", ";");
  }
  return plan;
}

std::string Specialization::source(std::string_view target) const {
  std::string text;
  for (const PlannedLaunch& launch : plan(target).launches) text += (text.empty() ? "" : "\n") + launch.source;
  return text.empty() ? print::comment(op_->name() + " launches no kernel for these arguments.") + "\n" : text;
}

Metadata Specialization::metadata() const {
  Metadata metadata{summarize(*this, {}), op_->definition().bound};
  for (const runtime::SourceTarget& target : api::source_targets()) {
    metadata.targets.push_back(summarize(*this, target.name));
  }
  return metadata;
}

std::string_view to_string(Bound bound) {
  constexpr std::string_view names[] = {"memory", "compute", "balanced"};
  return names[static_cast<int>(bound)];
}

}  // namespace registry

Plan explain(const std::function<void()>& calls) {
  Plan plan;
  capture([&] { plan = observe_plan(calls); });
  return plan;
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (const auto& [name, value, candidates] : plan.choices) {
    std::string listed;
    for (const std::string& candidate : candidates) listed += (listed.empty() ? "" : ", ") + candidate;
    text += fmt::format("{} = {} (of {})\n", name, value, listed);
  }
  for (const PlannedLaunch& launch : plan.launches) {
    text += "launch " + launch.kernel;
    if (launch.workgroups > 0) text += fmt::format(": {} workgroups of {}", launch.workgroups, launch.workgroup_size);
    if (launch.cluster_size > 1) text += fmt::format(", in clusters of {}", launch.cluster_size);
    text += launch.shared_bytes > 0 ? fmt::format(", {} shared bytes\n", launch.shared_bytes) : "\n";
  }
  return text;
}

}  // namespace warploom
