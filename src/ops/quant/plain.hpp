#pragma once

#include "warploom/quant.hpp"

// Quantized weights as plain arrays and text, which a safetensors file or a pickle can hold. docs/quantization.md
// describes the form.
namespace warploom::ops::quant {

using warploom::quant::NamedWeights;

struct PlainWeights {
  NamedArrays arrays;
  Metadata metadata;
};

PlainWeights to_plain(const NamedWeights& weights, Metadata metadata);
/// Throws FileError, whose message starts with `subject`, if a description does not fit its arrays.
NamedWeights from_plain(std::string_view subject, PlainWeights plain);

}  // namespace warploom::ops::quant
