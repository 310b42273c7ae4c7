"""Optimizer steps in foreach ops, with no wait for the host, for torch.compile to fuse. PyTorch has no LAMB."""

from typing import Any

import torch

LR, DECAY = 1e-3, 0.01


class ForeachOptimizer:
    """With the settings of bench/rows/optim.py. To be compiled, it needs `one` as a tensor on the device."""

    def __init__(self, name: str, params: list[torch.Tensor], one: Any = 1.0) -> None:
        self.params = params
        self.powers = [one * 1, one * 1]  # of Adam's betas
        self.grads = [p.grad for p in params if p.grad is not None]
        self.means = [torch.zeros_like(p) for p in params if name in ("SGD", "AdamW", "LAMB")]
        self.squares = [torch.zeros_like(p) for p in params if name != "SGD"]
        self.step = getattr(self, name.lower())

    def sgd(self) -> None:
        torch._foreach_mul_(self.means, 0.9)
        torch._foreach_add_(self.means, self.grads)
        torch._foreach_add_(self.params, self.means, alpha=-LR)

    def rmsprop(self) -> None:
        torch._foreach_mul_(self.squares, 0.99)
        torch._foreach_addcdiv_(self.params, self.grads, self.roots(0.01, 1e-8), -LR)

    def adagrad(self) -> None:
        torch._foreach_addcdiv_(self.params, self.grads, self.roots(1, 1e-10), -LR)

    def adamw(self) -> None:
        roots, scale = self.moments(1e-8)
        torch._foreach_mul_(self.params, 1 - LR * DECAY)
        torch._foreach_addcdiv_(self.params, torch._foreach_mul(self.means, scale), roots, -LR)

    def lamb(self) -> None:
        # The updates lack the factor `scale`, which the trust ratio would cancel.
        roots, scale = self.moments(1e-6)
        updates = torch._foreach_mul(self.params, DECAY / scale)
        torch._foreach_addcdiv_(updates, self.means, roots)
        weight, update = torch.stack(torch._foreach_norm(self.params)), torch.stack(torch._foreach_norm(updates))
        torch._foreach_mul_(updates, torch.where((weight > 0) & (update > 0), weight / update, scale).unbind())
        torch._foreach_add_(self.params, updates, alpha=-LR)

    def roots(self, weight: float, eps: Any) -> Any:
        """Adds the weighted squares of the gradients to their sums, and gives the denominators."""
        torch._foreach_addcmul_(self.squares, self.grads, self.grads, weight)
        roots = torch._foreach_sqrt(self.squares)
        # Without alpha, PyTorch would fetch a tensor's value to the host.
        torch._foreach_add_(roots, eps, **({"alpha": 1.0} if isinstance(eps, torch.Tensor) else {}))
        return roots

    def moments(self, eps: float) -> tuple[Any, Any]:
        """Updates Adam's moments. Its direction is then `scale * means / roots`."""
        self.powers[0] *= 0.9
        self.powers[1] *= 0.999
        torch._foreach_lerp_(self.means, self.grads, 0.1)
        torch._foreach_mul_(self.squares, 0.999)
        unbias = (1 - self.powers[1]) ** 0.5
        return self.roots(0.001, eps * unbias), unbias / (1 - self.powers[0])
