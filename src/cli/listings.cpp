// The commands devices and list.
#include <algorithm>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/report.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "warploom/specialize.hpp"

namespace warploom::cli {
namespace {

std::vector<std::string> capability_names(const Capabilities& has) {
  const std::pair<const char*, bool> all[] = {{"float64", has.float64},
                                              {"pointers", has.pointers},
                                              {"accurate_math", has.accurate_math},
                                              {"exact_fma", has.exact_fma},
                                              {"inline_ptx", has.inline_ptx},
                                              {"warp_mma", has.warp_mma},
                                              {"warpgroup_mma", has.warpgroup_mma},
                                              {"host_memory", has.host_memory},
                                              {"fences", has.fences},
                                              {"matrix_loads", has.matrix_loads},
                                              {"async_copies", has.async_copies},
                                              {"tensor_maps", has.tensor_maps},
                                              {"early_launch", has.early_launch}};
  std::vector<std::string> names;
  for (const auto& [name, present] : all) {
    if (present) names.emplace_back(name);
  }
  return names;
}

/// The first device listed that is this one's card under another API. One that tells no address is known by its name,
/// if no other of its back end has it.
OptionalDevice same_card(Device device, const std::vector<Device>& all) {
  const auto is_unique = [&](const DeviceInfo& info) {
    return std::ranges::count_if(
               all, [&](Device x) { return x.backend() == info.backend && x.info().name == info.name; }) == 1;
  };
  const DeviceInfo& info = device.info();
  for (auto earlier = all.begin(); info.is_gpu && earlier->backend() != info.backend; ++earlier) {
    const DeviceInfo& other = earlier->info();
    const bool have_addresses = !info.pci_address.empty() && !other.pci_address.empty();
    if (have_addresses ? info.pci_address == other.pci_address
                       : info.name == other.name && is_unique(info) && is_unique(other)) {
      return *earlier;
    }
  }
  return {};
}

std::vector<std::string> unit_names(const DeviceInfo& info) {
  std::vector<std::string> names;
  for (const MatrixUnit& unit : info.matrix_units) {
    names.push_back(fmt::format("{} {}x{}x{}", to_string(unit.operand_dtype), unit.rows, unit.columns, unit.depth));
  }
  return names;
}

Json to_json(Device device, OptionalDevice same) {
  const DeviceInfo& info = device.info();
  return {{"device", device.str()},
          {"default", device == default_device()},
          {"name", info.name},
          {"backend", info.backend},
          {"architecture", info.architecture},
          {"driver", info.driver},
          {"pci_address", info.pci_address},
          {"same_card_as", same ? Json(same->str()) : Json()},
          {"is_gpu", info.is_gpu},
          {"memory_bytes", info.memory_bytes},
          {"max_buffer_bytes", info.max_buffer_bytes},
          {"max_buffers", info.max_buffers},
          {"compute_units", info.compute_units},
          {"max_workgroup_size", info.max_workgroup_size},
          {"max_shared_bytes", info.max_shared_bytes},
          {"subgroup_width", info.subgroup_width},
          {"max_cluster_size", info.max_cluster_size},
          {"matrix_units", unit_names(info)},
          {"capabilities", capability_names(info.capabilities)}};
}

void print(Device device, OptionalDevice same) {
  const DeviceInfo& info = device.info();
  std::string details;
  if (info.memory_bytes > 0) details += fmt::format(", {:.1f} GiB", static_cast<double>(info.memory_bytes) / (1 << 30));
  if (!info.architecture.empty()) details += ", " + info.architecture;
  if (!info.is_gpu && info.backend != "cpu") details += ", software";
  if (!info.capabilities.float64) details += ", no float64";
  if (same) details += ", the same card as " + same->str();
  fmt::print("{} {:<10} {}{}\n", device == default_device() ? '*' : ' ', device.str(), info.name, details);
}

Json to_json(const registry::Op& op) {
  const registry::Definition& definition = op.definition();
  return {{"name", definition.name},
          {"signature", definition.signature},
          {"summary", definition.summary},
          {"results", op.result_names()},
          {"bound", to_string(definition.bound)}};
}

}  // namespace

Json describe_devices(const std::vector<Device>& present, const std::vector<AbsentBackend>& absent) {
  Json json = {{"devices", Json::array()}, {"absent", Json::array()}};
  for (const Device device : present) json["devices"].push_back(to_json(device, same_card(device, present)));
  for (const auto& [name, reason] : absent) json["absent"].push_back({{"backend", name}, {"reason", reason}});
  return json;
}

void show_devices(const CommonOptions& common) {
  const bool all = common.device.empty();
  const std::vector<Device> present = all ? devices() : std::vector{default_device()};
  const std::vector<AbsentBackend> absent = all ? absent_backends() : std::vector<AbsentBackend>{};
  if (common.json) return print_json(describe_devices(present, absent));
  for (const Device device : present) print(device, same_card(device, present));
  for (const auto& [name, reason] : absent) fmt::print("  {:<10} absent: {}\n", name, reason);
  if (all && environment("WARPLOOM_DEVICE").empty() && Device("fastest") != default_device()) {
    fmt::print("\n{} is likely to be faster than {}. WARPLOOM_DEVICE=fastest makes it the default.\n",
               Device("fastest"), default_device());
  }
}

void list_ops(const CommonOptions& common, const std::vector<std::string>& patterns) {
  std::vector<std::string> names = registry::names();
  std::erase_if(names, [&](const std::string& name) {
    const auto in_name = [&](const std::string& pattern) {
      return lower_case(name).find(lower_case(pattern)) != std::string::npos;
    };
    return !patterns.empty() && std::none_of(patterns.begin(), patterns.end(), in_name);
  });
  if (names.empty()) throw UsageError("list: no op's name contains that");

  Json json = Json::array();
  for (const std::string& name : names) {
    const registry::Op& op = registry::get(name);
    const std::string_view summary = op.definition().summary;
    if (common.json) {
      json.push_back(to_json(op));
    } else if (patterns.empty()) {
      fmt::print("{:<24} {}\n", name, summary.substr(0, std::min(summary.find(". "), summary.find('\n'))));
    } else {
      fmt::print("{}: {}\n    {}\n", name, op.definition().signature, summary);
    }
  }
  if (common.json) print_json(json);
}

}  // namespace warploom::cli
