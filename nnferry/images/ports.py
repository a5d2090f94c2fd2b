"""A model's input or output as a picture: which axis is which, and how its values are scaled."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nnferry.errors import ArgumentError
from nnferry.feeds.matching import find_input
from nnferry.images.colours import bicubic, to_unit, with_channels
from nnferry.images.preprocessing import PictureOptions, Preprocessing, Range
from nnferry.ir import Array, DType, Model, TensorType, Value
from nnferry.passes.layout.tracking import channel_axis
from nnferry.passes.quantization.interface import input_quantization, output_quantization
from nnferry.support.records import frozen

_USUAL_RANGES: tuple[Range, ...] = ((0, 1), (-1, 1), (0, 255))
_MAX_RANGE_ERROR = 0.05


@frozen
class PicturePort:
    """Any axis besides height, width and channels is a batch, of which one item is used."""

    name: str
    type: TensorType
    axes: tuple[int, int]  # of height and width
    channel_axis: int | None
    quantization: tuple[float, int] | None = None  # the scale and zero point of integers
    is_guessed: bool = False  # the graph does not show the channel axis, so the sizes had to

    @property
    def channels(self) -> int:
        size = 1 if self.channel_axis is None else self.type.shape[self.channel_axis]
        return size if isinstance(size, int) else 3

    @property
    def size(self) -> tuple[int | None, int | None]:
        """The declared height and width, with None for a free one."""
        height, width = (size if isinstance(size, int) else None for size in (self.type.shape[a] for a in self.axes))
        return height, width

    def shape_at(self, size: tuple[int, int]) -> tuple[int, ...]:
        known = {self.channel_axis: self.channels, self.axes[0]: size[0], self.axes[1]: size[1]}
        return tuple(known.get(axis, n if isinstance(n, int) else 1) for axis, n in enumerate(self.type.shape))

    def natural_range(self) -> Range | None:
        """The usual range that an integer tensor's type and quantization stand for."""
        if not self.type.dtype.is_integer:
            return None
        if self.quantization is None:
            return (-128, 127) if self.type.dtype is DType.INT8 else (0, 255)
        scale, zero_point = self.quantization
        low, high = ((limit - zero_point) * scale for limit in self.type.dtype.limits)
        near = (r for r in _USUAL_RANGES if max(abs(low - r[0]), abs(high - r[1])) < _MAX_RANGE_ERROR * (r[1] - r[0]))
        return next(near, None)

    def preprocessing(self, options: PictureOptions) -> Preprocessing:
        """The user's options for this input, over what its type suggests."""
        result = options.resolved(Preprocessing(self.natural_range() or (0, 1)))
        if options.preset == "luma" and self.channels != 1:
            raise ArgumentError(f'the preset luma is for one channel, but the input "{self.name}" is {self.type}')
        if max(len(result.mean), len(result.std)) > self.channels:
            raise ArgumentError(f'the input "{self.name}" has one channel, so it takes one mean and one deviation')
        return result

    def beside(self, subject: PicturePort, preprocessing: Preprocessing) -> Preprocessing:
        """The preprocessing of this input, given that of another. They differ only where their types do."""
        own = self.natural_range()
        if own == subject.natural_range() and (self.channels > 1 or len(preprocessing.mean + preprocessing.std) == 2):
            return preprocessing
        return replace(preprocessing, value_range=own or (0, 1), mean=(0,), std=(1,))

    def encode(self, unit: Array, preprocessing: Preprocessing) -> Array:
        """The input's tensor for pixels in 0..1, as [height, width, channels]."""
        gain, offset = scaling(preprocessing, None)
        unit = with_channels(unit, self.channels)
        values = (unit[..., ::-1] if preprocessing.bgr else unit) * gain + offset
        if self.quantization is not None:
            values = values / self.quantization[0] + self.quantization[1]
        if self.type.dtype.is_integer:
            values = np.rint(values).clip(*self.type.dtype.limits)
        tensor = np.empty(self.shape_at((unit.shape[0], unit.shape[1])), self.type.dtype.numpy)
        self._pixels_last(tensor)[...] = values
        return tensor

    def decode(self, tensor: Array, preprocessing: Preprocessing) -> Array:
        """The output's pixels, with black at 0 and white at 1, and not yet clipped."""
        pixels = self._pixels_last(tensor)
        values = pixels[(0,) * (pixels.ndim - 3)].astype(np.float32, copy=False)
        if self.quantization is not None:
            values = (values - self.quantization[1]) * self.quantization[0]
        gain, offset = self.scaling(preprocessing)
        unit: Array = (values - offset) / gain
        return unit[..., ::-1] if preprocessing.bgr else unit

    def scaling(self, preprocessing: Preprocessing) -> tuple[Array, Array]:
        """The gain and offset from 0..1 to this output's real values."""
        gain, offset = scaling(preprocessing, preprocessing.output_range)
        # The input's scaling by colour cannot apply to one channel.
        return scaling(preprocessing, (0, 1)) if len(gain) > self.channels else (gain, offset)

    def _pixels_last(self, tensor: Array) -> Array:
        if self.channel_axis is None:
            return np.moveaxis(tensor, self.axes, (-2, -1))[..., None]
        return np.moveaxis(tensor, (*self.axes, self.channel_axis), (-3, -2, -1))


def scaling(preprocessing: Preprocessing, bounds: Range | None) -> tuple[Array, Array]:
    """The gain and offset from 0..1 to `bounds`, or without those, to the input's values."""
    low, high = bounds or preprocessing.value_range
    mean, std = np.broadcast_arrays(*((0, 1) if bounds else (preprocessing.mean, preprocessing.std)))
    return np.array((high - low) / std, np.float32, ndmin=1), np.array((low - mean) / std, np.float32, ndmin=1)


def picture_input(model: Model, index: int) -> PicturePort:
    """One of the model's inputs as a picture. Raises an error if it cannot be one."""
    name, value = model.inputs[index].name, model.graph.inputs[index]
    found = picture_axes(value) if value.dtype.is_float or value.dtype.is_integer else None
    if found is not None:
        port = PicturePort(name, value.type, *found[:2], port_quantization(value), found[2])
        if port.channels in (1, 3) and 0 not in port.type.shape and 1 not in port.size:
            return port
    hint = f"a picture has height, width, and one or three channels; give an array with -i {name}=FILE.npy"
    raise ArgumentError(f'the input "{name}" is {value.type}, which is no picture', hint)


def open_picture_inputs(model: Model, taken: Collection[str], wanted: int) -> dict[int, PicturePort]:
    """By position, the inputs that are not taken and can be pictures. There must be at least `wanted`."""
    used = {find_input(model.inputs, name) for name in taken if name not in {state.name for state in model.states}}
    ports, failures = {}, []
    for index in (index for index in range(len(model.inputs)) if index not in used):
        try:
            ports[index] = picture_input(model, index)
        except ArgumentError as error:
            failures.append(error)
    if len(ports) < wanted:
        raise failures[0] if failures else ArgumentError("there are more pictures than inputs to take them")
    return ports


def picture_output(name: str, value: Value, axes: tuple[int, int]) -> PicturePort | None:
    """An output of known sizes, whose height and width are `axes`, as a picture if it is one."""
    others = [axis for axis in range(value.rank) if axis not in axes]
    channels = channel_axis(value)
    if channels not in others:
        wide = [axis for axis in others if value.shape[axis] != 1]
        channels = wide[-1] if wide else None
    port = PicturePort(name, value.type, axes, channels, port_quantization(value))
    return port if port.channels in (1, 3) else None


def picture_axes(value: Value) -> tuple[tuple[int, int], int | None, bool] | None:
    """The axes of height and width, that of the channels, and whether these are a guess."""
    if value.rank == 2:
        return ((0, 1), None, False) if 1 not in value.shape else None
    if value.rank < 2:
        return None
    channels = shown = channel_axis(value)
    if shown is None or (value.rank == 3 and shown == 1):
        shown = None
        candidates = [axis for axis in (value.rank - 3, value.rank - 1) if value.shape[axis] in (1, 3)]
        if not candidates:
            return None
        channels = max(candidates, key=lambda axis: value.shape[axis] == 3)
    height, width = [axis for axis in range(value.rank) if axis != channels][-2:]
    return (height, width), channels, shown is None


def port_quantization(value: Value) -> tuple[float, int] | None:
    q = output_quantization(value) if value.node else input_quantization(value)
    return (q.scales[0], q.zero_points[0]) if q and value.dtype.is_integer else None


def picture_tensor(
    pixels: Array, port: PicturePort, preprocessing: Preprocessing, through: Sequence[int | None] = ()
) -> Array:
    """The input's tensor for a whole picture, resampled where the input's size is fixed, and first to `through`."""
    unit = to_unit(pixels)
    for height, width in filter(None, (through, port.size)):
        unit = bicubic(unit, (height or unit.shape[0], width or unit.shape[1]))
    return port.encode(unit, preprocessing)
