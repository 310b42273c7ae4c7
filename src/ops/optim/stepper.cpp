#include "ops/optim/stepper.hpp"

#include <algorithm>
#include <utility>

#include "core/element.hpp"
#include "core/require.hpp"
#include "core/warning.hpp"
#include "dist/values.hpp"
#include "ops/optim/muon.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/reduce.hpp"

namespace warploom::ops::optim {
namespace {

using kernel::Arguments;
using kernel::Kernel;

constexpr Streams moments = streams(first_moment, second_moment, extra_moment);
constexpr Streams weights = streams(param, master);

enum class Pass : std::uint8_t { light_update, adam_update, lamb_update, lamb_moments, measure };

/// Measured on an H100 with GPT-2's arrays. Short tiles keep the running workgroups close together in memory; a pass
/// that ends in a reduction, or has more to work out first, takes longer ones to spread that cost.
Sweep plan_sweep(const DeviceInfo& device, Pass pass, Streams reads, Streams writes) {
  // cpu prefetches a short tile's successor, but just ahead in a long one, which makes AdamW 1.4 times as fast on an
  // EPYC.
  if (device.vector_bytes == 0) return {reads, writes, std::min(1024, device.max_workgroup_size), 65536, 1};
  struct Tuning {
    std::string_view threads_name, tile_name, unroll_name;
    int threads, tile, unroll;
  };
  static constexpr Tuning tunings[] = {
      {"optim.threads", "optim.tile", "optim.unroll", 512, 2048, 1},
      {"optim.threads", "optim.tile", "optim.unroll", 512, 4096, 1},
      {"optim.threads", "optim.tile", "optim.unroll", 512, 4096, 1},
      {"optim.lamb.threads", "optim.lamb.tile", "optim.lamb.unroll", 256, 4096, 2},
      {"optim.measure.threads", "optim.measure.tile", "optim.measure.unroll", 512, 32768, 4},
  };
  // With a bulk prefetch, a tile is on its way while its workgroup works things out, so Adam is light too.
  const bool prefetches = device.capabilities.warpgroup_mma && pass <= Pass::adam_update;
  const Tuning& tuning = tunings[static_cast<int>(prefetches ? Pass::light_update : pass)];
  // Finding a bound array costs more than reading its row of a table.
  const int tile = device.capabilities.pointers ? tuning.tile : 2 * tuning.tile;
  static constexpr int all_threads[] = {128, 256, 512};
  const std::span threads(all_threads, device.max_workgroup_size >= 512 ? 3 : 2);
  return {.reads = reads,
          .writes = writes,
          .threads = runtime::choose(tuning.threads_name, std::min(tuning.threads, threads.back()), threads),
          .tile = runtime::choose(tuning.tile_name, tile, {1024, 2048, 4096, 8192, 16384, 32768, 65536}),
          .unroll = runtime::choose(tuning.unroll_name, tuning.unroll, {1, 2, 4}),
          .prefetches = prefetches};
}

/// Whether the last workgroup of a pass joins the norms, which saves a launch. It needs a fence between workgroups.
/// Under Vulkan on an H200, that costs LAMB 4% more than the launch.
bool choose_concluding(const DeviceInfo& device) {
  return device.capabilities.fences && runtime::choose("optim.conclude", device.capabilities.inline_ptx, {0, 1}) != 0;
}

Arguments joined(std::initializer_list<Arguments> parts) {
  Arguments all;
  for (const Arguments& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

void launch_pass(ArraySet& arrays, const Kernel<PassSpec>& kernel, PassSpec spec, const Sweep& sweep,
                 const Arguments& own) {
  arrays.launch(sweep, [&](const WalkSpec& walk, std::int64_t workgroups, Arguments arguments) {
    spec.walk = walk;
    arguments.insert(arguments.end(), own.begin(), own.end());
    kernel.launch(arrays.device(), spec, workgroups, arguments);
  });
}

/// Throws if a capture made the parameter or its state, and has not run yet.
void require_values(const Member& member) {
  for (const Array& plane : member.planes) {
    if (plane.defined()) runtime::note_read(plane);
  }
  runtime::note_read(member.param);
}

/// What tuned plans know a step by. The arrays count as one long array with the dtype of the largest, except that
/// LAMB's plans also depend on the largest's size.
runtime::Values describe_step(Method method, const std::vector<Member>& members, const StepRequest& request) {
  const Array& largest = std::ranges::max_element(members, {}, [](const Member& m) { return m.param.size(); })->param;
  std::vector<std::int64_t> sizes{0};
  for (const Member& member : members) sizes[0] += member.param.size();
  if (method == Method::lamb) sizes.push_back(largest.size());
  const bool measures = request.skip_nonfinite || request.max_grad_norm.has_value();
  return {fmt::format("{} {}{}", to_string(method), largest.dtype(), measures ? " with_norm" : ""), sizes,
          largest.device()};
}

Array cleared(const Shape& shape, DType dtype, Device device) {
  const Array result = empty(shape, {.dtype = dtype, .device = device});
  runtime::upload(result, std::vector<std::byte>(result.nbytes()));
  return result;
}

}  // namespace

Stepper::Stepper(Method method, std::vector<Member> members, const std::vector<Settings>& settings, std::uint32_t seed,
                 dist::Group group)
    : method_(method),
      device_(members.front().param.device()),
      seed_(seed),
      parameters_(method, members),
      settings_(settings),
      group_(std::move(group)) {
  if (std::ranges::any_of(members, [](const Member& m) { return m.param.dtype() == float64; })) real_ = float64;
  has_stepped_.resize(members.size());
  for (const Member& member : members) {
    runtime::Storage* const storage = member.param.view().storage.get();
    lent_.push_back(storage->before_use && member.param.size() != 0 ? storage : nullptr);
  }
  counts_ = cleared({std::ssize(members), 2}, int32, device_);
  arrivals_ = cleared({1}, int32, device_);
  numbers_ = cleared({verdict_length + std::ssize(settings) * Coefficients<double>::count}, real_, device_);
  skipped_ = cleared({}, bool_, device_);
  arrays_ = ArraySet::create(std::move(members));
  if (method == Method::muon) directed_ = ArraySet::create(arrays_->members());
  set_settings(settings);
  if (group_.size() > 1) prepare_averaging();
}

void Stepper::prepare_averaging() {
  std::vector<Member> sources;
  for (const Member& member : members()) {
    const Array& x = member.param;
    description_ +=
        fmt::format("parameter {} as {} {} in the order {}\n", sources.size(), x.dtype(), x.shape(), state_strides(x));
    sources.push_back({.param = x});
  }
  buckets_ = allocate_planes(sources, std::vector(sources.size(), streams(first_moment)));
  packer_ = ArraySet::create(std::move(sources));
}

/// Averaged gradients keep the ranks identical only if they start so. It reads every parameter, and so is done once.
void Stepper::warn_if_ranks_differ() const {
  try {
    group_.require_agreement("first step", [&] {
      std::string text = dist::describe_values(group_, "settings", numbers_.slice(0, verdict_length));
      for (std::size_t i = 0; i < members().size(); ++i)
        text += dist::describe_values(group_, fmt::format("parameter {}", i), members()[i].param);
      return text;
    });
  } catch (const InvalidArgument& difference) {
    warn(fmt::format("{}: the ranks will not stay identical; group.broadcast gives them the same parameters. At the {}",
                     to_string(method_), difference.what()));
  }
}

void Stepper::set_settings(std::span<const Settings> settings, int first_group) {
  constexpr std::int64_t count = Coefficients<double>::count;
  const std::int64_t start = verdict_length + first_group * count;
  const Array destination = numbers_.slice(0, start, start + std::ssize(settings) * count);
  std::vector<std::byte> bytes(destination.nbytes());
  std::byte* next = bytes.data();
  for (const Settings& group : settings) {
    Coefficients<double> c = coefficients(method_, group);
    for (const double* field : c.fields()) {
      write_element(next, real_, *field);
      next += itemsize(real_);
    }
  }
  runtime::upload(destination, bytes);
  std::ranges::copy(settings, settings_.begin() + first_group);
}

Array Stepper::step_counts() const { return counts_.select(1, 0); }
Array Stepper::grad_norm() const { return measured_ ? numbers_.select(0, verdict_norm) : Array(); }
Array Stepper::skipped() const { return measured_ ? skipped_ : Array(); }

void Stepper::step(std::span<const Array> grads, const StepRequest& request) {
  std::vector<Array> unshared;
  run(request, grads, [&](ArraySet& arrays) {
    parameters_.check_request(grads.size(), request);
    if (give_plain_gradients(arrays, grads)) return;
    for (std::size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined()) continue;
      parameters_.check_gradient(i, grads[i]);
      // Kernels may reach all of these through a table of addresses.
      runtime::note_read(grads[i]);
      if (!has_stepped_[i]) require_values(members()[i]);
      has_stepped_[i] = has_stepped_[i] || runtime::Recording::current() == nullptr;
      runtime::note_write(members()[i].param);
      if (!parameters_.overlap(grads[i])) continue;
      if (unshared.empty()) unshared.assign(grads.begin(), grads.end());
      unshared[i] = copy(grads[i]);
    }
    arrays.set_gradients(unshared.empty() ? grads : unshared);
  });
}

bool Stepper::give_plain_gradients(ArraySet& arrays, std::span<const Array> grads) {
  if (!arrays.is_table() || runtime::Recording::current() != nullptr) return false;
  std::vector<std::int64_t> addresses(grads.size(), no_gradient);
  std::vector<runtime::Storage*> reads, writes;
  reads.reserve(grads.size());
  writes.reserve(grads.size());
  for (std::size_t i = 0; i < grads.size(); ++i) {
    runtime::prefetch_ahead(grads, i);
    if (!grads[i].defined()) continue;
    const runtime::View& grad = grads[i].view();
    if (!has_stepped_[i] || !parameters_.is_plain(i, grad) || parameters_.overlap(grads[i])) return false;
    addresses[i] = reinterpret_cast<std::intptr_t>(grad.storage->allocation().handle) + grad.offset;
    if (grad.size != 0) reads.push_back(grad.storage.get());
    if (lent_[i] != nullptr) writes.push_back(lent_[i]);
  }
  runtime::note_uses(reads, false);
  runtime::note_uses(writes, true);
  arrays.set_addresses(addresses);
  return true;
}

void Stepper::step(std::span<const std::int64_t> grad_addresses, const StepRequest& request) {
  run(request, {}, [&](ArraySet& arrays) {
    parameters_.check_request(grad_addresses.size(), request);
    arrays.set_addresses(grad_addresses);
  });
}

void Stepper::run(const StepRequest& request, std::span<const Array> grads,
                  const std::function<void(ArraySet&)>& give_gradients) {
  const runtime::OpEntry entry("optim.step", [&] { return describe_step(method_, members(), request); });
  bool skip_nonfinite = request.skip_nonfinite;
  Scaling scaling;
  std::vector<Array> means;
  if (packer_) {
    // A veto reaches the other ranks as NaN.
    skip_nonfinite |= request.veto.defined();
    group_.require_agreement(to_string(method_), [&] {
      give_gradients(*packer_);
      return fmt::format("{}gradients for the parameters marked {}\nmax_grad_norm {}\nskip_nonfinite {}", description_,
                         packer_->presence(), request.max_grad_norm.value_or(-1), skip_nonfinite);
    });
    if (!std::exchange(compared_values_, true)) warn_if_ranks_differ();
    grads = means = average(given_scaling(request));
  } else {
    give_gradients(*arrays_);
    scaling = given_scaling(request);
  }
  measured_ = skip_nonfinite || request.max_grad_norm.has_value();
  if (measured_) {
    scaling = measure(scaling, request, skip_nonfinite);
  } else if (directed_ || (scaling.spec != GuardSpec{} && !arrays_->is_table())) {
    // A batch has no bindings to spare for the guard's arrays, and Muon reads only a verdict.
    judge(scratch(1), scaling, judge_arguments(0, scaling, -1, false));
    scaling = {.spec = {.judged = true}};
  }
  if (directed_) {
    update_muon(grads, scaling);
  } else {
    update(scaling, request);
  }
  arrays_->finish();
}

Stepper::Scaling Stepper::given_scaling(const StepRequest& request) {
  Scaling scaling;
  if (request.grad_scale && request.grad_scale->is_array()) {
    // A kernel may not write what another workgroup reads.
    const Array& scale = request.grad_scale->array();
    const bool written = parameters_.overlap(scale) || runtime::may_overlap(scale, numbers_);
    scaling.spec.has_scale = true;
    scaling.arguments.emplace_back((written ? copy(scale) : scale).astype(real_));
  } else if (request.grad_scale) {
    scaling.arguments = {1 / request.grad_scale->number().real()};
  }
  if (request.veto.defined()) {
    scaling.spec.has_veto = true;
    scaling.arguments.emplace_back(request.veto.astype(float32));
  }
  return scaling;
}

std::vector<Array> Stepper::average(const Scaling& scaling) {
  launch_pass(*packer_, Kernel("optim_pack", pack_kernel), {.real = real_, .guard = scaling.spec},
              plan_sweep(device_.info(), Pass::light_update, streams(grad), streams(first_moment)),
              joined({{numbers_}, scaling.arguments}));
  packer_->finish();
  group_.all_reduce(buckets_);
  std::vector<Array> means(members().size());
  for (std::size_t i = 0; i < means.size(); ++i) {
    if (packer_->presence()[i] == '1') means[i] = packer_->members()[i].planes[first_moment];
  }
  arrays_->set_gradients(means);
  return means;
}

Stepper::Scaling Stepper::measure(const Scaling& scaling, const StepRequest& request, bool skip_nonfinite) {
  const Sweep sweep = plan_sweep(device_.info(), Pass::measure, streams(grad), 0);
  const int tiles = arrays_->tile_starts(sweep.tile).back();
  const Array norms = scratch(tiles);
  const Arguments verdict =
      judge_arguments(request.join_shards ? 1 : tiles, scaling, request.max_grad_norm.value_or(-1), skip_nonfinite);
  const Kernel kernel("optim_measure", measure_kernel);
  if (!request.join_shards && choose_concluding(device_.info())) {
    launch_pass(*arrays_, kernel, {.real = real_, .guard = scaling.spec, .concludes = true}, sweep,
                joined({{norms, arrivals_}, verdict}));
  } else {
    launch_pass(*arrays_, kernel, {.real = real_}, sweep, {norms});
    const Array joint = request.join_shards ? norm(norms, {.keepdims = true}) : norms;
    if (request.join_shards) request.join_shards(joint);
    judge(joint, scaling, verdict);
  }
  return {.spec = {.judged = true}};
}

Arguments Stepper::judge_arguments(int tiles, const Scaling& scaling, double max_norm, bool skip_nonfinite) const {
  return joined({{tiles, numbers_}, scaling.arguments, {skipped_, max_norm, int{skip_nonfinite}}});
}

void Stepper::judge(const Array& norms, const Scaling& scaling, const Arguments& arguments) const {
  Kernel("optim_judge", judge_kernel)
      .launch(device_, {.real = real_, .guard = scaling.spec}, 1, joined({{norms}, arguments}));
}

Array Stepper::update_lamb_moments(const Scaling& scaling, const StepRequest& request) {
  const Sweep sweep = plan_sweep(device_.info(), Pass::lamb_moments, moments | weights | streams(grad), moments);
  const std::vector<std::int32_t>& starts = arrays_->tile_starts(sweep.tile);
  const Array norms = scratch(2 * std::int64_t{starts.back()});
  Array ratios = empty({std::ssize(members())}, {.dtype = real_, .device = device_});
  const PassSpec spec{
      .real = real_, .guard = scaling.spec, .concludes = !request.join_shards && choose_concluding(device_.info())};
  launch_pass(
      *arrays_, Kernel("optim_lamb_moments", lamb_moments_kernel), spec, sweep,
      joined({{counts_, numbers_}, scaling.arguments, spec.concludes ? Arguments{norms, ratios} : Arguments{norms}}));
  if (spec.concludes) return ratios;
  Array& device_starts = tile_starts_[sweep.tile];
  if (!device_starts.defined()) device_starts = Array(std::span(starts), device_);
  Arguments pairs{norms, device_starts};
  if (request.join_shards) {
    const Array whole = empty({2 * ratios.size()}, {real_, device_});
    Kernel("optim_lamb_norms", array_norms_kernel)
        .launch(device_, {.real = real_}, ratios.size(), joined({pairs, {whole}}));
    request.join_shards(whole);
    pairs = {whole, arange(ratios.size() + 1, {int32, device_})};
  }
  Kernel("optim_lamb_ratios", ratio_kernel).launch(device_, {.real = real_}, ratios.size(), joined({pairs, {ratios}}));
  return ratios;
}

void Stepper::update_muon(std::span<const Array> grads, const Scaling& scaling) {
  MuonNumbers numbers{numbers_.select(0, verdict_factor), numbers_.select(0, verdict_skip), {}};
  for (std::int64_t next = verdict_length; next < numbers_.size();) {
    for (Array* field : numbers.groups.emplace_back().fields()) *field = numbers_.select(0, next++);
  }
  const std::vector<Array> directions = muon_directions(members(), grads, settings_, numbers);
  directed_->set_gradients(directions);
  launch_pass(*directed_, Kernel("optim_update", update_kernel),
              {.method = method_, .real = real_, .guard = scaling.spec},
              plan_sweep(device_.info(), Pass::light_update, weights | streams(grad), weights),
              joined({{counts_, numbers_}, scaling.arguments, {seed_}}));
  directed_->finish();
}

void Stepper::update(const Scaling& scaling, const StepRequest& request) {
  if (method_ == Method::lamb && !request.join_shards && HoldingLamb::accepts(*arrays_, real_) &&
      runtime::choose("optim.lamb.hold", HoldingLamb::suits(*arrays_), {0, 1}) != 0) {
    if (!holding_) {
      const runtime::PausedRecording paused;
      holding_.emplace(*arrays_);
    }
    return holding_->step(*arrays_, counts_, numbers_, scaling.spec, scaling.arguments, seed_);
  }
  Arguments arguments = joined({{counts_, numbers_}, scaling.arguments, {seed_}});
  Streams reads = moments | weights;
  Streams writes = weights;
  if (method_ == Method::lamb) {
    arguments.emplace_back(update_lamb_moments(scaling, request));
  } else {
    reads |= streams(grad);
    writes |= moments;
  }
  const bool is_adam = method_ == Method::adam || method_ == Method::adamw;
  const Pass pass = method_ == Method::lamb ? Pass::lamb_update : is_adam ? Pass::adam_update : Pass::light_update;
  // AdamW differs from Adam only in its coefficients.
  const PassSpec spec{
      .method = method_ == Method::adamw ? Method::adam : method_, .real = real_, .guard = scaling.spec};
  launch_pass(*arrays_, Kernel("optim_update", update_kernel), spec, plan_sweep(device_.info(), pass, reads, writes),
              arguments);
}

/// For norms of tiles. Those of tiles that no launch reaches are 0.
Array Stepper::scratch(std::int64_t length) const {
  const Array norms = empty({length}, {.dtype = real_, .device = device_});
  const bool all_run = arrays_->is_table() || arrays_->presence().find('0') == std::string::npos;
  return all_run ? norms : fill(norms, 0);
}

}  // namespace warploom::ops::optim
