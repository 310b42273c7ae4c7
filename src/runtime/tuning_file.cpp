#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "runtime/tuning.hpp"

namespace warploom::runtime {
namespace {

using Json = nlohmann::json;

constexpr int format_version = 1;

TunedPlan plan_from(const Json& entry) {
  TunedPlan plan{entry.at("op"), entry.at("form"), entry.at("shapes")};
  for (const auto& choice : entry.at("choices").items()) plan.choices.emplace_back(choice.key(), choice.value());
  return plan;
}

}  // namespace

std::optional<std::vector<std::string>> read_tuned_ops(const std::string& directory) {
  std::vector<std::string> ops;
  std::error_code absent;
  try {
    for (const auto& file : std::filesystem::directory_iterator(directory, absent)) {
      if (file.path().extension() != ".json") continue;
      const Json json = Json::parse(std::ifstream(file.path()));
      for (const Json& entry : json.at("plans")) {
        if (const TunedPlan plan = plan_from(entry); !plan.choices.empty()) ops.push_back(plan.op);
      }
    }
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return ops;
}

std::vector<TunedPlan> read_tuning_file(const std::string& path, const DeviceInfo& device) {
  std::ifstream file(path);
  if (!file) return {};
  std::string fault;
  try {
    const Json json = Json::parse(file);
    if (json.at("format") != format_version) {
      fault = "it is from another version of Warploom";
    } else if (const std::string driver = json.at("driver"); driver != device.driver) {
      fault = fmt::format("it is for the driver '{}', and this is '{}'", driver, device.driver);
    } else {
      std::vector<TunedPlan> plans;
      for (const Json& entry : json.at("plans")) plans.push_back(plan_from(entry));
      return plans;
    }
  } catch (const std::exception&) {
    fault = "it is damaged";
  }
  warn(fmt::format("the tuning file {} is ignored: {}. `warploom tune` replaces it", path, fault));
  return {};
}

void write_tuning_file(const std::string& path, const DeviceInfo& device, const std::vector<TunedPlan>& plans) {
  Json json = {
      {"format", format_version}, {"device", device.name}, {"driver", device.driver}, {"plans", Json::array()}};
  for (const TunedPlan& plan : plans) {
    Json choices = Json::object();
    for (const auto& [name, value] : plan.choices) choices[name] = value;
    json["plans"].push_back({{"op", plan.op}, {"form", plan.form}, {"shapes", plan.shapes}, {"choices", choices}});
  }
  const std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), reported_by_the_write);
  replace_file(path, [&](std::FILE* file) { std::fputs(text.c_str(), file); });
}

}  // namespace warploom::runtime
