// Optimizers and the search index.
#include <array>

#include "c/arguments.hpp"
#include "ops/common/calls.hpp"
#include "warploom/optim.hpp"
#include "warploom/search.hpp"

using namespace warploom;
using namespace warploom::c;

struct warploom_optimizer {
  optim::Optimizer optimizer;
};

struct warploom_index {
  search::Index index;
};

namespace {

optim::Settings settings_of(std::string_view op, const warploom_argument* arguments, size_t count) {
  optim::Settings settings;
  for (const auto& [name, value] : keywords_of(op, arguments, count)) {
    const auto* number = std::get_if<Scalar>(&value);
    require(number != nullptr && number->kind() != Scalar::Kind::complex, "{}: '{}' must be a real number or a bool",
            op, name);
    settings.emplace(name, number->real());
  }
  return settings;
}

/// Takes out the keywords that belong to the whole optimizer.
optim::CommonOptions take_common_options(std::string_view op, optim::Settings& settings) {
  const auto take = [&](const char* name, double otherwise) {
    const auto entry = settings.extract(name);
    return entry.empty() ? otherwise : entry.mapped();
  };
  optim::CommonOptions options;
  options.master_weights = take("master_weights", options.master_weights) != 0;
  options.stochastic_rounding = take("stochastic_rounding", options.stochastic_rounding) != 0;
  const double seed = take("seed", options.seed);
  require(seed >= 0 && seed <= UINT32_MAX && seed == static_cast<std::uint32_t>(seed),
          "{}: seed must be a whole number from 0 to 2^32 - 1; got {}", op, seed);
  options.seed = static_cast<std::uint32_t>(seed);
  return options;
}

}  // namespace

warploom_status warploom_optimizer_create(const char* name, warploom_array* const* params, size_t param_count,
                                          const warploom_argument* settings, size_t count,
                                          warploom_optimizer** result) {
  const auto body = [&] {
    const std::string_view op = text_of(name, "the optimizer's name");
    optim::ParameterGroup group;
    for (const warploom_array* x : span_of(params, param_count, "the list of parameters"))
      group.params.push_back(array_of(x, "a parameter"));
    optim::Settings defaults = settings_of(op, settings, count);
    const optim::CommonOptions options = take_common_options(op, defaults);
    *result = new warploom_optimizer{optim::Optimizer(op, {group}, defaults, options)};
  };
  return guarded(__func__, body, result);
}

warploom_status warploom_optimizer_step(warploom_optimizer* optimizer, warploom_array* const* grads, size_t grad_count,
                                        const warploom_argument* options, size_t count) {
  return guarded(__func__, [&] {
    static const registry::Op& step =
        options_of("step", "grad_scale: operand = None, max_grad_norm: float = None, skip_nonfinite: bool = False");
    const registry::Call call = call_of(step, options, count);
    optim::StepOptions chosen{.skip_nonfinite = call.boolean("skip_nonfinite")};
    if (call.has("grad_scale")) chosen.grad_scale = ops::operand_of(call.value("grad_scale"));
    if (call.has("max_grad_norm")) chosen.max_grad_norm = call.real("max_grad_norm");
    std::vector<Array> gradients;
    for (const warploom_array* x : span_of(grads, grad_count, "the list of gradients"))
      gradients.push_back(optional_array(x));
    required(optimizer, "the optimizer").optimizer.step(gradients, chosen);
  });
}

warploom_status warploom_optimizer_set(warploom_optimizer* optimizer, const warploom_argument* settings, size_t count) {
  return guarded(__func__, [&] {
    required(optimizer, "the optimizer").optimizer.update_settings(0, settings_of("optimizer", settings, count));
  });
}

warploom_status warploom_optimizer_get(const warploom_optimizer* optimizer, const char* setting, double* value) {
  const auto body = [&] {
    const optim::Settings& settings = required(optimizer, "the optimizer").optimizer.settings()[0];
    const auto found = settings.find(text_of(setting, "the setting's name"));
    require(found != settings.end(), "this optimizer has no setting '{}'", setting);
    *value = found->second;
  };
  return guarded(__func__, body, value);
}

warploom_status warploom_optimizer_save(const warploom_optimizer* optimizer, const char* path) {
  return guarded(__func__, [&] { required(optimizer, "the optimizer").optimizer.save(text_of(path, "the path")); });
}

warploom_status warploom_optimizer_load(warploom_optimizer* optimizer, const char* path) {
  return guarded(__func__, [&] { required(optimizer, "the optimizer").optimizer.load(text_of(path, "the path")); });
}

void warploom_optimizer_free(warploom_optimizer* optimizer) { delete optimizer; }

warploom_status warploom_index_create(const warploom_array* base, const warploom_argument* options, size_t count,
                                      warploom_index** result) {
  const auto body = [&] {
    static const registry::Op& create =
        options_of("Index", "metric: str = 'l2', ids: array = None, device: device = None");
    const registry::Call call = call_of(create, options, count);
    const search::IndexOptions chosen{
        .metric = call.string("metric"), .device = call.device("device"), .ids = call.array("ids")};
    *result = new warploom_index{search::Index(array_of(base, "the base"), chosen)};
  };
  return guarded(__func__, body, result);
}

warploom_status warploom_index_add(warploom_index* index, const warploom_array* rows, const warploom_array* ids) {
  return guarded(__func__,
                 [&] { required(index, "the index").index.add(array_of(rows, "rows"), {optional_array(ids)}); });
}

warploom_status warploom_index_remove(warploom_index* index, const warploom_array* ids) {
  return guarded(__func__, [&] { required(index, "the index").index.remove(array_of(ids, "ids")); });
}

warploom_status warploom_index_search(const warploom_index* index, const warploom_array* queries, int64_t k,
                                      const warploom_argument* options, size_t count, warploom_array** scores,
                                      warploom_array** ids) {
  const auto body = [&] {
    static const registry::Op& signature = options_of("Index.search", "mask: array = None, pad: bool = False");
    const registry::Call call = call_of(signature, options, count);
    const search::Index& rows = required(index, "the index").index;
    const search::Neighbors found =
        rows.search(array_of(queries, "queries"), k, {call.array("mask"), call.boolean("pad")});
    give(std::array{found.scores, found.indices}, std::array{scores, ids});
  };
  return guarded(__func__, body, scores, ids);
}

warploom_status warploom_index_range_search(const warploom_index* index, const warploom_array* queries, double radius,
                                            const warploom_argument* options, size_t count, warploom_array** offsets,
                                            warploom_array** scores, warploom_array** ids) {
  const auto body = [&] {
    static const registry::Op& signature = options_of("Index.range_search", "mask: array = None");
    const registry::Call call = call_of(signature, options, count);
    const search::Index& rows = required(index, "the index").index;
    const search::Ranges found = rows.range_search(array_of(queries, "queries"), radius, {call.array("mask")});
    give(std::array{found.offsets, found.scores, found.ids}, std::array{offsets, scores, ids});
  };
  return guarded(__func__, body, offsets, scores, ids);
}

warploom_status warploom_index_reconstruct(const warploom_index* index, const warploom_array* ids,
                                           warploom_array** rows) {
  const auto body = [&] { give(required(index, "the index").index.reconstruct(array_of(ids, "ids")), rows); };
  return guarded(__func__, body, rows);
}

warploom_status warploom_index_size(const warploom_index* index, int64_t* rows) {
  return guarded(__func__, [&] { *rows = required(index, "the index").index.size(); }, rows);
}

warploom_status warploom_index_save(const warploom_index* index, const char* path) {
  return guarded(__func__, [&] { required(index, "the index").index.save(text_of(path, "the path")); });
}

warploom_status warploom_index_load(const char* path, const char* device, warploom_index** result) {
  const auto body = [&] {
    *result = new warploom_index{search::Index::load(text_of(path, "the path"), {.device = device_of(device)})};
  };
  return guarded(__func__, body, result);
}

void warploom_index_free(warploom_index* index) { delete index; }
