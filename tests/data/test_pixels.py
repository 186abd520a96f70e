"""No bit, band, page or turn of an image is lost without a word."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageFilter, ImageOps

import keras_augment as ka
from keras_augment.data.tfdata.decoders.encoded import reads_webp
from tests.data.files import declare, decoded, encoded, over_white, pack, peek, read, save, write
from tests.helpers import equal, noise

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
DEEP, SHALLOW = np.full((4, 4, 1), 4004, "uint16"), np.full((4, 4, 1), 15, "uint8")
SQUARE = np.pad(np.ones((8, 8), "uint8"), 6)


def images(source):
    return [record["images"] for record in peek(source)]


def chunk(name, content):
    body = name + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def low_png(levels, bits, kind=0, before=b""):
    """A gray or palette PNG of under 8 bits, which Pillow cannot write in every form."""
    rows = np.packbits(np.unpackbits(levels[..., None], axis=2)[..., -bits:].reshape(4, -1), axis=1)
    header = struct.pack(">IIBBBBB", levels.shape[1], 4, bits, kind, 0, 0, 0)
    pixels = zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())
    ending = chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + ending


def test_8_bit_images_among_16_bit_ones_take_their_scale(tmp_path):
    paths = [save(tmp_path / f"{n}.png", pixels) for n, pixels in enumerate((DEEP, SHALLOW))]
    path = write(tmp_path / "a/a.tfrecord", [{"image": encoded(p)} for p in (DEEP, SHALLOW)])
    folder = ka.ImageFolderSource(paths)
    for source in (
        folder,
        pack(folder, tmp_path / "raw", encoding="raw", shuffle=False),
        pack([DEEP, SHALLOW], tmp_path / "set", shuffle=False),
        ka.TFRecordSource(path),
    ):
        equal(images(source), [DEEP, SHALLOW.astype("uint16") * 257])
    equal(images(ka.ImageFolderSource(paths, image_dtype="uint8")), [SHALLOW] * 2)
    tifffile.imwrite(tmp_path / "a.tif", DEEP.repeat(3, 2), photometric="rgb")
    colored = ka.ImageFolderSource([tmp_path / "a.tif", save(paths[1], SHALLOW.repeat(3, 2))])
    assert [image[0, 0].tolist() for image in images(colored)] == [[4004] * 3, [15 * 257] * 3]


def logos(folder):
    """Files with a dark square on a transparent black ground, in every form that has one."""
    rgba = np.dstack([SQUARE * 40] * 3 + [SQUARE * 255])
    soft, deep = noise(20, 20, 4), rgba.astype("uint16") * 257
    palette = Image.fromarray(SQUARE).convert("P")
    palette.putpalette([0, 0, 0, 40, 40, 40])
    for name in ("palette.png", "palette.gif"):
        palette.save(folder / name, transparency=0)
    (folder / "deep.png").write_bytes(tf.io.encode_png(deep).numpy())
    return [
        save(folder / "soft.png", soft),
        save(folder / "la.png", rgba[..., 2:]),
        save(folder / "rgb.png", rgba[..., :3], transparency=(0, 0, 0)),
        save(folder / "gray.png", rgba[..., 0], transparency=0),
        save(folder / "opaque.png", rgba[..., :3]),
        save(folder / "soft.webp", soft, "WEBP", lossless=True),
        *(folder / name for name in ("deep.png", "palette.png", "palette.gif")),
    ]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_image_that_loses_its_alpha_lies_over_white(tmp_path, mode):
    paths, options = logos(tmp_path), {"channels": len(mode), "image_dtype": "uint8"}
    right = [np.atleast_3d(over_white(Image.open(path)).convert(mode)) for path in paths]
    assert right[1][0, 0, 0] == 255 and right[1][10, 10, 0] == 40
    source = ka.ImageFolderSource(paths, **options)
    equal([record["images"] for record in (read if mode == "RGB" else peek)(source)], right)
    equal(images(pack(source, tmp_path / "set", shuffle=False)), right)
    kept = [row for row, path in enumerate(paths) if reads_webp() or path.suffix != ".webp"]
    path = write(tmp_path / "a/a.tfrecord", [{"image": paths[row].read_bytes()} for row in kept])
    equal(images(ka.TFRecordSource(path, **options)), [right[row] for row in kept])


def test_a_further_band_is_not_taken_for_alpha(tmp_path):
    pixels = noise(4, 4, 4).astype("uint16") * 200
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[0])
    source = ka.ImageFolderSource([tmp_path / "a.tif"], channels=3)
    equal(images(source) + images(pack(source, tmp_path / "set")), [pixels[..., :3]] * 2)


@pytest.mark.parametrize(
    ("dtype", "bands"), [("uint8", 1), ("uint8", 3), ("uint16", 1), ("uint16", 3), ("float32", 1)]
)
def test_an_uncompressed_tiff_is_turned_upright(tmp_path, dtype, bands):
    stored = (np.arange(24).reshape(4, 6, 1) * 10).repeat(bands, 2).astype(dtype)
    across = stored.swapaxes(0, 1)
    right = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    right += [across, across[:, ::-1], across[::-1, ::-1], across[::-1]]
    assert right[5][0, :, 0].tolist() == [180, 120, 60, 0]
    paths = [tmp_path / f"{turn}.tif" for turn in range(1, 9)]
    for turn, path in enumerate(paths, start=1):
        tifffile.imwrite(path, stored.squeeze(), extratags=[(274, "H", 1, turn)])
    records = peek(ka.ImageFolderSource(paths, masks=paths if bands == 1 else None))
    equal([record["images"] for record in records], right)
    if bands == 1:
        equal([record["segmentation_masks"] for record in records], right)
        with Image.open(paths[5]) as opened:
            equal(images(pack([{"images": opened}], tmp_path / "set")), [right[5]])


@pytest.mark.parametrize(("dtype", "order"), [("uint8", "<"), ("uint16", "<"), ("uint16", ">")])
def test_a_tiff_in_which_white_is_zero_is_inverted(tmp_path, dtype, order):
    stored = np.arange(24, dtype=dtype).reshape(4, 6)
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="miniswhite", byteorder=order)
    right = np.iinfo(dtype).max - stored[..., None]
    equal(images(ka.ImageFolderSource([path])) + images(pack([path], tmp_path / "a")), [right] * 2)


@pytest.mark.slow
def test_a_16_bit_record_after_the_sample_is_not_cut_down(tmp_path):
    records = [{"image": encoded(pixels)} for pixels in [SHALLOW] * 70 + [DEEP]]
    path = write(tmp_path / "a.tfrecord", records)
    with pytest.raises(tf.errors.OpError, match="record 70: it has 16 bits.*image_dtype="):
        read(ka.TFRecordSource(path))
    equal(ka.TFRecordSource(path, image_dtype="uint8")._peek(1, start=70)[0]["images"], SHALLOW)


@pytest.mark.slow
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_that_is_added_is_opaque_at_every_bit_depth(tmp_path, channels):
    palette, files = chunk(b"PLTE", noise(2, 3).tobytes()), []
    for bits in (1, 2, 4):
        files += [low_png(noise(4, 8) % 2**bits, bits), low_png(noise(4, 8) % 2, bits, 3, palette)]
    files.append(low_png(noise(4, 8) % 2, 4, 3, palette + chunk(b"tRNS", b"\x0f")))
    path = write(tmp_path / "a.tfrecord", [{"image": data} for data in files])
    expected = [decoded(data, "RGBA" if channels == 4 else "LA") for data in files]
    equal([r["images"] for r in read(ka.TFRecordSource(path, channels=channels))], expected)
    wide = ka.TFRecordSource(path, channels=channels, image_dtype="uint16")
    equal([image[..., -1] // 257 for image in images(wide)], [e[..., -1] for e in expected])


def test_pngsuite_with_alpha_equals_pillow(real_data):
    paths = sorted(real_data.glob("images/pngsuite/*0[1248].png"))
    expected = [decoded(path.read_bytes(), "RGBA") for path in paths]
    equal(images(ka.ImageFolderSource(paths, channels=4)), expected)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", ["1.png", "2.png", "4.png", "2.pgm"])
def test_a_mask_of_under_8_bits_keeps_its_classes(tmp_path, name):
    bits = int(name[0])
    classes = noise(4, 8) % 2**bits
    content = b"P5 8 4 3 " + classes.tobytes() if "pgm" in name else low_png(classes, bits)
    (tmp_path / name).write_bytes(content)
    source = ka.ImageFolderSource(
        [save(tmp_path / "a.png", noise(4, 8, 3))], masks=[tmp_path / name]
    )
    for each in (source, pack(source, tmp_path / "set")):
        equal(peek(each)[0]["segmentation_masks"], classes[..., None])


@pytest.mark.slow
@pytest.mark.parametrize("value", [np.int32(-1), np.int32(70_000), np.float32(0.5)])
def test_a_mask_file_whose_values_are_no_classes_is_reported(tmp_path, value):
    mask = save(tmp_path / "mask.tif", np.full((4, 4), value), "TIFF")
    (problem,) = ka.ImageFolderSource([save(tmp_path / "a.png", SHALLOW)], masks=[mask]).verify()
    assert "whole numbers from 0 to 65535" in problem.cause


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("at_end", [False, True], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("form", ["eXIf", "raw profile", "XMP"])
def test_a_png_is_turned_wherever_its_orientation_is_stated(tmp_path, form, at_end):
    exif = Image.Exif()
    exif[0x0112] = 6
    stated = {
        "eXIf": chunk(b"eXIf", exif.tobytes()[6:]),
        "raw profile": chunk(
            b"tEXt", b"Raw profile type exif\0\nexif\n0\n" + exif.tobytes().hex().encode()
        ),
        "XMP": chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'),
    }[form]
    plain, path = encoded(noise(3, 5, 3)), tmp_path / "a.png"
    at = len(plain) - 12 if at_end else 33
    path.write_bytes(plain[:at] + stated + plain[at:])
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert expected.shape == (5, 3, 3)
    source = ka.ImageFolderSource([path])
    equal(images(source) + images(pack(source, tmp_path / "set")), [expected] * 2)


RGB = noise(6, 8, 3)


@pytest.mark.parametrize(
    ("pixels", "options", "cause", "way_out"),
    [
        (RGB.astype("uint16") * 257, {}, "8 bits", {"image_dtype": "uint8"}),
        (np.dstack([RGB, noise(6, 8)]), {"extrasamples": [0]}, "3 bands", {"channels": 3}),
    ],
)
def test_a_tiff_that_pillow_reads_in_part_is_read_whole(tmp_path, pixels, options, cause, way_out):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, photometric="rgb", **options)
    equal(images(ka.ImageFolderSource([path])) + images(pack([path], tmp_path / "a")), [pixels] * 2)
    with pytest.raises(ValueError, match=cause), Image.open(path) as opened:
        pack([{"images": opened}], tmp_path / "set")
    source = ka.ImageFolderSource([path], **way_out)
    equal(images(source) + images(pack(source, tmp_path / "set")), [RGB] * 2)


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    ],
)
def test_a_tiff_of_several_pages_is_refused(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(10, 6, 8), **options)
    for attempt in (lambda: ka.ImageFolderSource([path]), lambda: pack([path], tmp_path / "set")):
        with pytest.raises(ValueError, match="a.tif: it has several pages.*write_tfrecords"):
            attempt()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "count", "layout"),
    [
        ("uint16", 13, "contig"),
        ("uint16", 13, "separate"),
        ("uint8", 5, "plain array"),
        ("float32", 1, None),
        ("float32", 3, "contig"),
        ("int16", 1, None),
    ],
)
def test_bands_floats_and_signed_values_are_read_as_saved(tmp_path, dtype, count, layout):
    arrays = [
        (noise(16 + n, 18, count, seed=n) * 1.5 - 9).astype("int32").astype(dtype) for n in (0, 1)
    ]
    for number, array in enumerate(arrays):
        stored = np.moveaxis(array, 2, 0) if layout == "separate" else array.squeeze()
        options = {"planarconfig": layout} if layout in ("contig", "separate") else {}
        tifffile.imwrite(tmp_path / f"{number}.tif", stored, photometric="minisblack", **options)
    source = ka.ImageFolderSource(tmp_path)
    for each in (source, pack(source, tmp_path / ".out/set", shuffle=False)):
        equal(images(each), arrays)
        assert images(each)[0].dtype == dtype
    if count == 13:
        (batch,) = source.dataset(2, ka.Crop(top=0, left=0, height=4, width=5), training=False)
        equal(batch, np.stack([array[:4, :5] for array in arrays]))
        with pytest.raises(ValueError, match="13 band.*Leave `channels`"):
            ka.ImageFolderSource(tmp_path, channels=3)
        save(tmp_path / "other.png", RGB)
        with pytest.raises(ValueError, match="13 band.*other.png has 3 of uint8"):
            ka.ImageFolderSource(tmp_path)


def test_a_thumbnail_is_no_page_and_a_deep_ppm_is_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB)
        file.write(RGB[::2, ::2], subfiletype=1)
    equal(images(ka.ImageFolderSource(tmp_path)), [RGB])
    (tmp_path / "b.ppm").write_bytes(b"P6 1 1 65535 abcdef")
    with pytest.raises(ValueError, match="b.ppm: it has more than the 8 bits"):
        ka.ImageFolderSource(tmp_path)


@pytest.mark.slow
def test_float_images_of_tfds(tmp_path):
    depths = np.random.default_rng(0).normal(size=(2, 5, 6, 1)).astype("float32")
    write(tmp_path / "a/a.tfrecord", [{"image": encoded(d.view("uint8"))} for d in depths])
    declare(tmp_path / "a", {"image": ("image", {"dtype": "float32", "shape": (5, 6, 1)})})
    source = ka.TFRecordSource(tmp_path / "a")
    equal(next(source.dataset(2, training=False).as_numpy_iterator()), depths)
    equal(images(pack(source, tmp_path / "again")), list(depths))


def test_pillow_images_of_32_bits_are_stored_whole(tmp_path):
    for value in (np.int32(70_000), np.float32(0.25)):
        pixels = np.full((4, 5), value)
        source = pack([{"images": Image.fromarray(pixels)}], tmp_path / value.dtype.name)
        equal(images(source), [pixels[..., None]])


def masked(folder, masks, **options):
    image = save(folder / "image.png", np.zeros(masks[0].shape, "uint8"))
    paths = [save(folder / f"mask{number}.png", mask) for number, mask in enumerate(masks)]
    return ka.ImageFolderSource([image] * len(masks), masks=paths, **options)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(255), np.uint16(65535)])
def test_black_and_white_masks_have_two_classes(tmp_path, white):
    source = masked(tmp_path, [SQUARE * 0] * 19 + [SQUARE * white])
    equal(source._peek(1, start=19)[0]["segmentation_masks"][..., 0], SQUARE)
    assert source._reader.index.ignored_class is None


def test_255_beside_class_numbers_marks_ignored_pixels(tmp_path):
    outlined = np.pad(np.pad(np.full((8, 8), 3, "uint8"), 1, constant_values=255), 5)
    for masks in ([SQUARE * 255] * 19 + [outlined], [SQUARE * 255, SQUARE * 181, outlined]):
        source = masked(tmp_path, masks)
        equal(peek(source, 1)[0]["segmentation_masks"][..., 0], SQUARE * 255)
        assert source._reader.index.ignored_class == 255
    assert masked(tmp_path, [SQUARE])._reader.index.ignored_class is None


@pytest.mark.parametrize(
    "soften",
    [
        lambda image: image.resize((40, 40), Image.BILINEAR),
        lambda image: image.resize((160, 160), Image.NEAREST).filter(ImageFilter.GaussianBlur(6)),
        lambda image: Image.fromarray(np.hstack([image, SQUARE * 128])),
    ],
    ids=["resized", "blurred", "three levels"],
)
def test_masks_of_gray_levels_need_their_classes(tmp_path, soften):
    mask = np.asarray(soften(Image.fromarray(SQUARE * 255)))
    with pytest.raises(ValueError, match="mask0.png hold .* gray levels.*`mask_classes`"):
        masked(tmp_path, [mask])
    source = masked(tmp_path, [mask], mask_classes={v: int(v > 127) for v in range(256)})
    equal(peek(source)[0]["segmentation_masks"][..., 0], mask // 128)
