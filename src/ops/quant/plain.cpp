#include "ops/quant/plain.hpp"

#include <algorithm>
#include <bit>

#include "blocks/quantized.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace warploom::ops::quant {
namespace {

using quantized::Format;
using quantized::Weights;
using warploom::quant::QuantizedArray;

/// Before an array's name, the key of its description: "VERSION FORMAT DTYPE GROUP_SIZE LENGTH...".
constexpr std::string_view key_prefix = "warploom.quantized.";
constexpr int version = 1;

constexpr const Format* formats[] = {&quantized::int8_format, &quantized::int4_format, &quantized::q8_0,
                                     &quantized::q4_0,        &quantized::q4_k,        &quantized::q6_k};
constexpr std::pair<std::string_view, Array Weights::*> parts[] = {
    {".codes", &Weights::codes}, {".scales", &Weights::scales}, {".offsets", &Weights::offsets}};

std::string describe(const Weights& weights) {
  std::string text = fmt::format("{} {} {} {}", version, weights.format->name, weights.dtype, weights.group_size);
  for (const std::int64_t length : weights.shape) text += fmt::format(" {}", length);
  return text;
}

/// Weights that have no arrays yet.
Weights parse(std::string_view description) {
  const std::vector<std::string_view> words = split(description, " ");
  const auto number = [&](std::size_t i) {
    return i < words.size() ? parse_number<std::int64_t>(words[i]).value_or(-1) : -1;
  };
  require(number(0) <= version, "its version {} is newer than the {} that this release reads; upgrade Warploom",
          number(0), version);
  require(number(0) == version && words.size() > 4 && words.size() <= 4 + max_ndim, "it is described as '{}'",
          printable(description));
  const auto* format = std::ranges::find(formats, words[1], &Format::name);
  require(format != std::end(formats), "its format is '{}'", printable(words[1]));
  Weights weights{*format, {}, number(3), parse_dtype(printable(words[2]))};
  for (std::size_t i = 4; i < words.size(); ++i) weights.shape.push_back(number(i));
  element_count("its shape", weights.shape);
  const std::int64_t size = weights.group_size, columns = weights.columns();
  const bool has_groups = weights.format->group_size != 0
                              ? size == weights.format->group_size
                              : size == std::max<std::int64_t>(columns, 1) ||
                                    (size >= 32 && size < columns && std::has_single_bit<std::uint64_t>(size));
  require(has_groups && columns <= quantized::most_columns && (is_half(weights.dtype) || weights.dtype == float32),
          "no weights are '{}'", printable(description));
  return weights;
}

/// Takes its parts out of `arrays`.
Weights assemble(const std::string& name, std::string_view description, NamedArrays& arrays) {
  const Weights stated = parse(description);
  const auto codes = arrays.find(name + ".codes");
  // Before anything is allocated for the shape.
  require(codes != arrays.end() && element_count("its shape", stated.shape) / 2 <= codes->second.nbytes(),
          "its codes are missing, or too few for {}", stated.shape);
  Weights weights =
      Weights::allocate(*stated.format, stated.shape, stated.group_size, stated.dtype, codes->second.device());
  for (const auto& [suffix, member] : parts) {
    const Array& part = weights.*member;
    if (!part.defined()) continue;
    const auto given = arrays.extract(name + std::string(suffix));
    require(given && given.mapped().dtype() == part.dtype() && given.mapped().shape() == part.shape(),
            "its {} must be {} {}", suffix.substr(1), part.dtype(), part.shape());
    part.assign(given.mapped());
  }
  return weights;
}

}  // namespace

PlainWeights to_plain(const NamedWeights& weights, Metadata metadata) {
  // Metadata that was read from one file may be given for another.
  std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with(key_prefix); });
  PlainWeights plain{{}, std::move(metadata)};
  for (const auto& [name, value] : weights) {
    if (const auto* array = std::get_if<Array>(&value)) {
      plain.arrays[name] = *array;
      continue;
    }
    const Weights& own = std::get<QuantizedArray>(value).weights();
    plain.metadata[std::string(key_prefix) + name] = describe(own);
    for (const auto& [suffix, member] : parts) {
      if (!(own.*member).defined()) continue;
      const std::string part = name + std::string(suffix);
      require(!weights.contains(part), "save_dict: '{}' is quantized, and needs the name '{}' for one of its parts",
              printable(name), printable(part));
      plain.arrays[part] = own.*member;
    }
  }
  return plain;
}

NamedWeights from_plain(std::string_view subject, PlainWeights plain) {
  NamedWeights weights;
  for (const auto& [key, description] : plain.metadata) {
    if (!key.starts_with(key_prefix)) continue;
    const std::string name = key.substr(key_prefix.size());
    try {
      require(!plain.arrays.contains(name), "a plain array has the same name");
      weights.emplace(name, QuantizedArray(assemble(name, description, plain.arrays)));
    } catch (const InvalidArgument& reason) {
      fail<FileError>("{}: cannot read the quantized array '{}': {}", subject, printable(name), reason.what());
    }
  }
  weights.insert(plain.arrays.begin(), plain.arrays.end());
  return weights;
}

}  // namespace warploom::ops::quant
