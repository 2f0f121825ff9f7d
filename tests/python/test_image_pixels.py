"""Files decode as in Pillow, and become the pixels of each model's processor."""

import io
import json
import struct
import subprocess
import zlib

import numpy as np
import pytest
import transformers
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin
from program import PROGRAM
from tiny_vision import picture
from transformers.image_utils import load_image
from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

FILTERS = [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS]
PICTURE = picture(1, 37, 22)


def run_probe(path, **asked):
    return subprocess.run([PROGRAM.with_name("image_probe"), path, json.dumps(asked, default=str)], capture_output=True)


def probe(path, **asked):
    """What image_probe says, and its pixels as [height, width, 3]."""
    result = run_probe(path, **asked)
    assert result.returncode == 0, result.stderr
    line, pixels = result.stdout.split(b"\n", 1)
    facts = json.loads(line)
    return facts, np.frombuffer(pixels, np.uint8).reshape(*facts["size"][::-1], 3)


def saved(kind, image=PICTURE, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian, tags[0x0112] = endian, orientation
    return tags.tobytes()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(values, interlaced=False):
    """Pillow writes neither 16-bit colour nor interlacing."""
    height, width, channels = values.shape
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    parts = [values[top::down, left::across] for top, left, down, across in passes] if interlaced else [values]
    rows = b"".join(b"\0" + row.astype(values.dtype.newbyteorder(">")).tobytes() for part in parts for row in part)
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, [0, 4, 2, 6][channels - 1], 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def files():
    translucent = PICTURE.copy()
    translucent.putalpha(picture(2, *PICTURE.size).getchannel(0).point(lambda value: value * (value > 99)))
    deep = np.random.default_rng(0).integers(0, 1 << 16, (22, 37, 4), np.uint16)
    second = {"save_all": True, "append_images": [PICTURE.rotate(180)]}
    xmp = '<rdf:Description tiff:Orientation="6"/>'
    profile, packet = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    profile.add_text("Raw profile type exif", "\nexif\n32\n" + exif(8).hex(), zip=True)
    packet.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    plain = saved("png")

    yield from ((f"jpeg, subsampling {kind}", saved("jpeg", subsampling=kind)) for kind in range(3))
    yield from ((f"jpeg, {mode}", saved("jpeg", PICTURE.convert(mode))) for mode in ("L", "CMYK"))
    yield "jpeg, with black ink", saved("jpeg", Image.frombytes("CMYK", PICTURE.size, translucent.tobytes()))
    yield "jpeg, progressive", saved("jpeg", progressive=True)
    yield "jpeg, stored as RGB", saved("jpeg", keep_rgb=True)
    yield "jpeg, with restarts", saved("jpeg", restart_marker_blocks=1)
    yield "jpeg, before a video", saved("jpeg") + b"\0\0\0\x18ftypmp42" * 99
    yield "jpeg, filled up with zeros", saved("jpeg")[:-2] + bytes(3000) + b"\xff\xd9"
    yield "jpeg, of two frames", saved("mpo", **second)
    yield "jpeg, turned by XMP", saved("jpeg", xmp=xmp.encode())
    yield "jpeg, with senseless EXIF", saved("jpeg", exif=b"Exif\0\0nonsense")
    yield from ((f"png, {mode}", saved("png", translucent.convert(mode))) for mode in ("1", "L", "LA", "RGB", "RGBA"))
    yield from ((f"png, {count} colours", saved("png", PICTURE.quantize(count))) for count in (2, 16, 256))
    yield "png, with a clear entry", saved("png", PICTURE.quantize(9), transparency=3)
    yield "png, with a clear colour", saved("png", transparency=PICTURE.getpixel((0, 0)))
    yield "png, with a gamma", plain[:33] + chunk(b"gAMA", struct.pack(">I", 100000)) + plain[33:]
    yield from ((f"png, {count} of 16 bits", png(deep[..., :count])) for count in (2, 3, 4))
    yield from (("png, interlaced", png(np.array(one), interlaced=True)) for one in (PICTURE, translucent))
    yield "png, animated", saved("png", **second)
    yield "png, turned after its pixels", plain[:-12] + chunk(b"eXIf", exif(6)[6:]) + plain[-12:]
    yield from (("png, turned by a text", saved("png", pnginfo=text)) for text in (profile, packet))
    for options in ({}, {"lossless": True}, second, {"xmp": xmp.encode()}):
        yield from (
            (f"webp, {one.mode} {list(options)}", saved("webp", one, **options)) for one in (PICTURE, translucent)
        )
    for kind in ("jpeg", "png", "webp"):
        yield from ((f"{kind}, turned {turn}", saved(kind, exif=exif(turn, "<>"[turn % 2]))) for turn in range(10))
        yield f"{kind}, of one pixel", saved(kind, picture(1, 1, 1))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files_decode_to_the_bytes_that_transformers_loads(tmp_path):
    path = tmp_path / "misnamed.gif"
    for what, content in files():
        path.write_bytes(content)
        wanted = load_image(str(path)) if "senseless" not in what else Image.open(path)
        facts, pixels = probe(path)
        assert facts["header"] == list(wanted.size), what
        assert np.array_equal(pixels, wanted), what


def test_grey_of_16_bits_keeps_its_shades(tmp_path):
    """Pillow would make it white."""
    grey = np.array(PICTURE)[..., :1]
    (tmp_path / "deep.png").write_bytes(png(grey.astype(np.uint16) * 257))
    assert np.array_equal(probe(tmp_path / "deep.png")[1], grey.repeat(3, -1))


@pytest.mark.parametrize("kind", ["png", "webp"])
def test_a_drawing_that_would_vanish_with_its_alpha_is_refused(tmp_path, kind):
    image = Image.new("RGBA", (40, 16))
    ImageDraw.Draw(image).text((2, 2), "x + 1", fill="black")
    (tmp_path / "formula").write_bytes(saved(kind, image, lossless=True))
    assert b"formula: is drawn only by its transparency" in run_probe(tmp_path / "formula").stderr


def sharp(width, height):
    """Noise, on which every filter overshoots."""
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("resampling", range(3))
def test_resizing_gives_the_bytes_of_pillow(tmp_path, resampling):
    for width, height in [(1, 1), (3, 401), (64, 48), (333, 100)]:
        image = sharp(width, height)
        image.save(tmp_path / "a.png")
        for size in [(1, 1), (64, 17), (21, 48), (111, 250), (500, 99)]:
            # Since version 13, Pillow does the height first if that is cheaper. torchvision never does.
            wanted = image.resize((size[0], height), FILTERS[resampling]).resize(size, FILTERS[resampling])
            assert np.array_equal(probe(tmp_path / "a.png", size=size, resampling=resampling)[1], wanted)
    for size in [(64, 64), (65, 65), (400, 51)]:
        wanted = ImageOps.pad(image, size, FILTERS[resampling])
        assert np.array_equal(probe(tmp_path / "a.png", size=size, resampling=resampling, fit=True)[1], wanted)


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
QWEN = HALVES | {"patch_size": 16, "size": {"shortest_edge": 65536, "longest_edge": 16777216}}
GEMMA3 = HALVES | {"size": {"height": 896, "width": 896}, "resample": 2, "do_pan_and_scan": None}
# With the published sizes: a model's type, its processor's class and settings, and the user's own.
PROCESSORS = [
    ("qwen3_5", "Qwen2VL", QWEN, {}),
    ("qwen3_5_moe", "Qwen2VL", {}, {"min_pixels": 5000, "max_pixels": 50000}),
    ("qwen3_vl", "Qwen2VL", QWEN, {"max_pixels": 100000, "resample": 2}),
    ("qwen3_vl_moe", "Qwen2VL", QWEN | {"min_pixels": 1024, "max_pixels": 4096, "rescale_factor": 0.01}, {}),
    ("gemma3", "Gemma3", GEMMA3, {}),
    ("gemma4", "Gemma4", {}, {}),
    ("gemma4_unified", "Gemma4Unified", {}, {"max_soft_tokens": 70}),
]


def unpatched(processor, image):
    """The processor's `pixel_values`, put together again as [height, width, 3]."""
    made = {name: value.numpy() for name, value in processor([image], return_tensors="pt").items()}
    values = made["pixel_values"]
    if "image_grid_thw" in made:
        _, rows, columns = made["image_grid_thw"][0]
        side = processor.patch_size
        patches = values.reshape(rows // 2, columns // 2, 2, 2, 3, 2, side, side)
        return patches[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * side, columns * side, 3)
    if "image_position_ids" in made:
        columns, rows = made["image_position_ids"][0].max(0) + 1
        side = round((values.shape[2] / 3) ** 0.5)
        patches = values[0, : rows * columns].reshape(rows, columns, side, side, 3)
        return patches.transpose(0, 2, 1, 3, 4).reshape(rows * side, columns * side, 3)
    return values[0].transpose(1, 2, 0)


@pytest.mark.parametrize(("model_type", "name", "settings", "kwargs"), PROCESSORS, ids=[one[0] for one in PROCESSORS])
def test_pixels_grids_and_ids_are_those_of_the_processor(tmp_path, model_type, name, settings, kwargs):
    config = {"model_type": model_type} | ({"vision_config": {"image_size": 896}} if name == "Gemma3" else {})
    (tmp_path / "config.json").write_text(json.dumps(config))
    settings = settings | {"image_processor_type": f"{name}ImageProcessor"}
    if name.startswith("Gemma4"):
        (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    else:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, **kwargs)
    path = tmp_path / "a.jpg"

    for size, turn in [((640, 480), 1), ((720, 400), 6), ((500, 333), 3), ((9, 700), 1)]:
        sharp(*size).save(path, exif=exif(turn))
        facts, pixels = probe(path, model=tmp_path, kwargs=kwargs)
        wanted = unpatched(processor, load_image(str(path))) * facts["processor"]["deviation"]
        assert np.abs(pixels - 255 * (wanted + facts["processor"]["mean"])).max() < 2.001, size

    config = transformers.AutoConfig.from_pretrained(tmp_path)
    ends = ("vision_start", "vision_end") if name == "Qwen2VL" else ("boi", "eoi")
    assert facts["processor"]["ids"] == [getattr(config, f"{one}_token_id") for one in (ends[0], "image", ends[1])]

    if name == "Gemma3":
        return
    shapes = np.exp(np.random.default_rng(0).uniform(0, 10, (3000, 2))).astype(int).tolist()
    shapes += [[width, height] for width in range(16, 800, 16) for height in range(16, 800, 48)]
    if name == "Qwen2VL":
        shapes = [shape for shape in shapes if max(shape) <= 200 * min(shape)]
        side, limits = 2 * processor.patch_size, (processor.size.shortest_edge, processor.size.longest_edge)
        sizes = [smart_resize(height, width, side, *limits) for width, height in shapes]
    else:
        side, patches = 48, 9 * processor.max_soft_tokens
        sizes = [get_aspect_ratio_preserving_size(height, width, 16, patches, 3) for width, height in shapes]
    found = probe(path, model=tmp_path, kwargs=kwargs, shapes=shapes)[0]["processor"]
    assert found["grids"] == [[width // side, height // side] for height, width in sizes]
    assert np.prod(found["grids"], 1).max() <= found["most_tokens"]
