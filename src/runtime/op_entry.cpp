#include "runtime/op_entry.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/shared_library.hpp"
#include "core/warning.hpp"
#include "runtime/choice.hpp"
#include "runtime/signature.hpp"
#include "runtime/tuning.hpp"

namespace warploom {
namespace {

using registry::Call;
using registry::Results;
using registry::Variant;
using Variants = std::vector<Variant>;

constexpr std::string_view builtin_variant = "builtin";

struct Nvtx {
  int (*push)(const char* name) = nullptr;
  int (*pop)() = nullptr;
};

/// Null functions unless a profiler has asked to be injected.
const Nvtx& nvtx() {
  static const Nvtx functions = [] {
    Nvtx found;
    if (environment("NVTX_INJECTION64_PATH").empty()) return found;
    try {
      const SharedLibrary library(host::names_here(
          {.gnu_linux = {"libnvtx3interop.so.1", "libnvToolsExt.so.1"}, .windows = {"nvToolsExt64_1.dll"}}));
      library.bind(found.pop, "nvtxRangePop");
      library.bind(found.push, "nvtxRangePushA");
    } catch (const Unsupported& error) {
      warn(fmt::format("ops will not appear as NVTX ranges: {}", error.what()));
    }
    return found;
  }();
  return functions;
}

/// A list is replaced whole, so that a call in progress keeps the one that it began with.
class VariantTable {
 public:
  std::shared_ptr<const Variants> of(std::string_view op) const {
    const std::lock_guard lock(mutex_);
    const auto found = lists_.find(op);
    return found == lists_.end() ? nullptr : found->second;
  }

  /// Returns whether there was one of that name.
  bool replace(const std::string& op, std::string_view name, const Variant* replacement) {
    std::shared_ptr<const Variants> earlier;  // outlives the lock, as destroying a user's function may wait
    const std::lock_guard lock(mutex_);
    earlier = lists_[op];
    Variants list = earlier == nullptr ? Variants() : *earlier;
    const bool existed = std::erase_if(list, [&](const Variant& variant) { return variant.name == name; }) > 0;
    if (replacement != nullptr) list.insert(list.begin(), *replacement);
    lists_[op] = list.empty() ? nullptr : std::make_shared<Variants>(std::move(list));
    return existed;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Variants>, std::less<>> lists_;
};

VariantTable& variant_table() {
  static auto* const table = new VariantTable;
  return *table;
}

/// What `list_tunable_calls` is filling on this thread.
thread_local std::vector<runtime::TunableCall>* listed_calls = nullptr;

/// `values` is a Call or a list.
Device first_device(const auto& values, int count) {
  for (int i = 0; i < count; ++i) {
    if (const auto* array = std::get_if<Array>(&values[i])) return array->device();
    if (const auto* list = std::get_if<std::vector<Array>>(&values[i]); list != nullptr && !list->empty())
      return list->front().device();
    if (const auto* device = std::get_if<Device>(&values[i])) return *device;
  }
  return default_device();
}

Device device_of(const Call& call) { return first_device(call, static_cast<int>(call.op().parameters().size())); }

/// Empty if the registry cannot hold these arguments; the op's own checks then say what is wrong with them.
std::optional<Call> call_of(const registry::Op& op, runtime::Values values) {
  ensure(values.size() == op.parameters().size(), "an op's entry does not follow its signature");
  Call call(op);
  for (int i = 0; i < std::ssize(values); ++i) {
    const bool is_left_out = values[i].index() == 0;
    try {
      call.set(i, std::move(values[i]));
    } catch (const InvalidArgument&) {
      if (!is_left_out || op.parameters()[i].required) return std::nullopt;
    }
  }
  return call;
}

const Variant* choose_among(const Variants& variants, const Call& call) {
  std::vector<runtime::Candidate> candidates;
  for (const Variant& variant : variants) {
    const bool accepts = !variant.accepts || variant.accepts(call);
    candidates.push_back({variant.name, accepts, accepts});
  }
  candidates.push_back({builtin_variant, true, true});
  const std::size_t chosen = runtime::choose_variant(call.op().name() + ".variant", device_of(call), candidates);
  return chosen < variants.size() ? &variants[chosen] : nullptr;
}

Results run_variant(const Variant& variant, const Call& call) {
  const registry::Op& op = call.op();
  Results results = variant.run(call);
  if (registry::gives_list(op)) return results;
  const std::size_t expected = std::max<std::size_t>(op.result_names().size(), 1);
  require(results.size() == expected, "{}: variant '{}' must give {} results, but gave {}", op.name(), variant.name,
          expected, results.size());
  const bool takes_out = !op.parameters().empty() && op.parameters().back().name == "out";
  const Array out = takes_out ? call.array("out") : Array();
  if (!out.defined() || &out.view() == &results[0].view()) return results;
  require(out.shape() == results[0].shape() && out.dtype() == results[0].dtype(),
          "{}: the result is {} {}, but out is {} {}", op.name(), results[0].dtype(), results[0].shape(), out.dtype(),
          out.shape());
  out.assign(results[0]);
  return {out};
}

}  // namespace

void registry::add_variant(Variant variant) {
  variant.op = get(variant.op).name();
  require(!variant.name.empty() && variant.name != builtin_variant && variant.run,
          "{}: a variant needs a function to run and a name other than '{}'; got '{}'", variant.op, builtin_variant,
          variant.name);
  variant_table().replace(variant.op, variant.name, &variant);
  runtime::OpEntry::watch();
}

void registry::remove_variant(std::string_view op, std::string_view name) {
  require<KernelNotFound>(variant_table().replace(get(op).name(), name, nullptr), "{}: there is no variant named '{}'",
                          op, name);
}

namespace runtime {

/// One op in progress on this thread.
struct OpEntry::Scope {
  explicit Scope(std::string_view name) : op(name), outer(std::exchange(innermost, this)) {
    if (nvtx().push != nullptr) nvtx().push(op.c_str());
  }
  ~Scope() {
    if (nvtx().push != nullptr) nvtx().pop();
    innermost = outer;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  /// Null if nothing concerns this op, or if it is in progress already: it was entered by name, or a variant is falling
  /// back on it.
  static std::unique_ptr<Scope> open(std::string_view op) {
    look_for_watchers();
    if (nvtx().push == nullptr && !needs_arguments(op)) return nullptr;
    for (const Scope* scope = innermost; scope != nullptr; scope = scope->outer) {
      if (scope->op == op) return nullptr;
    }
    return std::make_unique<Scope>(op);
  }

  static void look_for_watchers() {
    static std::once_flag once;
    std::call_once(once, [] { watched = nvtx().push != nullptr || tuning_exists(); });
  }

  static bool needs_arguments(std::string_view op) {
    return listed_calls != nullptr || may_be_tuned(op) || variant_table().of(op) != nullptr;
  }

  void take_tuning(const std::function<TunableCall()>& describe) {
    if (listed_calls != nullptr && outer == nullptr) listed_calls->push_back(describe());
    // An op that was tuned, or is being tuned, decides for the ops that it calls.
    if (!PreferredChoices::are_in_force() && may_be_tuned(op)) tuned = tuned_choices(describe());
    if (tuned != nullptr) preferred.emplace(*tuned);
  }

  /// Returns whether a variant has done the call.
  bool take(const Call& call) {
    take_tuning([&] { return TunableCall{key_of(call), device_of(call)}; });
    const std::shared_ptr<const Variants> variants = variant_table().of(op);
    const registry::Variant* variant = variants == nullptr ? nullptr : choose_among(*variants, call);
    if (variant != nullptr) results = run_variant(*variant, call);
    return variant != nullptr;
  }

  static thread_local Scope* innermost;
  std::string op;
  Scope* outer;
  std::shared_ptr<const ForcedPlan::Choices> tuned;
  std::optional<PreferredChoices> preferred;
  Results results;
};

thread_local OpEntry::Scope* OpEntry::Scope::innermost = nullptr;
std::atomic<bool> OpEntry::watched = true;

void OpEntry::watch() {
  Scope::look_for_watchers();
  watched = true;
}

void OpEntry::enter(std::string_view op, const std::function<Values()>& list_arguments) {
  std::unique_ptr<Scope> scope = Scope::open(op);
  if (scope != nullptr && Scope::needs_arguments(op)) {
    Values values = list_arguments();
    if (const registry::Op* known = registry::find(op)) {
      if (const std::optional<Call> call = call_of(*known, std::move(values))) is_done_ = scope->take(*call);
    } else if (!values.empty()) {
      const Device device = first_device(values, static_cast<int>(values.size()));
      scope->take_tuning([&] { return TunableCall{key_of(op, values), device}; });
    }
  }
  scope_ = scope.release();
}

void OpEntry::enter(const Call& call) {
  std::unique_ptr<Scope> scope = Scope::open(call.op().name());
  if (scope != nullptr) is_done_ = scope->take(call);
  scope_ = scope.release();
}

void OpEntry::leave() noexcept { delete scope_; }

std::vector<TunableCall> list_tunable_calls(const std::function<void()>& calls) {
  struct Restore {
    std::vector<TunableCall>* outer;
    ~Restore() { listed_calls = outer; }
  };
  OpEntry::watch();
  std::vector<TunableCall> listed;
  const Restore restore{std::exchange(listed_calls, &listed)};
  calls();
  return listed;
}

const Results& OpEntry::results() const { return scope_->results; }

}  // namespace runtime
}  // namespace warploom
