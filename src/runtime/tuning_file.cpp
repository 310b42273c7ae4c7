#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"
#include "runtime/tuning.hpp"

namespace warploom::runtime {
namespace {

using Json = nlohmann::json;

constexpr int format_version = 1;
/// Room for some ten thousand plans.
constexpr std::int64_t max_file_bytes = 4 << 20;

struct Contents {
  std::string driver;
  std::vector<TunedPlan> plans;
};

const Json::array_t& list(const Json& json) { return json.get_ref<const Json::array_t&>(); }

TunedPlan plan_from(const Json& entry) {
  TunedPlan plan{entry.at("op"), entry.at("form"), {}};
  for (const Json& shape : list(entry.at("shapes"))) {
    std::vector<std::int64_t>& lengths = plan.shapes.emplace_back();
    for (const Json& length : list(shape)) {
      require<FileError>(length.is_number_unsigned(), "it is damaged: a length for {} is not a whole number",
                         printable(plan.op));
      lengths.push_back(length);
    }
  }
  // Whoever edits the file is likely to write a number without quotes.
  for (const auto& [name, value] : entry.at("choices").get_ref<const Json::object_t&>())
    plan.choices.emplace_back(name, value.is_number_integer() ? value.dump() : value.get<std::string>());
  return plan;
}

/// Throws FileError, with the cause.
Contents read_contents(const std::string& path) {
  const InputFile file(path, "it");
  require<FileError>(file.size() <= max_file_bytes, "it has {} bytes, and the most is {}", file.size(), max_file_bytes);
  try {
    constexpr bool allow_comments = true;
    const Json json = Json::parse(file.text(0, file.size()), nullptr, true, allow_comments);
    require<FileError>(json.at("format").is_number(), "it is damaged: its format is not a number");
    require<FileError>(json.at("format") == format_version,
                       "it is from another version of Warploom, in format {}, and this one reads {}",
                       json.at("format").dump(), format_version);
    Contents contents{json.at("driver"), {}};
    for (const Json& entry : list(json.at("plans"))) contents.plans.push_back(plan_from(entry));
    return contents;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    const std::string_view after_its_code = message.substr(message.find("] ") + 2);
    fail<FileError>("it is damaged, or is not JSON in UTF-8 ({})", printable(after_its_code));
  }
}

}  // namespace

std::optional<std::vector<std::string>> read_tuned_ops(const std::string& directory) {
  std::vector<std::string> ops;
  std::error_code absent;
  try {
    for (const auto& file : std::filesystem::directory_iterator(host::to_path(directory), absent)) {
      if (file.path().extension() != ".json") continue;
      for (const TunedPlan& plan : read_contents(host::to_text(file.path())).plans) {
        if (!plan.choices.empty()) ops.push_back(plan.op);
      }
    }
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  return ops;
}

std::vector<TunedPlan> read_tuning_file(const std::string& path, const DeviceInfo& device) {
  if (std::error_code absent; !std::filesystem::exists(host::to_path(path), absent)) return {};
  try {
    Contents contents = read_contents(path);
    require<FileError>(contents.driver == device.driver, "it is for the driver '{}', and this is '{}'",
                       printable(contents.driver), device.driver);
    return std::move(contents.plans);
  } catch (const FileError& fault) {
    warn(fmt::format("the tuning file {} is ignored: {}. `warploom tune` replaces it", path, fault.what()));
    return {};
  }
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
  require<FileError>(std::ssize(text) <= max_file_bytes,
                     "tune: {} is full, with {} plans; `warploom cache clear --tuning` removes it", path,
                     plans.size() - 1);
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(host::to_path(path).parent_path(), reported_by_the_write);
  replace_file(path, text);
}

}  // namespace warploom::runtime
