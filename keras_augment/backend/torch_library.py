"""The array operations on plain torch.

`keras.ops` would narrow int64, and fix the sizes that an export has to leave open.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from keras_augment.backend import internals
from keras_augment.backend.keras_library import Library, Tensor

if torch.__version__ < "2.7":  # which torch compares as a version
    raise ImportError(f"keras_augment needs torch 2.7 or later, not {torch.__version__}.")

_MOST_CONSTANTS = 1024
# torch's "area" and its plain "bicubic" are other filters than ours.
_INTERPOLATIONS = {
    "bilinear": "bilinear",
    "antialias": "bilinear",
    "antialiased bicubic": "bicubic",
}


def _device() -> torch.device:
    """Where Keras puts new tensors."""
    return keras.ops.empty((0,)).device


@functools.lru_cache(_MOST_CONSTANTS)
def _kept(values: bytes, dtype: str, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # or it could take no part in training later
        return torch.from_numpy(np.frombuffer(values, dtype).copy()).to(device)


def _tensor(x: Any) -> Tensor:
    return x if torch.is_tensor(x) else keras.ops.convert_to_tensor(x)


def _on_tensor(function: Callable[[Tensor], Tensor]) -> Any:
    return staticmethod(lambda x: function(_tensor(x)))


def _sides(shape: Sequence[Tensor]) -> list[Tensor]:
    return [side.long() if torch.is_tensor(side) else side for side in shape]


def _axes(x: Tensor, axis: Any) -> Any:
    return tuple(range(x.ndim)) if axis is None else axis


def _interpolated(planes: Tensor, size: Sequence[Tensor], sampling: str) -> Tensor:
    mode, antialias = _INTERPOLATIONS[sampling], sampling.startswith("antialias")
    return torch.nn.functional.interpolate(planes, size, mode=mode, antialias=antialias)


class _OnnxBicubic(torch.autograd.Function):
    """Pillow's bicubic as ONNX has it from opset 18 on, which the older exporter does not know."""

    @staticmethod
    def forward(context: Any, planes: Tensor, shape: Tensor) -> Tensor:
        return _interpolated(planes, shape.tolist()[2:], "antialiased bicubic")

    @staticmethod
    def symbolic(graph: Any, planes: Tensor, shape: Tensor) -> Tensor:
        absent = graph.op("Constant", value_t=torch.zeros(0))
        cubic = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
        return graph.op("Resize", planes, absent, absent, shape, antialias_i=1, **cubic)


class TorchLibrary(Library):
    """The operations on torch tensors."""

    compiles = False
    has_wide_unsigned = False

    abs = _on_tensor(torch.abs)
    arctan2 = staticmethod(torch.atan2)
    cos = _on_tensor(torch.cos)
    erfinv = _on_tensor(torch.erfinv)
    exp = _on_tensor(torch.exp)
    log = _on_tensor(torch.log)
    round = _on_tensor(torch.round)
    sin = _on_tensor(torch.sin)
    sqrt = _on_tensor(torch.sqrt)
    stop_gradient = _on_tensor(torch.detach)
    zeros_like = _on_tensor(torch.zeros_like)
    _floor = _on_tensor(torch.floor)

    @staticmethod
    def _maximum(a: Tensor, b: Tensor) -> Tensor:
        return a.clamp(min=b) if torch.is_tensor(a) else _tensor(b).clamp(min=a)

    @staticmethod
    def _minimum(a: Tensor, b: Tensor) -> Tensor:
        return a.clamp(max=b) if torch.is_tensor(a) else _tensor(b).clamp(max=a)

    @staticmethod
    def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if isinstance(a, int) and isinstance(b, int):  # which would give int64
            a = _tensor(a)
        return torch.where(_tensor(condition).bool(), a, b)

    @staticmethod
    def broadcast_to(x: Tensor, shape: Sequence[Tensor]) -> Tensor:
        return _tensor(x).expand(_sides(shape))

    @staticmethod
    def reshape(x: Tensor, shape: Sequence[Tensor]) -> Tensor:
        return _tensor(x).reshape(_sides(shape))

    @staticmethod
    def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
        return x.permute(tuple(axes or reversed(range(x.ndim))))

    @staticmethod
    def concatenate(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.cat([_tensor(x) for x in xs], axis)

    @staticmethod
    def stack(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.stack([_tensor(x) for x in xs], axis)

    @staticmethod
    def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
        return (x.reshape(-1) if axis is None else x).cumsum(axis or 0, dtype=_sum_type(x))

    @staticmethod
    def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return x.sum(_axes(x, axis), keepdims, dtype=_sum_type(x))

    @staticmethod
    def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return (x if x.is_floating_point() else x.float()).mean(_axes(x, axis), keepdims)

    @staticmethod
    def any(x: Tensor, axis: Any = None) -> Tensor:
        return x.any(_axes(x, axis))

    @staticmethod
    def max(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return x.amax(_axes(x, axis), keepdims)

    @staticmethod
    def min(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return x.amin(_axes(x, axis), keepdims)

    def convert(self, value: Any) -> Tensor:
        if not torch.is_tensor(value):
            array = np.array(value, order="C")  # a copy, or a result could share its memory
            if array.dtype.name == "bfloat16":  # which NumPy has only through a further package
                return keras.ops.convert_to_tensor(array, "bfloat16")
            value = torch.from_numpy(array)
        device = _device()
        is_too_wide = value.dtype == torch.float64 and device.type == "mps"
        return (value.float() if is_too_wide else value).to(device)

    def constant(self, value: Any, dtype: str = "float32") -> Tensor:
        """A copy from the host makes a GPU wait, so each is made once at most."""
        array = np.array(value, dtype)
        if array.size == 1:
            return torch.full(
                array.shape, array.item(), dtype=getattr(torch, dtype), device=_device()
            )
        if self.is_traced(None):
            return torch.tensor(array.tolist(), dtype=getattr(torch, dtype), device=_device())
        return _kept(array.tobytes(), dtype, _device()).reshape(array.shape)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if isinstance(x, torch.SymInt | torch.SymFloat):  # a size that torch.compile leaves open
            return torch.full((), x, dtype=getattr(torch, dtype), device=_device())
        return x.to(getattr(torch, dtype)) if torch.is_tensor(x) else self.constant(x, dtype)

    def arange(self, count: Tensor, dtype: str = "int32") -> Tensor:
        return torch.arange(count, dtype=getattr(torch, dtype), device=_device())

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices.reshape(-1)).reshape((*indices.shape, *x.shape[1:]))

    def take_each(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = [x.shape[0]] + [1] * (x.ndim - 1)
        shape[axis] = indices.shape[1]
        wanted = [*x.shape[:axis], indices.shape[1], *x.shape[axis + 1 :]]
        return x.gather(axis, indices.long().reshape(shape).expand(wanted))

    def _bincount(self, indices: Tensor, length: Tensor) -> Tensor:
        ones = indices.new_ones(()).expand(indices.shape)
        return indices.new_zeros(length).index_add_(0, indices, ones)

    def has_gradient(self, x: Tensor) -> bool:
        return bool(x.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(x))

    def next_seed(self, counter: Any) -> Tensor:
        """Keras's way copies from the host. In a compiled graph, `counter` is just its state."""
        state = (counter if torch.is_tensor(counter) else counter.state.value).detach()
        before = self.convert(state).clone()
        if torch.is_tensor(counter):
            state[1:].add_(1)
        else:
            counter.state.assign(before + self.arange(2, self.dtype(before)))
        return before

    def is_traced(self, x: Tensor) -> bool:
        return bool(
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._guards.detect_fake_mode()
        )

    def is_exporting(self) -> bool:
        return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())

    def has_resize(self, sampling: str, sides: Sequence[Tensor]) -> bool:
        if torch.jit.is_tracing():  # the older exporter, which Keras takes for any open batch size
            return sampling in ("whole", "bilinear", "antialiased bicubic")
        return sampling in ("whole", *_INTERPOLATIONS) and not any(map(torch.is_tensor, sides))

    def resize(self, images: Tensor, size: Sequence[Tensor], sampling: str) -> Tensor:
        planes = images.permute(0, 3, 1, 2)
        if (
            sampling.endswith("bicubic")
            and torch.jit.is_tracing()
            and torch.onnx.is_in_onnx_export()
        ):
            sides = [torch.as_tensor(side).long() for side in (*planes.shape[:2], *size)]
            planes = _OnnxBicubic.apply(planes, torch.stack(sides))
        else:
            planes = _interpolated(planes, _sides(size), sampling)
        return planes.permute(0, 2, 3, 1)

    def may_leave(self, tensors: Sequence[Tensor]) -> bool:
        # Subclasses stand in for values during an export. `vmap` and `grad` wrap the values.
        return not self.is_traced(None) and all(
            type(x) is torch.Tensor
            and x.is_cpu
            and not x.requires_grad
            and not torch._C._functorch.is_functorch_wrapped_tensor(x)
            for x in tensors
        )

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(x.float() if self.dtype(x) == "bfloat16" else x.numpy())

    def readable(self, x: Tensor) -> Tensor | None:
        return None if self.is_traced(x) else super().readable(x.detach())

    def from_numpy(self, array: np.ndarray, like: Tensor) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))

    def eager_place(self) -> Hashable | None:
        return (
            None
            if self.is_exporting() or torch.compiler.is_compiling()
            else internals.torch_device()
        )

    def adopt(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)

    def in_place(self, variable: keras.Variable) -> np.ndarray | None:
        value = variable.value
        return value.numpy() if value.is_cpu else None


def _sum_type(x: Tensor) -> torch.dtype:
    """torch would add all integers up as int64."""
    return torch.promote_types(x.dtype, torch.int32)
