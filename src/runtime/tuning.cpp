#include "runtime/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "core/hash.hpp"
#include "core/require.hpp"
#include "core/switches.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/op_entry.hpp"

namespace warploom::runtime {
namespace {

using Plans = std::vector<TunedPlan>;

constexpr double far = std::numeric_limits<double>::infinity();

std::optional<std::vector<std::string>> find_tuned_ops() {
  if (!is_switched_on("WARPLOOM_TUNING", true)) return std::vector<std::string>();
  return read_tuned_ops(tuning_directory());
}

struct Loaded {
  /// So that other ops need not work out their device and key. With a damaged file, every op goes on to the warning.
  std::optional<std::vector<std::string>> ops = find_tuned_ops();
  std::mutex mutex;
  std::map<const Context*, std::shared_ptr<const Plans>> plans;
};

Loaded& loaded() {
  static auto* const all = new Loaded;
  return *all;
}

/// The driver is named inside the file, so that an update is noticed.
std::string path_for(const DeviceInfo& device) {
  const std::string kind =
      fmt::format("{} {} {} {}", device.name, device.architecture, device.subgroup_width, device.max_workgroup_size);
  return fmt::format("{}/{}-{:016x}.json", tuning_directory(), device.backend, fingerprint(kind)[0]);
}

std::shared_ptr<const Plans> plans_for(Device device) {
  const std::lock_guard lock(loaded().mutex);
  std::shared_ptr<const Plans>& plans = loaded().plans[&device.context()];
  if (plans == nullptr) {
    const DeviceInfo& info = device.info();
    plans = std::make_shared<Plans>(info.offline ? Plans() : read_tuning_file(path_for(info), info));
  }
  return plans;
}

/// To an elementwise op, a contiguous array is flat.
void add_array(TunedPlan& key, const Array& x, bool is_elementwise) {
  key.form.append(to_string(x.dtype()));
  if (x.is_contiguous() && is_elementwise) {
    key.shapes.push_back({x.size()});
    return;
  }
  key.shapes.emplace_back(x.shape().begin(), x.shape().end());
  if (x.is_contiguous()) return;
  const auto inner = std::find(x.strides().begin(), x.strides().end(), 1) - x.strides().begin();
  key.form.append("/inner_axis_").append(std::to_string(inner));
}

/// A stride of (2, 2) is a stride of 2.
void add_integers(TunedPlan& key, const std::vector<std::int64_t>& values) {
  const bool are_equal = std::adjacent_find(values.begin(), values.end(), std::not_equal_to()) == values.end();
  for (std::size_t i = 0; i < values.size() && (i == 0 || !are_equal); ++i)
    key.form.append(i == 0 ? "" : ",").append(std::to_string(values[i]));
}

/// Each length may be up to twice or half the tuned one. A leading axis may be any longer, as more of the same work
/// suits the same plan.
double distance(const TunedPlan& call, const TunedPlan& tuned) {
  if (!reads_the_same(call.op, tuned.op) || !reads_the_same(call.form, tuned.form)) return far;
  if (call.shapes.size() != tuned.shapes.size()) return far;
  double sum = 0;
  for (std::size_t i = 0; i < call.shapes.size(); ++i) {
    if (call.shapes[i].size() != tuned.shapes[i].size()) return far;
    for (std::size_t axis = 0; axis < call.shapes[i].size(); ++axis) {
      const double ratio = static_cast<double>(call.shapes[i][axis]) / static_cast<double>(tuned.shapes[i][axis]);
      if (const bool is_near = ratio >= 0.5 && (ratio <= 2 || axis == 0); !is_near) return far;
      sum += std::abs(std::log(ratio));
    }
  }
  return sum;
}

}  // namespace

bool reads_the_same(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  for (;; a.remove_prefix(1), b.remove_prefix(1)) {
    while (a.starts_with(' ') || a.starts_with('\t')) a.remove_prefix(1);
    while (b.starts_with(' ') || b.starts_with('\t')) b.remove_prefix(1);
    if (a.empty() || b.empty() || lower(a[0]) != lower(b[0])) return a.empty() && b.empty();
  }
}

TunedPlan key_of(const registry::Call& call) {
  TunedPlan key{call.op().name(), {}, {}};
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    using Kind = registry::Parameter::Kind;
    const registry::Parameter& parameter = call.op().parameters()[i];
    const registry::Value& value = call[i];
    if (value.index() == 0 || parameter.name == "out" || parameter.kind == Kind::device) continue;
    key.form.append(key.form.empty() ? "" : " ").append(parameter.name).append("=");
    if (const auto* array = std::get_if<Array>(&value)) {
      add_array(key, *array, parameter.kind == Kind::operand);
    } else if (const auto* arrays = std::get_if<std::vector<Array>>(&value)) {
      for (const Array& x : *arrays) add_array(key, x, false);
    } else if (const auto* ints = std::get_if<std::vector<std::int64_t>>(&value)) {
      add_integers(key, *ints);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      key.form.append(*text);
    } else if (const auto* dtype = std::get_if<DType>(&value)) {
      key.form.append(to_string(*dtype));
    } else if (parameter.kind == Kind::boolean || parameter.kind == Kind::integer) {
      key.form.append(std::to_string(std::get<Scalar>(value).integer()));
    }
  }
  return key;
}

TunedPlan key_of(std::string_view op, std::span<const registry::Value> arguments) {
  TunedPlan key{std::string(op), {}, {}};
  for (const registry::Value& value : arguments) {
    if (const auto* array = std::get_if<Array>(&value)) {
      key.form.append(key.form.empty() ? "" : " ");
      add_array(key, *array, false);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      key.form.append(key.form.empty() ? "" : " ").append(*text);
    } else if (const auto* shape = std::get_if<std::vector<std::int64_t>>(&value)) {
      key.shapes.push_back(*shape);
    }
  }
  return key;
}

std::string tuning_directory() {
  const std::string cache = cache_directory();
  return cache.empty() ? "" : cache + "/tuning";
}

bool tuning_exists() {
  const std::lock_guard lock(loaded().mutex);
  return !loaded().ops || !loaded().ops->empty();
}

bool may_be_tuned(std::string_view op) {
  const std::lock_guard lock(loaded().mutex);
  const auto& ops = loaded().ops;
  return !ops || std::ranges::any_of(*ops, [&](std::string_view tuned) { return reads_the_same(op, tuned); });
}

std::shared_ptr<const ForcedPlan::Choices> tuned_choices(const TunableCall& call) {
  const std::shared_ptr<const Plans> plans = plans_for(call.device);
  const TunedPlan* nearest = nullptr;
  double least = far;
  for (const TunedPlan& plan : *plans) {
    const double apart = distance(call.key, plan);
    if (apart < least) nearest = &plan;
    least = std::min(least, apart);
  }
  return nearest == nullptr ? nullptr : std::shared_ptr<const ForcedPlan::Choices>(plans, &nearest->choices);
}

void store_tuned_choices(const TunableCall& call, const ForcedPlan::Choices& choices) {
  require<FileError>(!tuning_directory().empty(), "tune: the cache is off, so set WARPLOOM_CACHE_DIR to store plans");
  const DeviceInfo& device = call.device.info();
  TunedPlan plan = call.key;
  plan.choices = choices;
  {
    const std::lock_guard lock(loaded().mutex);
    // From the disk, as another process may have added to it.
    const std::string path = path_for(device);
    Plans plans = read_tuning_file(path, device);
    std::erase_if(plans, [&](const TunedPlan& earlier) { return distance(plan, earlier) == 0; });
    plans.push_back(std::move(plan));
    write_tuning_file(path, device, plans);
  }
  forget_tuning();
}

void forget_tuning() {
  {
    const std::lock_guard lock(loaded().mutex);
    loaded().plans.clear();
    loaded().ops = find_tuned_ops();
  }
  // Ops stop looking for plans if there were none at the first call.
  if (tuning_exists()) OpEntry::watch();
}

}  // namespace warploom::runtime
