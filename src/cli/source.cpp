#include <algorithm>
#include <charconv>

#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "core/require.hpp"
#include "warploom/copy.hpp"
#include "warploom/plan.hpp"

namespace warploom::cli {
namespace {

/// "64x10" or "64x10:int32". An operand that is to be a number needs a point or a sign: "2.0".
bool names_shape(const std::string& text) {
  return text.substr(0, text.find(':')).find_first_not_of("0123456789x") == std::string::npos;
}

Array array_of_shape(const std::string& text, DType dtype, Device device) {
  const std::vector<std::string> parts = split(text, ':');
  Shape shape;
  for (const std::string& part : parts[0].empty() ? std::vector<std::string>{} : split(parts[0], 'x')) {
    std::int64_t length = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), length);
    require<UsageError>(error == std::errc() && *end == '\0' && parts.size() <= 2,
                        "source: a shape looks like 512x512 or 64:int32, not \"{}\"", text);
    shape.push_back(length);
  }
  const Array x = empty(shape, {.dtype = parts.size() > 1 ? parse_dtype(parts[1]) : dtype, .device = device});
  return device.info().offline ? x : fill(x, 0);
}

/// An op that takes no array is told the dtype by its parameter of that name.
void pass_dtype(TypedArguments& arguments, const registry::Op& op, const std::string& dtype) {
  const std::vector<registry::Parameter>& all = op.parameters();
  const bool creates =
      std::none_of(all.begin(), all.end(), [](const auto& p) { return p.required && takes_arrays(p); });
  const bool taken = std::any_of(all.begin(), all.end(), [](const auto& p) { return p.name == "dtype"; });
  if (creates && taken && !dtype.empty() && !arguments.has("dtype")) arguments.set("dtype=" + dtype);
}

registry::Call prepare(const registry::Op& op, const SourceOptions& options) {
  try {
    const Device device = options.target.empty() ? default_device() : offline_device(options.target);
    set_default_device(device);
    const DType dtype = options.dtype.empty() ? float32 : parse_dtype(options.dtype);
    TypedArguments arguments(op);
    for (const std::string& assignment : options.parameters) arguments.set(assignment);
    arguments.set_arrays(options.shapes);
    pass_dtype(arguments, op, options.dtype);
    arguments.complete_from_example();
    return arguments.to_call(names_shape, [&](const std::string& text) { return array_of_shape(text, dtype, device); });
  } catch (const InvalidArgument& error) {
    throw UsageError(error.what());
  }
}

Json to_json(const Plan& plan) {
  Json json = {{"choices", Json::array()}, {"launches", Json::array()}};
  for (const auto& [name, value, candidates] : plan.choices) {
    json["choices"].push_back({{"name", name}, {"value", value}, {"candidates", candidates}});
  }
  for (const PlannedLaunch& launch : plan.launches) {
    json["launches"].push_back({{"kernel", launch.kernel},
                                {"workgroups", launch.workgroups},
                                {"workgroup_size", launch.workgroup_size},
                                {"cluster_size", launch.cluster_size},
                                {"shared_bytes", launch.shared_bytes},
                                {"source", launch.source}});
  }
  return json;
}

}  // namespace

void show_source(const CommonOptions& common, const SourceOptions& options) {
  const registry::Op& op = registry::get(options.op);
  const registry::Call call = prepare(op, options);
  const Plan plan = observe_plan([&] { op(call); });
  if (common.json) return print_json(to_json(plan));

  if (plan.launches.empty()) fmt::print("// {} launches no kernel for these arguments.\n", op.name());
  for (auto launch = plan.launches.begin(); launch != plan.launches.end(); ++launch) {
    const auto first = std::find_if(plan.launches.begin(), launch,
                                    [&](const PlannedLaunch& earlier) { return earlier.source == launch->source; });
    fmt::print("// Launch {} of {}: {}, {} workgroups of {} threads.\n", launch - plan.launches.begin() + 1,
               plan.launches.size(), launch->kernel, launch->workgroups, launch->workgroup_size);
    if (first == launch) fmt::print("{}\n", launch->source);
  }
}

}  // namespace warploom::cli
