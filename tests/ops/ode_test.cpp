#include "warploom/ode.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "warploom/elementwise.hpp"

namespace {

namespace wl = warploom;

TEST(Ode, TakesAGenericLambda) {
  const auto spring = [](auto /*t*/, auto y, auto p) { return std::array{y[1], -p[0] * y[0]}; };
  const wl::Array y0(std::vector{1.0, 0.0}, wl::Device("cpu"));
  const wl::Array stiffness(std::vector{1.0, 4.0}, {2, 1}, "cpu");
  const wl::ode::Solution solution =
      wl::ode::solve(spring, y0, {0, 1}, {.params = stiffness, .rtol = 1e-9, .atol = 1e-9, .t_eval = {0.5}});
  EXPECT_NEAR(solution.y.to_vector<double>()[0], std::cos(1), 1e-8);
  EXPECT_NEAR(solution.y.to_vector<double>()[2], std::cos(2), 1e-8);
  EXPECT_NEAR(solution.ys.to_vector<double>()[2], std::cos(1), 1e-8);
  EXPECT_EQ(solution.status.to_vector<int>(), std::vector({0, 0}));
}

TEST(Ode, LooksUpACapturedTable) {
  const wl::Array ramp(std::vector{0.0F, 2.0F}, wl::Device("cpu"));
  const auto f = [&](auto t, auto /*y*/, auto /*p*/) { return std::vector{wl::interp(t, ramp, ramp)}; };
  EXPECT_NEAR(wl::ode::solve(f, ramp.slice(0, 0, 1), {0, 3}, {.method = "rk4", .dt = 0.5}).y.item<float>(), 4, 1e-6);
}

TEST(Ode, TakesEventsSpansAndSensitivities) {
  const auto fall = [](auto /*t*/, auto y, auto p) { return std::array{y[1], -p[0]}; };
  const wl::ode::Event bounce{
      .g = [](auto /*t*/, auto y, auto /*p*/) { return y[0]; },
      .action = wl::ode::as_right_hand_side([](auto /*t*/, auto y, auto /*p*/) { return std::array{y[0], -y[1]}; })};
  const wl::Array y0(std::vector{1.0, 0.0}, wl::Device("cpu"));
  const wl::Array spans(std::vector{0.0, 0.5, 0.0, 2.0}, {2, 2}, "cpu");
  const wl::Array gravity(std::vector{2.0}, wl::Device("cpu"));
  const wl::ode::Solution solution = wl::ode::solve(
      fall, y0, spans, {.params = gravity, .method = "rodas5", .events = {bounce}, .sensitivities = true});
  EXPECT_EQ(solution.event_counts.to_vector<int>(), std::vector({0, 1}));
  EXPECT_NEAR(solution.y.to_vector<double>()[2], 1, 1e-9);
  EXPECT_NEAR(solution.dy_dparams.to_vector<double>()[0], -0.125, 1e-9);
  EXPECT_EQ(solution.success().astype(wl::int32).to_vector<int>(), std::vector({1, 1}));
}

TEST(Ode, ASolutionUnpacksIntoFive) {
  const auto drift = [](auto /*t*/, auto /*y*/, auto /*p*/) { return std::array{1}; };
  auto [y, ys, t, steps, status] = wl::ode::solve(drift, wl::Array(std::vector{0.0}, wl::Device("cpu")), {0, 2});
  EXPECT_NEAR(y.item<double>(), t.item<double>(), 1e-12);
  EXPECT_EQ(status.item<int>(), 0);
}

TEST(Ode, SolvesASystemOfArrays) {
  const wl::Array y0(std::vector{1.0}, wl::Device("cpu"));
  const auto decay = [](double /*t*/, const wl::Array& y) { return -y; };
  EXPECT_NEAR(wl::ode::solve_system(decay, y0, {0, 1}, {.rtol = 1e-6}).y.item<double>(), std::exp(-1), 1e-6);
}

}  // namespace
