"""Each optimizer's name and own keywords, for the classes of both `warploom.optim` and `warploom.torch`."""

from collections.abc import Iterable
from typing import Any, ClassVar, SupportsFloat


class Keywords:
    """Comes before an `Optimizer` among a class's bases, and hands it the defaults."""

    _name: ClassVar[str]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)


class SGD(Keywords):
    _name = "SGD"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov)
        super().__init__(params, defaults, **options)


class Adam(Keywords):
    _name = "Adam"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)
        super().__init__(params, {**defaults, "decoupled_weight_decay": decoupled_weight_decay}, **options)


class AdamW(Keywords):
    _name = "AdamW"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad), **options
        )


class RMSprop(Keywords):
    _name = "RMSprop"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum, centered=centered)
        super().__init__(params, defaults, **options)


class Adagrad(Keywords):
    _name = "Adagrad"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps)
        super().__init__(params, {**defaults, "initial_accumulator_value": initial_accumulator_value}, **options)


class LAMB(Keywords):
    _name = "LAMB"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay), **options)


class Muon(Keywords):
    _name = "Muon"

    def __init__(
        self,
        params: Iterable[Any],
        lr: SupportsFloat = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        **options: Any,
    ) -> None:
        defaults = dict(lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov, eps=eps)
        iteration = dict(ns_coefficients=ns_coefficients, ns_steps=ns_steps, adjust_lr_fn=adjust_lr_fn)
        super().__init__(params, {**defaults, **iteration}, **options)
