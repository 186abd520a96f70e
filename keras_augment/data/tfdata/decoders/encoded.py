"""Decodes images inside a graph. It tells their format by their bytes, not by a name."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.images import JPEG, PNG, PNG_BITS, PixelFormat
from keras_augment.data.tfdata.columns import Images, Locate, Window
from keras_augment.data.tfdata.decoders import png, transparency
from keras_augment.data.tfdata.decoders.channels import to_channels
from keras_augment.data.tfdata.decoders.png import first_bytes, numbers_at
from keras_augment.data.tfdata.loops import OfRow, for_each_kind, require, rows_where, when

_JPEG_END = b"\xff\xd9"
_EXACT = "INTEGER_ACCURATE"  # the default differs from Pillow by up to 21 levels
_RATIOS = (1, 2, 4, 8)  # by which the JPEG decoder can shrink an image


def reads_webp() -> bool:
    """Returns whether TensorFlow can decode WebP, which version 2.19 cannot."""
    return hasattr(tf.raw_ops, "DecodeWebP")


def _jpeg_facts(data: Tensor) -> Tensor:
    return tf.io.extract_jpeg_shape(data, output_type=tf.int64) - [0, 0, 1]


def _other_facts(data: Tensor) -> Tensor:
    gif, bmp, webp = (tf.strings.substr(data, 0, len(m)) == m for m in (b"GIF8", b"BM", b"RIFF"))
    head = first_bytes(data)
    head = require(head, gif | (bmp & (head[28] >= 24)) | (webp & reads_webp()))
    of_webp = [(28, 2), (26, 2), (21, 4), (21, 4), (27, 3), (24, 3)]
    fields = [*of_webp, (22, 4), (18, 4), (8, 2), (6, 2)]
    pairs = tf.reshape(numbers_at(head, fields), (5, 2))  # each with a height and a width
    lossy, lossless, extended, of_bmp, of_gif = tf.unstack(pairs)
    size, webp_kind = lossy % 2**14, head[15]
    for applies, other in (
        (webp_kind == ord("L"), lossless // [2**14, 1] % 2**14 + 1),
        (webp_kind == ord("X"), extended + 1),
        (bmp, tf.minimum(of_bmp, 2**32 - of_bmp)),  # the height is negative if it is top-down
        (gif, of_gif),
    ):
        size = tf.where(applies, other, size)
    return tf.concat([size, [1]], 0)


def _facts(data: Tensor, heads: Tensor, is_jpeg: Tensor, is_png: Tensor) -> Tensor:
    """Returns each image's height and width, and a number that is 0 if it is gray."""
    facts = tf.concat([png.sizes(heads), heads[:, png.KIND, None] // 2 % 2], 1)

    def not_only_png() -> Tensor:
        kinds = [
            (rows_where(is_png), lambda row: tf.gather(facts, row)),
            (rows_where(is_jpeg), lambda row: _jpeg_facts(tf.gather(data, row))),
            (rows_where(~is_jpeg & ~is_png), lambda row: _other_facts(tf.gather(data, row))),
        ]
        return for_each_kind(kinds, tf.size(data), tf.int64)

    return tf.ensure_shape(when(~tf.reduce_all(is_png), not_only_png, facts), (None, 3))


def _decode_png(data: Tensor, depth: int, dtype: str) -> Tensor:
    image = tf.io.decode_png(data, depth, dtype)
    if depth < 4:
        return image
    # Where TensorFlow adds alpha, it gives the top level of the file's bit depth, such as 15.
    added = (first_bytes(data)[png.KIND] < 4) & ~png.has_chunk(data, b"tRNS")
    return image | tf.cast(tf.cast(added, tf.int32) * [0, 0, 0, image.dtype.max], dtype)


class EncodedImages(Images):
    """Decodes the bytes of JPEG, PNG, WebP, GIF or BMP files. Animations give their first frame."""

    def __init__(
        self, data: Tensor, wanted: PixelFormat, orientations: Tensor | None = None
    ) -> None:
        self._wanted, self._orientations, self.dtype = wanted, orientations, wanted.dtype
        magic = tf.strings.substr(data, 0, 3)
        self._is_jpeg, self._is_png = magic == JPEG, magic == PNG
        heads = first_bytes(data)
        facts = _facts(data, heads, self._is_jpeg, self._is_png)
        is_sound = tf.reduce_prod(tf.cast(facts[:, :2], tf.float64), 1) <= wanted.max_pixels
        if wanted.channels < 3 and not wanted.may_drop_color:
            is_sound &= facts[:, 2] == 0
        if wanted.dtype == "uint8" and not wanted.may_drop_bits:
            is_sound &= ~self._is_png | (heads[:, PNG_BITS] <= 8)
        self.data = require(data, is_sound)
        self.sizes = self._stored_sizes = tf.cast(facts[:, :2], tf.int32)
        if orientations is not None:
            self.sizes = tf.where(orientations[:, None] > 4, self.sizes[:, ::-1], self.sizes)
        gray = wanted.channels == 1 and not wanted.may_drop_color
        self._depth = 1 if gray else 4 if wanted.channels in (2, 4) else 3
        self._is_transparent = None  # which PNGs must be decoded with an alpha that they lose
        if wanted.over_white and self._depth < 4:
            self._is_transparent = transparency.may_be_in_pngs(data, heads, self._is_png)

    def _formats(self) -> list[tuple[Tensor, Callable[[Tensor], Tensor]]]:
        """For each format: which images have it, and a function that decodes one of those."""
        depth = self._depth

        def other(data: Tensor) -> Tensor:
            if self._is_transparent is None:
                return transparency.decoded(data)[..., :depth]
            return transparency.decoded_over_white(data)[..., :depth]

        def of_row(decode: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            return lambda number: self._converted(decode(tf.gather(self.data, number)))

        is_png, is_other = self._is_png, ~self._is_png & ~self._is_jpeg
        jpeg = of_row(lambda data: tf.io.decode_jpeg(data, min(depth, 3), dct_method=_EXACT))
        formats = [(self._is_jpeg, jpeg)]
        if self._is_transparent is not None:
            with_alpha = of_row(lambda data: _decode_png(data, 4, self.dtype))
            formats.append((self._is_transparent, with_alpha))
            is_png &= ~self._is_transparent
        return [
            *formats,
            (is_png, of_row(lambda data: _decode_png(data, depth, self.dtype))),
            (is_other, of_row(other)),
        ]

    def row(self, number: Tensor) -> Tensor:
        image = tf.zeros((0, 0, 0), self.dtype)
        for chosen, decode in self._formats():
            image = when(tf.gather(chosen, number), partial(decode, number), image)
        if self._orientations is not None:
            turn = tf.gather(self._orientations, number)
            image = when(turn > 1, partial(_upright, image, turn), image)
        return tf.ensure_shape(image, (None, None, self._wanted.channels))

    def _stacked(self, count: Tensor) -> Tensor:
        if self._orientations is None:
            kinds = [(rows_where(chosen), decode) for chosen, decode in self._formats()]
        else:  # even a turn by nothing costs a small image a third of its decoding
            stays = self._orientations == 1
            kinds = [(rows_where(chosen & stays), decode) for chosen, decode in self._formats()]
            kinds.append((rows_where(~stays), self.row))
        return for_each_kind(kinds, count, self.dtype)

    def _converted(self, image: Tensor) -> Tensor:
        if image.dtype != self.dtype:
            image = tf.cast(tf.cast(image, tf.int32) * 257, self.dtype)
        if image.shape[2] is None:
            image = tf.ensure_shape(image, (None, None, self._depth))
        return to_channels(image, self._wanted.channels, over_white=self._wanted.over_white)

    def windows(self, locate: Locate) -> list[tuple[Tensor, OfRow]]:
        (boxes, shrinks), direct = locate(), self._is_jpeg
        if self._orientations is not None:
            direct &= self._orientations == 1
        ((_, of_whole),) = super().windows(locate)

        # A window is decoded without a look at the rest, where the file may be cut off. So one
        # that does not end as a JPEG should is decoded whole, which fails unless all is there.
        endings = tf.strings.substr(
            self.data,
            tf.maximum(tf.strings.length(self.data) - 2, 0),
            2 * tf.ones_like(boxes[:, 0]),
        )
        whole = tf.pad(self.sizes, [[0, 0], [2, 0]])
        boxes = tf.where((endings == _JPEG_END)[:, None], boxes, whole)
        kinds = [(rows_where(~direct), of_whole)]
        if shrinks is None:
            return [*kinds, (rows_where(direct), self._jpeg_windows(boxes, 1))]
        # Each image takes the largest ratio that does not exceed its shrinking.
        places = tf.searchsorted(tf.constant(_RATIOS[1:], shrinks.dtype), shrinks, side="right")
        for place, ratio in enumerate(_RATIOS):
            kinds.append((rows_where(direct & (places == place)), self._jpeg_windows(boxes, ratio)))
        return kinds

    def _jpeg_windows(self, boxes: Tensor, ratio: int) -> OfRow:
        # Colour is upsampled from its neighbours, so a window's outermost columns are inexact.
        # Spare rows are needed only for shrinking, which moves the positions that are read.
        margins = [2 if ratio > 1 else 0, 2]
        starts = tf.maximum(boxes[:, :2] // ratio - margins, 0)
        # From the left edge of a block, the decoder writes its rows in place rather than copy them.
        starts -= starts % [1, 16 // ratio]
        ends = tf.minimum(-(-boxes[:, 2:] // ratio) + margins, -(-self._stored_sizes // ratio))
        windows = tf.concat([starts, ends - starts], 1)
        views = tf.cast(tf.pad(starts, [[0, 0], [0, 1]], constant_values=ratio), tf.int64)

        def decode(number: Tensor) -> Window:
            data, window, view = (tf.gather(each, number) for each in (self.data, windows, views))
            depth = min(self._depth, 3)
            image = tf.io.decode_and_crop_jpeg(data, window, depth, ratio, dct_method=_EXACT)
            return self._converted(image)[None], view

        return decode


def _upright(image: Tensor, orientation: Tensor) -> Tensor:
    turned = tf.transpose(image, tf.where(orientation > 4, [1, 0, 2], [0, 1, 2]))
    flips = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], (orientation - 1) % 4)
    return tf.ensure_shape(tf.reverse(turned, rows_where(flips == 1)), (None, None, image.shape[2]))
