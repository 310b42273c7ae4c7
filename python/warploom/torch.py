"""The optimizers as `torch.optim.Optimizer`s, and functions of tensors that autograd follows."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch.utils.dlpack import from_dlpack

from . import _keywords, _torch_shards
from ._core import Array, InvalidArgument, Unsupported, _optim, dist
from ._torch_devices import on_current_stream, our_device
from ._torch_functions import attention, cross_entropy, fuse, layer_norm, rms_norm
from .optim import _folded_seed, _to_settings

__all__ = [
    "LAMB",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Muon",
    "Optimizer",
    "RMSprop",
    "attention",
    "cross_entropy",
    "fuse",
    "layer_norm",
    "rms_norm",
]

_State = dict[str, Any]
_Settings = dict[str, float]
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _state_dtype(param: torch.Tensor) -> torch.dtype:
    return torch.promote_types(param.dtype, torch.float32)


def _laid_out_for(param: torch.Tensor, strides: tuple[int, ...], value: torch.Tensor | float) -> torch.Tensor:
    """The value as the kernels need it: itself if it is so already."""
    dtype = _state_dtype(param)
    wanted = (dtype, param.device, strides, False)
    if isinstance(value, torch.Tensor) and (value.dtype, value.device, value.stride(), value.is_neg()) == wanted:
        return value
    result = torch.empty_strided(param.shape, strides, dtype=dtype, device=param.device)
    return result.copy_(value) if isinstance(value, torch.Tensor) else result.fill_(value)


class _Plan:
    """All that stays the same from step to step, and the means to notice when it has not."""

    def __init__(self, optimizer: "Optimizer", settings: list[_Settings]) -> None:
        self.settings = settings
        # As in PyTorch, a parameter has no state until it has had a gradient.
        self.idle: list[torch.Tensor] = []
        entries: dict[torch.device, list[tuple[torch.Tensor, _State, int]]] = {}
        for number, group in enumerate(optimizer.param_groups):
            for param in group["params"]:
                if param.grad is None and not optimizer.state.get(param):
                    self.idle.append(param)
                    continue
                entries.setdefault(param.device, []).append(
                    (param, optimizer._prepare_state(param, settings[number]), number)
                )
        params = [param for members in entries.values() for param, _, _ in members]
        self.join_shards = _torch_shards.norm_joiner(optimizer._name, params)
        # The steppers see this rank's part of a sharded parameter as a tensor of its own.
        self.shards = {param: _torch_shards.local(param) for param in params if _torch_shards.is_sharded(param)}
        self.owners = {id(part): param for param, part in self.shards.items()}
        self.steppers = {device: self._stepper(optimizer, device, members) for device, members in entries.items()}
        self.containers = self._containers(optimizer)
        self.watch = _optim.Watch([*self.containers, *optimizer.state.values()])

    @staticmethod
    def _containers(optimizer: "Optimizer") -> list[Any]:
        return [optimizer.state, *(group["params"] for group in optimizer.param_groups)]

    def _stepper(
        self, optimizer: "Optimizer", device: torch.device, entries: list[tuple[torch.Tensor, _State, int]]
    ) -> _optim.TensorStepper:
        with on_current_stream(device):
            stepper = _optim.TensorStepper(
                optimizer._name,
                our_device(device),
                [(self.shards.get(param, param), state, number) for param, state, number in entries],
                self.settings,
                optimizer.stochastic_rounding,
                optimizer.seed,
                optimizer.group,
            )
            counts = from_dlpack(stepper.step_counts())
        for (param, _, _), count in zip(entries, counts.unbind()):
            state = optimizer.state[param]
            if "step" in state:
                count.copy_(torch.as_tensor(state["step"]).reshape(()))
            state["step"] = count
        return stepper

    def serves(self, optimizer: "Optimizer", settings: list[_Settings]) -> bool:
        """Whether it can take this step. If so, it now has these settings."""
        if not (
            list(map(id, self._containers(optimizer))) == list(map(id, self.containers))
            and self.watch.unchanged()
            and all(param.grad is None for param in self.idle)
            and all(_torch_shards.local(param).data_ptr() == part.data_ptr() for param, part in self.shards.items())
            and all(stepper.is_current() for stepper in self.steppers.values())
        ):
            return False
        if settings != self.settings:
            self.settings = []
            for device, stepper in self.steppers.items():
                with on_current_stream(device):
                    if not stepper.set_settings(settings):
                        return False
            self.settings = settings
        return True

    def step(self, device: torch.device, *arguments: Any) -> list[torch.Tensor]:
        """Returns the parameters that had gradients."""
        with on_current_stream(device):
            for param, part in self.shards.items():
                part.grad = _torch_shards.local_like(param, param.grad)
            updated = self.steppers[device].step(*arguments, self.join_shards)  # type: ignore[call-arg]
        for part in self.shards.values():
            part.grad = None
        return [self.owners.get(id(x), x) for x in updated] if self.owners else updated


class Optimizer(torch.optim.Optimizer):
    """What the optimizers have in common, including these keywords.

    `fused`, `foreach` and `capturable` are accepted and change nothing. 16-bit parameters have float32 state, and are
    updated in float32 `master_weights`, or with `stochastic_rounding` (from `seed`) without a copy. With a `group` from
    `warploom.dist.init()`, each step first averages the gradients over its ranks.
    """

    _name: ClassVar[str]
    # Keys of every group that no keyword sets, and that PyTorch's other classes read.
    _fixed: ClassVar[dict[str, Any]] = {}
    # GradScaler then leaves unscaling and skipping to the step, and never waits for the device.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        params: Iterable[Any],
        defaults: Mapping[str, Any],
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        master_weights: bool = True,
        stochastic_rounding: bool = False,
        seed: int = 0,
        group: dist.Group | None = None,
    ) -> None:
        if differentiable:
            raise Unsupported(f"{self._name}: autograd cannot see through a step, so differentiable must be False")
        self.master_weights = master_weights
        self.stochastic_rounding = stochastic_rounding
        self.seed = _folded_seed(self._name, seed)
        self.group = group
        self._keywords = (*defaults, "maximize")
        self._plan: _Plan | None = None
        # By the id of their parameter, the step counts in state dicts that are still in use.
        self._host_counts: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        ignored = dict(foreach=foreach, fused=fused, capturable=capturable, differentiable=False)
        super().__init__(params, {**defaults, "maximize": maximize, **ignored, **self._fixed})

    def __getstate__(self) -> dict[str, Any]:
        own = ("master_weights", "stochastic_rounding", "seed", "group", "_keywords")
        return {**super().__getstate__(), **{name: getattr(self, name) for name in own}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._plan = None
        self._host_counts = weakref.WeakValueDictionary()
        for group in self.param_groups:
            group.update(self._fixed)

    def _settings(self, group: Mapping[str, Any]) -> _Settings:
        return _to_settings({keyword: group[keyword] for keyword in self._keywords})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            _optim.check_settings(self._name, self._settings({**self.defaults, **param_group}), is_new=True)
        super().add_param_group(param_group)

    def _check_shapes(self, param: torch.Tensor, state: _State, names: Iterable[str]) -> None:
        for name in names:
            if state.get(name) is not None and state[name].shape != param.shape:
                raise InvalidArgument(
                    f"{self._name}: '{name}' is {list(state[name].shape)}, but its parameter is {list(param.shape)}"
                )

    def _initial_state(self, param: torch.Tensor, settings: _Settings) -> dict[str, float]:
        if param.dtype not in _FLOATS:
            raise Unsupported(
                f"{self._name}: parameters must be float16, bfloat16, float32 or float64, not {param.dtype}"
            )
        return _optim.initial_state(
            self._name,
            settings,
            str(param.dtype).removeprefix("torch."),
            self.master_weights and not self.stochastic_rounding,
        )

    def _prepare_state(self, param: torch.Tensor, settings: _Settings) -> _State:
        """Creates what is missing and converts what is not as the kernels need it. Returns the tensors for them."""
        if param.device.type not in ("cpu", "cuda") or param.layout != torch.strided:
            raise Unsupported(
                f"{self._name}: only dense tensors on cpu and cuda can be shared, not {param.layout} on {param.device}"
            )
        initial: dict[str, Any] = self._initial_state(param, settings)
        if "master_weights" in initial:
            initial["master_weights"] = param
        state = self.state[param]
        self._check_shapes(param, state, initial)
        part, parts = _torch_shards.local(param), {}
        strides = _optim.state_strides(part, our_device(param.device))
        for name, value in initial.items():
            if state.get(name) is None and (self._name, name) == ("SGD", "momentum_buffer"):
                state.pop("step", None)  # its first step fills the buffer
            given = _torch_shards.local_like(param, value if state.get(name) is None else state[name])
            parts[name] = _laid_out_for(part, strides, given)
            state[name] = _torch_shards.sharded_like(param, parts[name])
        return parts

    @torch.compiler.disable  # type: ignore[untyped-decorator, unused-ignore]
    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool = False,
    ) -> Any:
        """Takes a step on the current stream, and never changes the gradients.

        `max_grad_norm` clips them as `clip_grad_norm_` would, and `skip_nonfinite` skips the step if any is not finite.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        settings = [self._settings(group) for group in self.param_groups]
        if self._plan is None or not self._plan.serves(self, settings):
            self._plan = None
            with torch.no_grad():
                self._plan = _Plan(self, settings)
        plan = self._plan
        if len(plan.steppers) > 1 and (max_grad_norm is not None or skip_nonfinite):
            raise Unsupported(f"{self._name}.step: max_grad_norm and skip_nonfinite need all parameters on one device")
        for device in plan.steppers:
            grad_scale, found_inf = self._from_scaler("grad_scale", device), self._from_scaler("found_inf", device)
            updated = plan.step(device, grad_scale, found_inf, max_grad_norm, skip_nonfinite)
            torch.autograd.graph.increment_version(updated)
            if self._host_counts:
                self._advance_host_counts(updated, may_have_skipped=skip_nonfinite or found_inf is not None)
        return loss

    def _advance_host_counts(self, updated: list[torch.Tensor], may_have_skipped: bool) -> None:
        """As in PyTorch, a state dict holds the live state, so its counts must keep up with its moments."""
        pairs = [(count, param) for param in updated if (count := self._host_counts.get(id(param))) is not None]
        if not pairs:
            return
        counts = [count for count, _ in pairs]
        if may_have_skipped:  # only the device knows, so this waits for it
            steps = torch.stack([self.state[param]["step"] for _, param in pairs]).cpu()
            torch._foreach_copy_(counts, steps.unbind())
        else:
            torch._foreach_add_(counts, 1)

    def _from_scaler(self, name: str, device: torch.device) -> torch.Tensor | None:
        """GradScaler sets these attributes for the length of a step."""
        value = getattr(self, name, None)
        return None if value is None else torch.as_tensor(value, device=device).resolve_neg()

    def _outcome(self, read: Callable[[_optim.TensorStepper], Array | None]) -> torch.Tensor | None:
        outcome = next(map(read, self._plan.steppers.values()), None) if self._plan else None
        return None if outcome is None else from_dlpack(outcome).clone()

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """The gradients' norm before clipping, if the last step had `max_grad_norm` or `skip_nonfinite`."""
        return self._outcome(_optim.TensorStepper.grad_norm)

    @property
    def skipped(self) -> torch.Tensor | None:
        """Whether the last step was skipped, if it had `max_grad_norm` or `skip_nonfinite`."""
        return self._outcome(_optim.TensorStepper.skipped)

    def state_dict(self) -> dict[str, Any]:
        """As PyTorch's own class has it, with step counts as floats on the host."""

        # It runs ahead of the user's hooks, which may give the result any form.
        def export(_: torch.optim.Optimizer, result: dict[str, Any]) -> None:
            for group, saved in zip(self.param_groups, result["param_groups"]):
                for param, key in zip(group["params"], saved["params"]):
                    if "step" in result["state"].get(key, ()):
                        result["state"][key] = self._exported(param, result["state"][key])
                    elif unused := self._unused_state(param, group):
                        result["state"][key] = unused

        with self.register_state_dict_post_hook(export, prepend=True):
            return super().state_dict()

    def _unused_state(self, param: torch.Tensor, group: Mapping[str, Any]) -> _State:
        """What PyTorch's class keeps for a parameter that has had no gradient."""
        return {}

    def _exported(self, param: torch.Tensor, state: _State) -> _State:
        count = int(state["step"])
        dtype = torch.float32 if count < 2**24 else torch.float64
        on_host = self._host_counts.get(id(param))
        if on_host is None or on_host.dtype != dtype:
            with torch.inference_mode(False):  # later steps write to it
                on_host = self._host_counts[id(param)] = torch.empty((), dtype=dtype, device="cpu")
        exported = {**state, "step": on_host.fill_(count)}
        if self._name == "SGD" and count == 0:
            exported.pop("momentum_buffer", None)
        return exported

    def _imported(self, param: torch.Tensor, saved: _State, settings: _Settings) -> _State:
        names = self._initial_state(param, settings)
        self._check_shapes(param, saved, names)
        missing = [name for name in names if name not in saved and name not in ("master_weights", "momentum_buffer")]
        if saved and missing:
            raise InvalidArgument(f"{self._name}: the state lacks {missing}; it has {list(saved)}")
        state = dict(saved)
        for name in names:
            if saved.get(name) is not None:
                state[name] = saved[name].detach().to(param.device, _state_dtype(param), copy=True)
        # PyTorch's SGD counts no steps: it has taken its first if it has a buffer.
        least = int(self._name == "SGD" and saved.get("momentum_buffer") is not None)
        if saved:
            state["step"] = torch.tensor(max(int(saved.get("step", 0)), least), device="cpu")
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes our state or that of PyTorch's own class. If it does not fit, nothing changes."""
        states: dict[torch.Tensor, _State] = {}

        # The base class would round the state to its parameter's dtype, so it is taken out first and put back after.
        def take_out(_: torch.optim.Optimizer, loaded: dict[str, Any]) -> dict[str, Any]:
            groups = [{**self.defaults, **group} for group in loaded["param_groups"]]
            rest = dict(loaded["state"])
            for own, group in zip(self.param_groups, groups):
                settings = self._settings(group)
                _optim.check_settings(self._name, settings, is_new=False)
                for param, key in zip(own["params"], group["params"]):
                    if key in rest:
                        states[param] = self._imported(param, rest.pop(key), settings)
            return {**loaded, "state": rest, "param_groups": groups}

        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(states), prepend=True),
        ):
            super().load_state_dict(state_dict)


class SGD(_keywords.SGD, Optimizer):
    """Stands in for `torch.optim.SGD`. `Optimizer` describes the other keywords."""


class Adam(_keywords.Adam, Optimizer):
    """Stands in for `torch.optim.Adam`. `Optimizer` describes the other keywords."""


class AdamW(_keywords.AdamW, Optimizer):
    """Stands in for `torch.optim.AdamW`. `Optimizer` describes the other keywords."""

    _fixed = {"decoupled_weight_decay": True}


class RMSprop(_keywords.RMSprop, Optimizer):
    """Stands in for `torch.optim.RMSprop`. `Optimizer` describes the other keywords."""


class Adagrad(_keywords.Adagrad, Optimizer):
    """Stands in for `torch.optim.Adagrad`. `Optimizer` describes the other keywords."""

    def _unused_state(self, param: torch.Tensor, group: Mapping[str, Any]) -> _State:
        total = torch.full_like(param, group["initial_accumulator_value"], dtype=_state_dtype(param))
        return {"step": torch.tensor(0.0, device="cpu"), "sum": total}

    def share_memory(self) -> None:
        """Moves the sums to shared memory, for processes that train one model together."""
        for group in self.param_groups:
            for param in group["params"]:
                if param.dtype in _FLOATS:
                    self.state[param] = self.state[param] or self._unused_state(param, group)
                    self.state[param]["sum"].share_memory_()


class LAMB(_keywords.LAMB, Optimizer):
    """Adam's update with weight decay, scaled to each tensor's norm. `Optimizer` describes the other keywords."""


class Muon(_keywords.Muon, Optimizer):
    """Stands in for `torch.optim.Muon`. `Optimizer` describes the other keywords."""
