// Trains a network with one hidden layer on 8x8 handwritten digits, and tests it on every fifth image.
//
//     digits [FOLDER]      FOLDER has the two .npy files: examples/digits by default
//     mpirun -np 4 digits  the same, with each process taking a quarter of the training set
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <warploom/warploom.hpp>

namespace wl = warploom;

namespace {

constexpr int pixels = 64, hidden_units = 96, classes = 10, steps = 120;

struct Examples {
  wl::Array images;
  wl::Array labels;
};

/// Every fifth example if `held_out`, else all the others.
Examples subset(const Examples& all, bool held_out) {
  std::vector<std::int32_t> rows;
  for (int row = 0; row < all.labels.size(); ++row) {
    if ((row % 5 == 0) == held_out) rows.push_back(row);
  }
  const wl::Array indices{std::span(rows)};
  return {wl::take(all.images, indices, {.axis = 0}), wl::take(all.labels, indices, {.axis = 0})};
}

Examples share_of(const Examples& all, const wl::dist::Group& group) {
  const auto rows = [&](const wl::Array& x) { return wl::copy(x.slice(0, group.rank(), {}, group.size())); };
  return {rows(all.images), rows(all.labels)};
}

bool same_on_all_ranks(const std::vector<wl::Array>& arrays, const wl::dist::Group& group) {
  return std::ranges::all_of(arrays, [&](const wl::Array& x) {
    const wl::Array everyones = group.all_gather(x);
    return wl::all(wl::equal(everyones, everyones.select(0, 0))).item<bool>();
  });
}

struct Layer {
  Layer(int inputs, int outputs, int seed)
      : weights(wl::random::normal({inputs, outputs}, {.seed = seed, .std = std::sqrt(1.0 / inputs)})),
        bias(wl::zeros({outputs})) {}

  wl::Array operator()(const wl::Array& x, wl::Activation activation = wl::Activation::none) const {
    return wl::gemm(x, weights, {.bias = bias, .activation = activation});
  }

  wl::Array weights;
  wl::Array bias;
};

struct Network {
  Layer first{pixels, hidden_units, 1};
  Layer second{hidden_units, classes, 2};

  std::vector<wl::Array> parameters() const { return {first.weights, first.bias, second.weights, second.bias}; }

  /// The loss, and its gradient for each parameter.
  std::pair<wl::Array, std::vector<wl::Array>> backpropagate(const Examples& batch) const {
    const wl::Array hidden = first(batch.images, wl::Activation::relu);
    const auto [loss, logits_grad] = wl::cross_entropy(second(hidden), batch.labels);
    const wl::Array hidden_grad = wl::relu_backward(wl::matmul(logits_grad, second.weights.T()), hidden);
    return {loss,
            {wl::matmul(batch.images.T(), hidden_grad), wl::sum(hidden_grad, {.axis = 0}),
             wl::matmul(hidden.T(), logits_grad), wl::sum(logits_grad, {.axis = 0})}};
  }

  std::int64_t count_right(const Examples& batch) const {
    const wl::Array guesses = wl::argmax(second(first(batch.images, wl::Activation::relu)), {.axis = 1});
    return wl::sum(wl::equal(guesses, batch.labels)).item<std::int64_t>();
  }
};

void train_and_test(const std::string& folder) {
  const wl::dist::Group group = wl::dist::init();
  const bool reports = group.rank() == 0;
  const wl::Device device = wl::default_device();
  if (reports) std::printf("device: %s (%s)\n", device.str().c_str(), device.info().name.c_str());
  const auto start = std::chrono::steady_clock::now();

  const Examples all{wl::divide(wl::load(folder + "/digits_images.npy"), 16), wl::load(folder + "/digits_labels.npy")};
  const Examples training = subset(all, false), held_out = subset(all, true);
  const Examples share = share_of(training, group);
  // Shares may differ by one example, so each rank's mean is weighted by its size.
  const double weight = 1.0 * group.size() * share.labels.size() / training.labels.size();

  const Network network;
  wl::optim::AdamW optimizer(network.parameters(), {.lr = 0.02, .weight_decay = 0.1, .group = group});
  for (int step = 1; step <= steps; ++step) {
    const auto [loss, gradients] = network.backpropagate(share);
    optimizer.step(gradients, {.grad_scale = 1 / weight});
    if (step % 30 != 0) continue;
    const wl::Array mean_loss = loss * weight;
    group.all_reduce({mean_loss});
    if (reports) std::printf("step %3d: loss %.6f\n", step, mean_loss.item<double>());
  }

  const bool agree = same_on_all_ranks(network.parameters(), group);
  if (!reports) return;
  if (group.size() > 1) std::printf("parameters on %d ranks: %s\n", group.size(), agree ? "identical" : "DIFFERENT");

  const auto right = static_cast<double>(network.count_right(held_out));
  const auto total = static_cast<double>(held_out.labels.size());
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("held-out accuracy: %.1f%% (%.0f of %.0f)\n", 100 * right / total, right, total);
  std::printf("time: %.2f s, with compiling\n", time.count());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    train_and_test(count > 1 ? arguments[1] : "examples/digits");
    return 0;
  } catch (const wl::Error& error) {
    std::fprintf(stderr, "digits: %s\n", error.what());
    return 1;
  }
}
