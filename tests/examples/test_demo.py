"""The demo's PNG, read back and compared with PyTorch's image functions."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from skimage import data
from torch.nn import functional

pytestmark = pytest.mark.slow

SIZE = 360
SHEET = Path("out/demo.png")


def panel(number):
    x, y = 20 + number % 4 * (SIZE + 20), 20 + number // 4 * (SIZE + 72)
    with Image.open(SHEET) as sheet:
        return np.asarray(sheet)[y : y + SIZE, x : x + SIZE].transpose(2, 0, 1)


def resized(square, size):
    return functional.interpolate(square[None], size, mode="bilinear", antialias=True)[0]


def assert_sheet_shows(rgb, tolerance=0.75):
    """`rgb` is [height, width, 3], as a viewer would show the file."""
    side = min(rgb.shape[:2])
    top, left = (rgb.shape[0] - side) // 2, (rgb.shape[1] - side) // 2
    square = torch.tensor(rgb[top : top + side, left : left + side].astype(np.float64))
    sharp = resized(square.permute(2, 0, 1), SIZE)
    blurred = functional.avg_pool2d(sharp, (21, 1), 1, (10, 0), count_include_pad=False)
    blurred = functional.avg_pool2d(blurred, (1, 21), 1, (0, 10), count_include_pad=False)
    offsets = torch.arange(SIZE) - 179.5
    inside = offsets[:, None] ** 2 + offsets**2 < 165.6**2
    pasted = blurred.clone()
    pasted[:, 228:348, 228:348] = resized(sharp, 120)
    frames = [resized(functional.pad(sharp, [-14 * i] * 4), 120) for i in range(9)]
    pictures = [
        sharp,
        sharp[1].expand(3, -1, -1),
        sharp[:, ::12, ::12].repeat_interleave(12, 1).repeat_interleave(12, 2),
        blurred,
        torch.where(inside, sharp, 0.6 * blurred),
        pasted,
        torch.cat([torch.cat(frames[i : i + 3], 2) for i in (0, 3, 6)], 1),
    ]
    for number, picture in enumerate(pictures, 1):
        assert abs(panel(number) - picture.numpy()).max() <= tolerance, f"panel {number}"


def as_rgb(grey):
    return np.dstack([grey] * 3)


@pytest.fixture
def demo(run, server):
    return lambda path, **options: run("demo", path, "--address", server.address, **options)


@pytest.fixture
def colours(rng):
    return rng.integers(0, 256, (45, 70, 3), np.uint8)


def test_default_photograph_on_an_embedded_server_without_torch(run_script):
    done = run_script("demo", "-X", "importtime")
    assert f"Wrote {SHEET.resolve()}" in done.stdout
    imported = re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE)
    assert "kernelwire" in imported and "torch" not in imported
    assert_sheet_shows(data.coffee())


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 2000), (901, 400)])
def test_odd_sizes(demo, rng, shape):
    rgb = rng.integers(0, 256, (*shape, 3), np.uint8)
    Image.fromarray(rgb).save("odd size é.png")
    demo("odd size é.png")
    assert_sheet_shows(rgb)


@pytest.mark.parametrize("name", ["huge.jpg", "huge.bmp"])
def test_huge_image(demo, name):
    def ramps(height, width):
        y, x = (np.linspace(0, 255, n).round().astype(np.uint8) for n in (height, width))
        return np.dstack(np.broadcast_arrays(y[:, None], x, np.uint8(90)))

    Image.fromarray(ramps(4200, 6300)).save(name, quality=95)
    demo(name)
    assert_sheet_shows(ramps(420, 630), tolerance=4)


def test_greyscale(demo, colours):
    Image.fromarray(colours[..., 0]).save("grey.png")
    demo("grey.png")
    assert_sheet_shows(as_rgb(colours[..., 0]))


def test_black_and_white(demo, colours):
    Image.fromarray(colours[..., 0] > 127).save("scan.tif")
    demo("scan.tif")
    assert_sheet_shows(as_rgb(255 * (colours[..., 0] > 127)))


def test_cmyk(demo, colours):
    inks = np.dstack([255 - colours, np.zeros_like(colours[..., 0])])
    Image.frombytes("CMYK", (70, 45), inks.tobytes()).save("print.tif")
    demo("print.tif")
    assert_sheet_shows(colours)


def test_transparency_is_put_on_white(demo, colours, rng):
    alpha = rng.integers(0, 256, (45, 70, 1), np.uint8)
    Image.fromarray(np.dstack([colours, alpha])).save("logo.png")
    demo("logo.png")
    assert_sheet_shows(colours * (alpha / 255) + (255 - alpha), tolerance=1.5)


@pytest.mark.parametrize("name", ["palette.png", "palette.gif"])
def test_palette_with_a_transparent_entry(demo, colours, rng, name):
    palette, indices = rng.integers(0, 256, (16, 3), np.uint8), colours[..., 0] % 16
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(name, transparency=5)
    demo(name)
    palette[5] = 255
    assert_sheet_shows(palette[indices])


@pytest.mark.parametrize(("name", "dtype"), [("deep.png", "<u2"), ("deep.tif", ">u2")])
def test_16_bit_greyscale_is_scaled(demo, rng, name, dtype):
    grey = rng.integers(0, 50_000, (45, 70))
    Image.fromarray(grey.astype(dtype)).save(name)
    demo(name)
    assert_sheet_shows(as_rgb(grey * 255 / 65535), tolerance=1.25)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_measurements_are_stretched(demo, colours, dtype):
    grey = colours[..., 0].astype(dtype)
    grey[0, :2] = 0, 255
    Image.fromarray(grey * 1000 - 7).save("measured.tif")
    demo("measured.tif")
    assert_sheet_shows(as_rgb(grey))


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation(demo, colours, orientation, turns):
    exif = Image.Exif()
    Image.fromarray(colours).save("level.jpg")
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(colours).save("turned.jpg", exif=exif)
    demo("turned.jpg")
    with Image.open("level.jpg") as level:
        assert_sheet_shows(np.rot90(np.asarray(level), turns))


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("absent.png", 2, "does not exist"),
        ("folder", 2, "is a directory"),
        ("notes.png", 1, "can't be read as an image"),
        ("empty.jpg", 1, "can't be read as an image"),
        ("cut.png", 1, "truncated"),
    ],
)
def test_bad_file_gets_a_message(demo, colours, name, status, message):
    Path("folder").mkdir()
    Path("notes.png").write_text("not a picture")
    Path("empty.jpg").touch()
    Image.fromarray(colours).save("cut.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:4000])
    output = demo(name, status=status)
    assert name in output and message in output
    assert not SHEET.exists()


def test_wrong_picture_fails(load, run, monkeypatch):
    monkeypatch.setattr(load("demo"), "blur", lambda s, square: square)
    assert "not true that every picture matches" in run("demo", status=1)
