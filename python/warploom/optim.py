"""Optimizers that update all of their arrays together, with PyTorch's keywords, defaults and conventions."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from . import _keywords
from ._core import Array, InvalidArgument, _optim, asarray, dist

__all__ = ["LAMB", "SGD", "Adagrad", "Adam", "AdamW", "Muon", "Optimizer", "ParameterGroup", "RMSprop"]

_SWITCHES = {"amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"}
# Keywords that stand for several settings.
_TUPLES = {"betas": ("beta1", "beta2"), "ns_coefficients": ("ns_a", "ns_b", "ns_c")}
_ADJUSTMENTS = ("original", "match_rms_adamw")
_EXPECTED = {
    "betas": "two numbers",
    "ns_coefficients": "three numbers",
    "adjust_lr_fn": "None, 'original' or 'match_rms_adamw'",
}


def _to_settings(keywords: Mapping[str, Any]) -> dict[str, float]:
    """Keywords as the library names them: `betas` is two settings, and each is a number."""
    settings: dict[str, float] = {}
    for keyword, value in keywords.items():
        try:
            if keyword in _TUPLES:
                settings.update(zip(_TUPLES[keyword], map(float, value), strict=True))
            elif keyword == "adjust_lr_fn":
                settings[keyword] = _ADJUSTMENTS.index(value or "original")
            elif keyword != "params":
                settings[keyword] = float(value)
        except (TypeError, ValueError):
            expected = _EXPECTED.get(keyword, "a number")
            raise InvalidArgument(f"optim: {keyword} must be {expected}, but is {value!r}") from None
    return settings


def _to_keywords(settings: Mapping[str, float]) -> dict[str, Any]:
    keywords: dict[str, Any] = {name: bool(value) if name in _SWITCHES else value for name, value in settings.items()}
    for keyword, names in _TUPLES.items():
        if names[0] in keywords:
            keywords[keyword] = tuple(map(keywords.pop, names))
    if "ns_steps" in keywords:
        keywords.update(ns_steps=int(settings["ns_steps"]), adjust_lr_fn=_ADJUSTMENTS[settings["adjust_lr_fn"] != 0])
    return keywords


def _folded_seed(name: str, seed: int) -> int:
    """The kernels take 32 bits."""
    if not 0 <= seed < 2**64:
        raise InvalidArgument(f"{name}: seed must be in [0, 2^64), but is {seed}")
    high, low = divmod(operator.index(seed), 2**32)  # NumPy's narrow integers cannot meet 2^32
    return high ^ low


def _listed(arrays: Any) -> list[Any]:
    """A lone array is a list of one, not of its rows."""
    if isinstance(arrays, Mapping):
        raise InvalidArgument("optim: expected a list, but got a dict; for named arrays, pass its .values()")
    return [arrays] if hasattr(arrays, "__dlpack__") else list(arrays)


def _parameter(name: str, x: Any) -> Array:
    try:
        return x if isinstance(x, Array) else asarray(x, copy=False)
    except InvalidArgument as error:
        raise InvalidArgument(
            f"{name}: parameters are updated in place, which this {type(x).__name__} cannot be ({error}); "
            "convert it with wl.asarray first, and keep the result"
        ) from None


class ParameterGroup(Mapping[str, Any]):
    """A group's "params" and settings. Assigning to a setting changes it in the optimizer."""

    def __init__(self, native: _optim.Optimizer, number: int, params: Sequence[Array]) -> None:
        self._native = native
        self._number = number
        self._params = tuple(params)

    def _items(self) -> dict[str, Any]:
        return {"params": self._params, **_to_keywords(self._native.settings(self._number))}

    def __getitem__(self, keyword: str) -> Any:
        return self._items()[keyword]

    def __setitem__(self, keyword: str, value: Any) -> None:
        if keyword == "params":
            raise InvalidArgument("optim: a group's params are fixed when the optimizer is made")
        self._native.update_settings(self._number, _to_settings({keyword: value}))

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def __repr__(self) -> str:
        return repr({**self, "params": f"<{len(self._params)} arrays>"})


class Optimizer:
    """What the optimizers have in common, including these keywords.

    `params` is a list of arrays, or of dicts that each hold "params" and the settings in which that group differs.
    16-bit parameters are updated in float32 `master_weights`, or with `stochastic_rounding` (from `seed`) without a
    copy. With a `group` from `wl.dist.init()`, each step first averages the gradients over its ranks.
    """

    _name: ClassVar[str]

    def __init__(
        self,
        params: Iterable[Any],
        defaults: Mapping[str, Any],
        *,
        maximize: bool = False,
        master_weights: bool = True,
        stochastic_rounding: bool = False,
        seed: int = 0,
        group: dist.Group | None = None,
    ) -> None:
        name = self._name
        entries = _listed(params)
        groups = entries if entries and all(isinstance(entry, Mapping) for entry in entries) else [{"params": entries}]
        if not all("params" in keywords for keywords in groups):
            raise InvalidArgument(f"{name}: every parameter group needs 'params'")
        arrays = [[_parameter(name, x) for x in _listed(keywords["params"])] for keywords in groups]
        self._native = _optim.Optimizer(
            name,
            [(members, _to_settings(keywords)) for members, keywords in zip(arrays, groups)],
            _to_settings({**defaults, "maximize": maximize}),
            master_weights,
            stochastic_rounding,
            _folded_seed(name, seed),
            group,
        )
        self._options = dict(master_weights=master_weights, stochastic_rounding=stochastic_rounding, group=group)
        self.param_groups = tuple(ParameterGroup(self._native, i, members) for i, members in enumerate(arrays))

    def step(
        self,
        grads: Iterable[Any],
        grad_scale: Any = None,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool = False,
    ) -> None:
        """Updates the parameters in place. `grads` has an array or None for each, group after group, and is only read.

        The gradients are divided by `grad_scale` (a number or device array), averaged over the group, tested for
        infinities and NaN if `skip_nonfinite`, then scaled so that their joint norm is at most `max_grad_norm`.
        """
        self._native.step(_listed(grads), grad_scale, max_grad_norm, skip_nonfinite)

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self._native.settings(0)["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        self._native.set_lr(float(lr))

    @property
    def grad_norm(self) -> Array | None:
        """The norm before clipping, if the last step clipped or tested. The next such step overwrites it."""
        return self._native.grad_norm()

    @property
    def skipped(self) -> Array | None:
        """Whether the last step was skipped, if it clipped or tested. The next such step overwrites it."""
        return self._native.skipped()

    def state_dict(self) -> dict[str, Any]:
        """The state and settings, arranged as in PyTorch. The arrays are the optimizer's own, not copies."""
        native = self._native.state_dict()
        numbers = iter(range(len(native.state)))
        groups = [{**group, "params": [next(numbers) for _ in group["params"]]} for group in self.param_groups]
        return {
            "optimizer": self._name,
            "seed": native.seed,
            "state": dict(enumerate(native.state)),
            "param_groups": groups,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies what `state_dict` returned. If it does not fit, nothing changes."""
        try:
            groups = state_dict["param_groups"]
            native = _optim.StateDict(
                state_dict["optimizer"],
                [dict(state_dict["state"][number]) for group in groups for number in group["params"]],
                [_to_settings(group) for group in groups],
                [len(group["params"]) for group in groups],
                state_dict["seed"],
            )
        except KeyError as missing:
            raise InvalidArgument(f"{self._name}: the state lacks the entry {missing}") from None
        self._native.load_state_dict(native)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the parameters, state and settings to one .safetensors file, by rename."""
        self._native.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Restores them in place. A file that is damaged, newer or for other arrays changes nothing."""
        self._native.load(path)

    def __getstate__(self) -> tuple[Any, ...]:
        return [dict(group) for group in self.param_groups], self._options, self.state_dict()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        groups, options, state_dict = state
        Optimizer.__init__(self, groups, {}, **options)
        self.load_state_dict(state_dict)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self.param_groups))})"


class SGD(_keywords.SGD, Optimizer):
    """Stochastic gradient descent, with momentum if asked. `Optimizer` describes the other keywords."""


class Adam(_keywords.Adam, Optimizer):
    """Adam, whose weight decay joins the gradient unless decoupled. `Optimizer` describes the other keywords."""


class AdamW(_keywords.AdamW, Optimizer):
    """Adam with decoupled weight decay. `Optimizer` describes the other keywords."""


class RMSprop(_keywords.RMSprop, Optimizer):
    """RMSprop; the centered variance is clamped at 0. `Optimizer` describes the other keywords."""


class Adagrad(_keywords.Adagrad, Optimizer):
    """Adagrad. `Optimizer` describes the other keywords."""


class LAMB(_keywords.LAMB, Optimizer):
    """Adam's update with weight decay, scaled to each array's norm. `Optimizer` describes the other keywords."""


class Muon(_keywords.Muon, Optimizer):
    """Momentum that is orthogonalized, for matrices. `Optimizer` describes the other keywords."""
