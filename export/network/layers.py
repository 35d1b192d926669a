"""The denoisers' layers. They can round as an int8 artifact does, so that training makes up for it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.layout import channels_last
from subframes.export.network.winograd import WinogradConv
from subframes.export.quantise import best_range

_WEIGHT_LEVELS = 64  # Each side of zero, in ONNX Runtime's reduced range.
_RANGE_SAMPLES = 10_000

Network = TypeVar("Network", bound=nn.Module)


def has_kernels(values: Tensor) -> bool:
    """Whether the fused CPU kernels may stand in for PyTorch's operators."""
    is_recorded = torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    return values.device.type == "cpu" and values.dtype == torch.float32 and not is_recorded


def _rounded(values: Tensor, step: Tensor) -> Tensor:
    """Gradients pass as if nothing had been rounded."""
    return values + ((values / step).round() * step - values).detach()


def weight_steps(weight: Tensor) -> Tensor:
    """The size of one level of an int8 artifact's weights, for each output channel."""
    return weight.abs().amax((1, 2, 3), keepdim=True) / _WEIGHT_LEVELS + 1e-12


class FakeQuantize(nn.Module):
    """Stands wherever an int8 artifact stores a tensor. It does nothing until it has `limits`."""

    limits: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limits", None, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self.limits is None:
            return values
        if not self.training:
            return values.clamp(*self.limits.tolist())
        low, high = self.limits.unbind()
        return _rounded(values.float().clamp(low, high), (high - low) / 255).to(values.dtype)


class Conv(nn.Conv2d):
    """A convolution of `x - centre` with its weights times `scale`. A scale below 1 applies to the bias too.

    The optimiser thus sees inputs and outputs of unit size, at no cost in the exported graph.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        gain: float,
        scale: float = 1,
        centre: float = 0,
        stride: int = 1,
        rectified: bool = False,
        dilation: int = 1,
    ) -> None:
        super().__init__(inputs, outputs, size, stride, dilation * (size - 1) // 2, dilation)
        assert self.bias is not None
        nn.init.normal_(self.weight, std=gain / (inputs * size * size) ** 0.5)
        nn.init.zeros_(self.bias)
        self.scale, self.centre, self.rectified = scale, centre, rectified
        self.rounding = FakeQuantize()
        self._suits_winograd = (size, stride, dilation, inputs % 16, outputs % 16) == (3, 1, 1, 0, 0)

    def forward(self, planes: Tensor) -> Tensor:
        weight, bias = self.folded(rounded=self.training)
        if has_kernels(planes) and self._suits_winograd:
            planes = WinogradConv.apply(planes, weight, bias)
        else:
            planes = functional.conv2d(planes, weight, bias, self.stride, self.padding, self.dilation)
        return self.rounding(functional.relu(planes) if self.rectified else planes)

    def as_product(self, planes: Tensor) -> Tensor:
        """The same for a 1x1 kernel, with channels last. In float, that spares two changes of layout."""
        weight, bias = self.folded(rounded=False)
        return self.rounding(functional.linear(channels_last(planes), weight.flatten(1), bias))

    def folded(self, rounded: bool) -> tuple[Tensor, Tensor]:
        assert self.bias is not None
        weight, bias = self.weight, self.bias
        if self.scale != 1:
            weight, bias = weight * self.scale, bias * min(self.scale, 1)
        if rounded and self.rounding.limits is not None:
            weight = _rounded(weight, weight_steps(weight))
        return weight, bias - self.centre * weight.sum((1, 2, 3)) if self.centre else bias


def in_float(network: Network) -> Network:
    """A copy that neither rounds nor clips. It then also copes with values far above white."""
    network = copy.deepcopy(network)
    for rounding in roundings(network).values():
        rounding.limits = None
    return network


def with_constants_folded(network: Network) -> Network:
    """A copy whose convolutions hold their final weights, rounded if it has been trained for int8."""
    network = copy.deepcopy(network)
    for module in network.modules():
        if isinstance(module, Conv):
            module.weight, module.bias = (nn.Parameter(tensor.detach()) for tensor in module.folded(True))
            module.scale, module.centre = 1, 0
    return network


def roundings(network: nn.Module) -> dict[str, FakeQuantize]:
    """Those of the plain stages. What follows motion always runs in float."""
    return {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, FakeQuantize) and not name.startswith(("aligned.", "early_exit."))
    }


def rounding_limits(network: nn.Module) -> dict[str, Tensor]:
    """Empty for a network that has not been trained for int8."""
    return {name: module.limits for name, module in roundings(network).items() if module.limits is not None}


@torch.no_grad()
def calibrate_ranges(network: nn.Module, run: Callable[[], object]) -> None:
    """Gives each rounding the limits that suit what passes through it during `run`."""
    seen: dict[nn.Module, list[Tensor]] = {}

    def watch(module: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten()
        seen.setdefault(module, []).append(values[:: len(values) // _RANGE_SAMPLES | 1].float())

    hooks = [module.register_forward_pre_hook(watch) for module in roundings(network).values()]
    run()
    for hook in hooks:
        hook.remove()
    for module, parts in seen.items():
        low, high = best_range(torch.cat(parts).cpu().numpy())
        step = (high - low) / 255
        low = round(low / step) * step  # Zero must be one of the levels.
        module.limits = torch.tensor([low, low + 255 * step], dtype=torch.float32, device=parts[0].device)
