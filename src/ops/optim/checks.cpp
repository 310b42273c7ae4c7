#include "ops/optim/checks.hpp"

#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::optim {
namespace {

using Extent = ParameterChecks::Extent;

Extent extent_of(const Array& x) {
  const runtime::View& view = x.view();
  if (!view.context->info().capabilities.pointers) {
    const auto buffer = reinterpret_cast<std::uintptr_t>(view.storage.get());
    return {{buffer, view.begin}, {buffer, view.end}};
  }
  const auto base = reinterpret_cast<std::intptr_t>(view.storage->allocation().handle);
  return {{0, base + view.begin}, {0, base + view.end}};
}

/// Empty where arrays hold no data.
std::vector<Extent> sorted_extents(std::span<const Member> members) {
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Array& x = members[i].param;
    if (x.size() == 0 || x.device().info().offline) continue;
    extents.push_back(extent_of(x));
    extents.back().parameter = i;
  }
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  return extents;
}

bool has_gaps(const Array& x) { return x.view().end - x.view().begin > x.nbytes(); }

}  // namespace

void check_parameters(Method method, std::span<const Member> members) {
  const std::string_view op = to_string(method);
  require(!members.empty(), "{}: there are no parameters", op);
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Array& x = members[i].param;
    require(x.defined(), "{}: parameter {} is not an array", op, i);
    const Device device = members.front().param.device();
    require(x.device() == device,
            "{}: the parameters must be on one device, but the first is on {} and parameter {} on {}", op, device, i,
            x.device());
    require(is_floating(x.dtype()),
            "{}: parameters must be float16, bfloat16, float32 or float64, but parameter {} is {}", op, i, x.dtype());
    require_arithmetic(op, device, x.dtype());
    require(method != Method::muon || x.ndim() == 2,
            "Muon: parameters must be matrices, but parameter {} is {}; give the others to AdamW", i, x.shape());
    require_writable(op, x);
    const std::int64_t state_bytes = x.size() * itemsize(compute_dtype(x.dtype()));
    require<Unsupported>(state_bytes <= device.info().max_buffer_bytes,
                         "{}: parameter {} needs {} bytes at full precision, but {} binds at most {}; split it", op, i,
                         state_bytes, device, device.info().max_buffer_bytes);
  }
  // Views with gaps, such as two sets of columns, may interleave without sharing an element.
  const std::vector<Extent> extents = sorted_extents(members);
  for (std::size_t i = 1; i < extents.size(); ++i) {
    const Extent& a = extents[i - 1];
    const Extent& b = extents[i];
    require(b.begin >= a.end || (b.begin != a.begin && has_gaps(members[a.parameter].param)),
            "{}: parameters must not share memory, but {} and {} do; list a shared array once", op, a.parameter,
            b.parameter);
  }
}

ParameterChecks::ParameterChecks(Method method, std::span<const Member> members)
    : op_(to_string(method)), context_(members.front().param.view().context), extents_(sorted_extents(members)) {
  for (const Member& member : members) {
    const Array& x = params_.emplace_back(member.param);
    const Strides strides = state_strides(x);
    layouts_.push_back(static_cast<std::int64_t>(x.dtype()));
    for (int axis = 0; axis < x.ndim(); ++axis) layouts_.insert(layouts_.end(), {x.shape(axis), strides[axis]});
    layout_starts_.push_back(layouts_.size());
  }
  for (std::size_t i = 1; i < extents_.size(); ++i) extents_[i].end = std::max(extents_[i].end, extents_[i - 1].end);
}

void ParameterChecks::check_request(std::size_t gradients, const warploom::optim::StepOptions& options) const {
  require(gradients == params_.size(), "{}.step: there are {} parameters but {} gradients", op_, params_.size(),
          gradients);
  const double max_norm = options.max_grad_norm.value_or(0);
  require(max_norm >= 0, "{}.step: max_grad_norm must be 0 or more, but is {}", op_, max_norm);
  if (!options.grad_scale) return;
  if (!options.grad_scale->is_array()) {
    const Scalar scale = options.grad_scale->number();
    require(std::isfinite(scale.real()) && scale.real() != 0 && scale.imag() == 0,
            "{}.step: grad_scale must be real, finite and not 0, but is {}", op_, scale.real());
    return;
  }
  const Array& scale = options.grad_scale->array();
  const Device device = params_.front().device();
  require(scale.size() == 1 && !is_complex(scale.dtype()) && scale.device() == device,
          "{}.step: grad_scale must be one real number on {}, but is {} {} on {}", op_, device, scale.dtype(),
          scale.shape(), scale.device());
}

void ParameterChecks::check_gradient(std::size_t i, const Array& gradient) const {
  const runtime::View& wanted = params_[i].view();
  const runtime::View& given = gradient.view();
  require(given.shape == wanted.shape, "{}.step: gradient {} is {}, but its parameter is {}", op_, i, given.shape,
          wanted.shape);
  if (given.context != wanted.context) {
    fail("{}.step: gradient {} is on {}, but its parameter is on {}", op_, i, gradient.device(), params_[i].device());
  }
  if (given.dtype == wanted.dtype) return;
  require(is_floating(given.dtype), "{}.step: gradients must be real floating-point, but gradient {} is {}", op_, i,
          given.dtype);
  require_arithmetic(op_, gradient.device(), given.dtype);
}

bool ParameterChecks::is_plain(std::size_t i, const runtime::View& gradient) const {
  const std::span layout(layouts_.data() + layout_starts_[i], layouts_.data() + layout_starts_[i + 1]);
  if (gradient.context != context_ || layout[0] != static_cast<std::int64_t>(gradient.dtype) ||
      std::ssize(layout) != 1 + 2 * gradient.shape.size()) {
    return false;
  }
  for (int axis = 0; axis < gradient.shape.size(); ++axis) {
    const std::int64_t length = layout[1 + 2 * axis], stride = layout[2 + 2 * axis];
    if (gradient.shape[axis] != length || (length > 1 && gradient.strides[axis] != stride)) return false;
  }
  return true;
}

bool ParameterChecks::overlap(const Array& x) {
  if (extents_.empty() || x.size() == 0) return false;
  const Extent extent = extent_of(x);
  const auto begins_before = [&](const Extent& other) { return other.begin < extent.end; };
  const bool has_same_rank = (last_rank_ == 0 || begins_before(extents_[last_rank_ - 1])) &&
                             (last_rank_ == extents_.size() || !begins_before(extents_[last_rank_]));
  if (!has_same_rank) last_rank_ = std::ranges::partition_point(extents_, begins_before) - extents_.begin();
  return last_rank_ != 0 && extents_[last_rank_ - 1].end > extent.begin;
}

}  // namespace warploom::ops::optim
