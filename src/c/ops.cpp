// Calling and listing the ops of the table.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "c/arguments.hpp"
#include "runtime/signature.hpp"

using namespace warploom;
using namespace warploom::c;

namespace {

nlohmann::json describe(const registry::Op& op) {
  nlohmann::json parameters = nlohmann::json::array();
  for (const registry::Parameter& parameter : op.parameters()) {
    parameters.push_back({{"name", parameter.name},
                          {"kind", registry::kind_name(parameter)},
                          {"required", parameter.required},
                          {"keyword_only", parameter.keyword_only},
                          {"takes_none", registry::takes_none(op, parameter)},
                          {"takes_word", registry::takes_word(op, parameter)}});
  }
  const registry::Definition& definition = op.definition();
  return {{"name", definition.name},
          {"signature", definition.signature},
          {"summary", definition.summary},
          {"parameters", parameters},
          {"results", op.result_names()},
          {"gives_list", registry::gives_list(op)},
          {"is_function", definition.is_function}};
}

}  // namespace

warploom_status warploom_call(const char* op, const warploom_argument* arguments, size_t count,
                              warploom_array** results, size_t result_count) {
  return guarded(__func__, [&] {
    std::vector<warploom_array**> places;
    for (warploom_array*& result : span_of(results, result_count, "the place for the results")) {
      result = nullptr;
      places.push_back(&result);
    }
    const registry::Op& found = registry::get(text_of(op, "the op's name"));
    const auto require_room = [&](size_t needed) {
      require(result_count >= needed, "{}: result_count must be at least {}; got {}", found.name(), needed,
              result_count);
    };
    // Before the op has written anything, as far as its signature tells.
    require_room(registry::gives_list(found) ? 0 : std::max<size_t>(found.result_names().size(), 1));
    const registry::Results arrays = found(call_of(found, arguments, count));
    require_room(arrays.size());
    give(arrays, std::span(places).first(arrays.size()));
  });
}

warploom_status warploom_call_list(const char* op, const warploom_argument* arguments, size_t count,
                                   warploom_list** results) {
  const auto body = [&] {
    const registry::Op& found = registry::get(text_of(op, "the op's name"));
    const std::vector<std::string>& names = found.result_names();
    warploom_list list;
    for (const Array& x : found(call_of(found, arguments, count))) {
      const size_t position = list.entries.size();
      list.entries.push_back({position < names.size() ? names[position] : "", {x}});
    }
    *results = new warploom_list(std::move(list));
  };
  return guarded(__func__, body, results);
}

warploom_status warploom_describe_ops(const char** json) {
  const auto body = [&] {
    thread_local std::string text;
    nlohmann::json all = nlohmann::json::array();
    for (const std::string& name : registry::names()) all.push_back(describe(registry::get(name)));
    text = all.dump();
    *json = text.c_str();
  };
  return guarded(__func__, body, json);
}
