#include "warploom/optim.hpp"

#include <gtest/gtest.h>

#include "warploom/copy.hpp"

namespace warploom::optim {
namespace {

Array number(double value) { return fill(empty({1}, {.device = "cpu"}), value); }

Settings settings_of(const Optimizer& optimizer) { return optimizer.settings().front(); }

TEST(Optim, OptionsHaveTheDefaultsOfTheKeywords) {
  const Array p = number(0);
  const auto by_name = [&](std::string_view name) { return settings_of(Optimizer(name, {{.params = {p}}})); };
  EXPECT_EQ(settings_of(SGD({p})), by_name("SGD"));
  EXPECT_EQ(settings_of(Adam({p})), by_name("Adam"));
  EXPECT_EQ(settings_of(AdamW({p})), by_name("AdamW"));
  EXPECT_EQ(settings_of(RMSprop({p})), by_name("RMSprop"));
  EXPECT_EQ(settings_of(Adagrad({p})), by_name("Adagrad"));
  EXPECT_EQ(settings_of(LAMB({p})), by_name("LAMB"));
}

TEST(Optim, OptionsReachTheirSettings) {
  const RMSprop optimizer(
      {number(0)},
      {.lr = 1, .alpha = 0.5, .eps = 2, .weight_decay = 3, .momentum = 4, .centered = true, .maximize = true});
  const Settings want{{"lr", 1},       {"alpha", 0.5},  {"eps", 2},     {"weight_decay", 3},
                      {"momentum", 4}, {"centered", 1}, {"maximize", 1}};
  EXPECT_EQ(settings_of(optimizer), want);
}

TEST(Optim, GroupsOverrideOptionsAndUndefinedGradientsAreSkipped) {
  const Array a = number(1);
  const Array b = number(1);
  SGD optimizer({{.params = {a}}, {.params = {b}, .settings = {{"lr", 0.5}}}}, {.lr = 0.25});
  optimizer.step({number(2), number(2)}, {.grad_scale = 2});
  optimizer.step({number(2), {}}, {.grad_scale = number(4)});
  EXPECT_EQ(a.item<float>(), 0.625f);
  EXPECT_EQ(b.item<float>(), 0.5f);
  EXPECT_FALSE(optimizer.grad_norm().defined());
}

}  // namespace
}  // namespace warploom::optim
