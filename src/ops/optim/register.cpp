#include "ops/families.hpp"
#include "warploom/optim.hpp"

namespace warploom::ops {

void register_optim(runtime::OpTable& table) {
  for (const std::string name : {"SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB", "Muon"}) {
    const auto first_step = [name](const registry::Call& call) {
      optim::Optimizer optimizer(name, {{{call.array("param")}}}, {{"lr", call.real("lr")}});
      optim::StepOptions options{.skip_nonfinite = call.boolean("skip_nonfinite")};
      if (call.has("max_grad_norm")) options.max_grad_norm = call.real("max_grad_norm");
      optimizer.step({call.array("grad")}, options);
      return registry::Results{call.array("param")};
    };
    table.add(
        {.name = "optim." + name,
         .signature = "param: array, grad: array, lr: float = 0.1, max_grad_norm: float = None, "
                      "skip_nonfinite: bool = False",
         .summary = "The first step of a new " + name + " optimizer, in place. It stands for that class's kernels.",
         .run = first_step,
         .example = name == "Muon" ? "param=256x256 grad=256x256" : "param=1048576 grad=1048576",
         .is_function = false});
  }
}

}  // namespace warploom::ops
