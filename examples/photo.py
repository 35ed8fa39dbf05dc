"""The demo's files: any image in, a sheet of labelled panels out."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

Pixels = NDArray[np.uint8]
"""[3, height, width]"""

LONGEST_SIDE = 2048
COLUMNS, MARGIN, CAPTION = 4, 20, 52
PAPER, INK, ACCENT = "#16181d", "#f2f2f2", "#7fc4ff"

Image.MAX_IMAGE_PIXELS = 250_000_000  # Pillow's default refuses the largest phone cameras.


def read(path: Path) -> Pixels:
    """The image as a viewer shows it: upright, in 8-bit RGB, on white where it is transparent."""
    with Image.open(path) as file:
        file.draft(None, (LONGEST_SIDE, LONGEST_SIDE))  # A huge JPEG can be decoded smaller.
        image = _eight_bit(ImageOps.exif_transpose(file)).convert("RGBA")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deep greyscale at 255 instead of scaling it."""
    if image.mode.startswith("I;16"):
        grey = np.asarray(image, np.float32) / 257
    elif image.mode in ("I", "F"):  # These have no white of their own, so take the brightest.
        grey = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        grey = 255 * (grey - grey.min()) / (np.ptp(grey) or 1)
    else:
        return image
    return Image.fromarray(grey.round().astype(np.uint8))


def write_sheet(path: Path, panels: list[tuple[str, str, Pixels]], size: int) -> None:
    """Draw each (title, operators, pixels) in a square of `size`, above its caption."""
    width, height = size + MARGIN, size + CAPTION + MARGIN
    rows = -(-len(panels) // COLUMNS)
    sheet = Image.new("RGB", (MARGIN + COLUMNS * width, MARGIN + rows * height), PAPER)
    draw = ImageDraw.Draw(sheet)
    for number, (title, operators, pixels) in enumerate(panels):
        x, y = MARGIN + number % COLUMNS * width, MARGIN + number // COLUMNS * height
        image = _fit(Image.fromarray(pixels.transpose(1, 2, 0)), size)
        sheet.paste(image, (x + (size - image.width) // 2, y + (size - image.height) // 2))
        draw.text((x, y + size + 8), title, INK, ImageFont.load_default(18))
        draw.text((x, y + size + 32), operators, ACCENT, ImageFont.load_default(15))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def _fit(image: Image.Image, size: int) -> Image.Image:
    scale = size / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    sharp, smooth = Image.Resampling.NEAREST, Image.Resampling.LANCZOS
    return image.resize((width, height), sharp if scale >= 1 else smooth)
