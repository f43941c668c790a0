"""Arrays and tensors, as people have them, turned into uint8 images of shape (N, C, H, W)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.cache import as_tensor, content_key, stack_images
from divlib.datasets.ranges import Reading, check_reading, peaks_of, settle, to_uint8, white_for
from divlib.datasets.splits import Split

_VALUES_AT_ONCE = 2**22


def as_images(images: Any, reading: Reading | None = None) -> Tensor:
    """An array or tensor of images as uint8 of shape (N, C, H, W), without a copy if it is that already.

    It may be (N, C, H, W), (N, H, W, C) or (N, H, W), with 1 or 3 channels, and hold integers in 0..255, values of up
    to 16 bits, booleans, or floats in 0..1 or 0..255. Where `reading` gives no range, the largest value decides.
    """
    return _converted(images, reading)[0]


def _converted(images: Any, reading: Reading | None) -> tuple[Tensor, Reading]:
    """The images, and the reading that they were given."""
    check_reading(reading)
    if isinstance(images, Tensor) and images.dtype == torch.uint8 and _is_channels_first(images.shape) and len(images):
        return images, reading or {}
    given = as_array(images, "images")
    array = channels_first(given)
    if array.dtype == np.uint8 and not _is_channels_last(given.shape) and min(array.strides) >= 0:
        return as_tensor(array), reading or {}
    peaks = peaks_of(array)
    reading = settle([peaks], reading)
    white = white_for(peaks, reading)

    def converted() -> Iterator[Tensor]:
        pieces = np.array_split(array, 1 + array.size // _VALUES_AT_ONCE)
        return (torch.from_numpy(to_uint8(piece, white)) for piece in pieces)

    return stack_images(converted(), array.shape, lambda: content_key(converted())), reading


def as_split(images: Any, labels: Any, reading: Reading | None = None) -> Split:
    """Images in any of the forms on the Data page, with one integer label in 0..K-1 for each.

    Pass a data set's `reading` to give these images its range, and not one that their own largest value decides.
    """
    pixels, reading = _converted(images, reading)
    numbers = as_array(labels, "labels")
    if numbers.shape not in {(len(pixels),), (len(pixels), 1)}:
        raise ValueError(f"{len(pixels):,} images need one label each, but the labels have shape {numbers.shape}")
    if numbers.dtype.kind not in "iu":
        raise ValueError(f"labels must be integers from 0 up, not {numbers.dtype} such as {numbers.ravel()[0]}")
    if numbers.min() < 0:
        raise ValueError(f"labels must be integers from 0 up, but one is negative: {numbers.min()}")
    return Split(pixels, torch.from_numpy(numbers.ravel().astype(np.int64)), reading=reading)


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{what} must form one array, all of one shape") from error


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] in (1, 3)


def _is_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] in (1, 3) and not _is_channels_first(shape)


def channels_first(array: np.ndarray) -> np.ndarray:
    if not array.size:
        raise ValueError(f"there are no images: the array has shape {array.shape}")
    if _is_channels_first(array.shape):
        return array
    if _is_channels_last(array.shape):
        return array.transpose(0, 3, 1, 2)
    if array.ndim == 3 and array.shape[2] == 3 and min(array.shape[:2]) >= 8:
        raise ValueError(f"shape {array.shape} looks like one colour image; add a first axis of length 1")
    if array.ndim == 3:
        return np.expand_dims(array, 1)
    raise ValueError(
        f"images must have shape (N, C, H, W), (N, H, W, C) or (N, H, W), with 1 or 3 channels, not {array.shape}"
    )
