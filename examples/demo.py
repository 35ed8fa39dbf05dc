"""Takes a photograph through every core operator on a server, and draws the results."""

from importlib.resources import files
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

import kernelwire as kw
import photo
from common import OUT, address_option, check, connect

SIZE = 360
RADIUS = 10
"""Of the blur."""
MOSAIC_STEP = 12
INSET, INSET_AT = 120, 228
ZOOMS = range(0, 126, 14)
"""What each of nine frames trims from every edge."""
SPOTLIGHT = np.hypot(*(np.indices((SIZE, SIZE)) - (SIZE - 1) / 2)) < 0.46 * SIZE

CAPTIONS = [
    ("Crop and resize", "narrow_copy, bmm"),
    ("The green channel", "select_copy"),
    (f"Every {MOSAIC_STEP}th pixel", "slice_copy"),
    ("Blur from a summed-area table", "cumsum"),
    ("Sharp inside a mask", "where"),
    ("Paste an inset", "slice_scatter"),
    ("An accumulator of frames", "copy_index"),
]


def develop(s: kw.Session, pixels: photo.Pixels) -> list[NDArray[np.float32]]:
    """One picture for each caption. Until the last line, they all stay on the server."""
    _, height, width = pixels.shape
    side = min(height, width)
    square = s.narrow_copy(s.put(pixels), 1, (height - side) // 2, side)
    square = s.narrow_copy(square, 2, (width - side) // 2, side)
    sharp = resize(s, square.to("float32"), SIZE)

    green = s.select_copy(sharp, 0, 1)
    mosaic = s.slice_copy(s.slice_copy(sharp, 1, step=MOSAIC_STEP), 2, step=MOSAIC_STEP)
    blurred = blur(s, sharp)
    masked = s.where(SPOTLIGHT, sharp, blurred * 0.6)
    pasted = paste(s, blurred, resize(s, sharp, INSET), INSET_AT)

    for trim in ZOOMS:
        window = sharp[:, trim : SIZE - trim, trim : SIZE - trim]
        s.copy_index("frames", resize(s, window, SIZE // 3))
    grid = s["frames"].reshape(3, 3, 3, SIZE // 3, SIZE // 3)  # Row, column, channel, y, x.
    frames = grid.permute(2, 0, 3, 1, 4).reshape(3, SIZE, SIZE)

    return [result.numpy() for result in (sharp, green, mosaic, blurred, masked, pasted, frames)]


def resize(s: kw.Session, square: kw.RemoteTensor, size: int) -> kw.RemoteTensor:
    """Bilinear resampling is a matrix product on each side of every channel."""
    side = square.shape[-1]
    centres = (np.arange(size)[:, None] + 0.5) * side / size - 0.5
    tent = np.maximum(0, 1 - abs(np.arange(side) - centres) / max(1, side / size))
    weights = np.stack([tent / tent.sum(1, keepdims=True)] * 3, dtype=np.float32)
    return s.bmm(s.bmm(weights, square), weights.transpose(0, 2, 1))


def paste(
    s: kw.Session, canvas: kw.RemoteTensor, square: kw.RemoteTensor, at: int
) -> kw.RemoteTensor:
    end = at + square.shape[-1]
    band = s.slice_scatter(canvas[:, at:end], square, 2, at, end)
    return s.slice_scatter(canvas, band, 1, at, end)


def blur(s: kw.Session, square: kw.RemoteTensor) -> kw.RemoteTensor:
    """Four corners of a summed-area table give a box's sum, however large the box."""
    box = 2 * RADIUS + 1
    border = s.put(np.zeros((3, SIZE + box, SIZE + box), np.float32))
    table = s.cumsum(s.cumsum(paste(s, border, square, RADIUS + 1), 1), 2)
    rows = table[:, box:] - table[:, :-box]
    sums = rows[:, :, box:] - rows[:, :, :-box]
    inside = np.convolve(np.ones(SIZE, np.float32), np.ones(box, np.float32), "same")
    return sums / np.outer(inside, inside)  # A box at the edge holds fewer pixels.


def expected(pixels: photo.Pixels) -> list[NDArray[np.float32]]:
    """The same pictures from Pillow, SciPy and NumPy."""

    def resized(square: NDArray[np.float32], size: int) -> NDArray[np.float32]:
        channels = map(Image.fromarray, square)
        return np.stack([c.resize((size, size), Image.Resampling.BILINEAR) for c in channels])

    def boxed(image: NDArray[np.float32]) -> NDArray[np.float32]:
        return uniform_filter(image, 2 * RADIUS + 1, mode="constant", axes=(1, 2))

    side = min(pixels.shape[1:])
    top, left = ((length - side) // 2 for length in pixels.shape[1:])
    sharp = resized(pixels[:, top : top + side, left : left + side].astype(np.float32), SIZE)
    mosaic = sharp[:, ::MOSAIC_STEP, ::MOSAIC_STEP]
    blurred = boxed(sharp) / boxed(np.ones_like(sharp))
    masked = np.where(SPOTLIGHT, sharp, blurred * 0.6)
    pasted, inset = blurred.copy(), slice(INSET_AT, INSET_AT + INSET)
    pasted[:, inset, inset] = resized(sharp, INSET)
    zooms = [resized(sharp[:, t : SIZE - t, t : SIZE - t], SIZE // 3) for t in ZOOMS]
    frames = np.block([zooms[:3], zooms[3:6], zooms[6:]])
    return [sharp, sharp[1], mosaic, blurred, masked, pasted, frames]


@click.command(help=f"{__doc__} IMAGE defaults to one that scikit-image ships.")
@click.argument("image", required=False, type=click.Path(True, dir_okay=False, path_type=Path))
@address_option
def main(image: Path | None, address: str | None) -> None:
    image = image or Path(str(files("skimage") / "data/coffee.png"))
    try:
        pixels = photo.read(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise click.ClickException(f"{image} can't be read as an image: {error}") from error

    with connect(address) as (k, address), k.session() as s:
        info = k.info()
        print(f"Server at {address}: {info.instruction_set} kernels, {info.threads} threads.")
        results = develop(s, pixels)

    pairs = zip(results, expected(pixels), strict=True)
    check(
        all(np.allclose(ours, theirs, rtol=0, atol=0.25) for ours, theirs in pairs),
        "every picture matches Pillow, SciPy and NumPy",
    )

    panels = [("The photograph", f"sent as {pixels.shape[2]} x {pixels.shape[1]}", pixels)]
    for (title, operators), result in zip(CAPTIONS, results, strict=True):
        rgb = np.broadcast_to(result, (3, *result.shape[-2:]))
        panels.append((title, operators, rgb.round().clip(0, 255).astype(np.uint8)))
    photo.write_sheet(OUT / "demo.png", panels, SIZE)
    print(f"Wrote {(OUT / 'demo.png').resolve()}")


if __name__ == "__main__":
    main()
