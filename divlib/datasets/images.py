"""Image files, as people have them, decoded to tensors of one shape."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from divlib.datasets._reading import reading
from divlib.datasets.arrays import pixel_scale, to_uint8
from divlib.datasets.cache import collect, content_key
from divlib.datasets.shapes import Shape, check_shape

MAX_MEGAPIXELS = 120
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF")
_GREY_MODES = ("1", "L", "I", "F")


def read_image(path: str | Path, shape: Shape) -> Tensor:
    """An image file as a uint8 tensor of `shape` (C, H, W), made exactly as `load_dataset` makes it.

    The image is turned upright, laid over white, turned grey or colour, and resized (bilinear, antialiased).
    """
    shape = check_shape(shape)
    with open_image(Path(path)) as image:
        return _fit(_plain(image), shape)


def reshape_images(images: Tensor, shape: Shape) -> Tensor:
    """uint8 images (N, C, H, W) brought to `shape` (C, H, W) exactly as `read_image` does it."""
    if images.shape[1:] == (shape := check_shape(shape)):
        return images
    pictures = (Image.fromarray(one[0] if len(one) == 1 else one.transpose(1, 2, 0)) for one in images.numpy())
    return collect(
        (_fit(picture, shape) for picture in pictures),
        (len(images), *shape),
        lambda: f"{images.shape} {content_key(images.split(64))}",
    )


def read_header(path: Path) -> tuple[tuple[int, int], bool]:
    """The (height, width) of an image file as it is shown, and whether its mode can hold colour."""
    with open_image(path) as image:
        # Pillow turns TIFF files itself, and would decode a whole PNG to look for EXIF data after its pixels.
        on_its_side = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = image.size if on_its_side else (image.height, image.width)
        return size, image.mode.partition(";")[0] not in _GREY_MODES


def has_colour(path: Path) -> bool:
    """Whether any pixel is not grey, whatever mode the file is stored in."""
    with open_image(path) as image:
        pixels = np.atleast_3d(np.asarray(_plain(image)))
    return bool((pixels != pixels[..., :1]).any())


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open a file lazily. Any failure, also later while decoding, becomes a ValueError that names it."""
    Image.init()
    with reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # the limit below replaces it
        try:
            image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError("it is damaged, or not a JPEG, PNG, TIFF, WebP, BMP, GIF or PNM image") from None
        with image:
            if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_MEGAPIXELS} megapixels")
            yield image


def _plain(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: upright, opaque, and in 8-bit grey or RGB."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        pixels = np.asarray(image)
        return Image.fromarray(to_uint8(pixels, pixel_scale(pixels)))
    if image.mode.startswith("I"):  # `convert` would clip 16-bit values instead of scaling them
        pixels = np.asarray(image)
        if pixels.min() < 0 or pixels.max() >= 2**16:
            raise ValueError("it holds values outside 0..65535")
        return Image.fromarray(to_uint8(pixels, 1 / 256))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in _GREY_MODES else "RGB")


def _fit(image: Image.Image, shape: Shape) -> Tensor:
    channels, height, width = shape
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())
