// typical_calls FOLDER: makes each op's typical call on cpu. It writes the arrays that went in and came out as
// .safetensors files, and the other arguments as a line of calls.jsonl.
#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/problems.hpp"
#include "warploom/safetensors.hpp"

namespace wl = warploom;

namespace {

/// The op's example at a small, ragged size. `resized` shortens only the first array, so the longest axis of any that
/// is still large is then cut, for as long as the op accepts that.
wl::registry::Problem small_problem(const wl::registry::Op& op) {
  wl::registry::Problem problem = wl::api::resized(op, {}, 1 << 12, true);
  while (true) {
    std::int64_t longest = 0;
    for (const auto& form : problem.shapes) {
      if (std::reduce(form.shape.begin(), form.shape.end(), std::int64_t{1}, std::multiplies()) > 1 << 16)
        longest = std::max(longest, std::ranges::max(form.shape));
    }
    if (longest < 128) return problem;
    wl::registry::Problem shorter = problem;
    for (auto& form : shorter.shapes) std::ranges::replace(form.shape, longest, longest / 4 + 1);
    if (!op.can_specialize(shorter)) return problem;
    problem = shorter;
  }
}

/// The test turns {"array": NAME} and its like back into what JavaScript passes.
nlohmann::json to_json(const std::string& name, const wl::registry::Value& value, wl::NamedArrays& arrays) {
  if (const auto* x = std::get_if<wl::Array>(&value)) {
    arrays[name] = *x;
    return {{"array", name}};
  }
  if (const auto* list = std::get_if<std::vector<wl::Array>>(&value)) {
    nlohmann::json items = nlohmann::json::array();
    for (const wl::Array& x : *list) items.push_back(to_json(name + std::to_string(items.size()), x, arrays));
    return items;
  }
  if (const auto* number = std::get_if<wl::Scalar>(&value)) {
    if (number->kind() == wl::Scalar::Kind::boolean) return number->nonzero();
    return number->real();
  }
  if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&value)) return *integers;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* dtype = std::get_if<wl::DType>(&value)) return to_string(*dtype);
  return nullptr;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string folder = arguments[1];
  std::ofstream calls(folder + "/calls.jsonl");
  for (const std::string& name : wl::registry::names()) {
    const wl::registry::Op& op = wl::registry::get(name);
    const wl::registry::Call call = wl::api::make_call(op, small_problem(op), "cpu");
    wl::NamedArrays inputs, results;
    nlohmann::json keywords = nlohmann::json::object();
    for (int i = 0; i < std::ssize(op.parameters()); ++i) {
      const std::string& parameter = op.parameters()[i].name;
      if (!wl::api::has_default(call, i) && !std::holds_alternative<wl::Device>(call[i]))
        keywords[parameter] = to_json(parameter, call[i], inputs);
    }
    // Before the call, which may write to them.
    wl::save_dict(fmt::format("{}/{}.in", folder, name), inputs);
    for (const wl::Array& x : op(call)) {
      if (x.defined()) results[fmt::format("{:04}", results.size())] = x;
    }
    wl::save_dict(fmt::format("{}/{}.out", folder, name), results);
    calls << nlohmann::json{{"op", name}, {"keywords", keywords}} << "\n";
  }
}
