"""Blurs, bends and other layers of albumentations' recipes, against OpenCV, SciPy and Pillow."""

import colorsys

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

import keras_augment as ka
from tests.helpers import close, drawn, each, equal, noise, run, smooth

pytestmark = pytest.mark.usefixtures("many_shapes")


@pytest.mark.parametrize("shape", [(21, 70, 3), (2, 3, 1)])
def test_box_blur_is_opencvs(shape, route):
    images = np.float32(noise(16, *shape))
    output, params = drawn(ka.RandomBoxBlur(size=(1, 7)), images)
    right = each(
        lambda x, side: cv2.blur(x, (int(side),) * 2).reshape(shape), images, params["size"]
    )
    close(output, right)
    assert set(params["size"]) == {1, 3, 5, 7}


@pytest.mark.parametrize("shape", [(21, 70, 3), (2, 3, 1)])
def test_median_blur_is_opencvs_on_bytes_and_scipys_on_floats(shape, route, in_worker):
    images = noise(16, *shape)
    output, params = drawn(ka.RandomMedianBlur(size=(1, 7)), images)
    sides = np.int32(params["size"]).tolist()
    equal(output, each(lambda x, side: cv2.medianBlur(x, side).reshape(shape), images, sides))
    floats = np.float32(images * 7.3 - 500)
    right = each(lambda x, n: ndimage.median_filter(x, (n, n, 1), mode="nearest"), floats, sides)
    equal(drawn(ka.RandomMedianBlur(size=(1, 7)), floats)[0], right)
    assert set(sides) == {1, 3, 5, 7}


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_downscale_is_two_of_pillows_resizes_and_leaves_masks_alone(interpolation, route):
    images, how = np.float32(noise(8, 32, 64, 1)), Image.Resampling[interpolation.upper()]
    # With these, no pixel's centre lies exactly between two others, where the nearest is a tie.
    scale = ka.Choice([9 / 32, 13 / 32, 1]) if interpolation == "bilinear" else ka.Choice([0.5, 1])
    layer = ka.RandomDownscale(scale=scale, interpolation=interpolation)
    output, params = drawn(layer, {"images": images, "segmentation_masks": images})

    def there_and_back(image, height, width):
        small = Image.fromarray(image[..., 0]).resize((int(width), int(height)), how)
        return np.asarray(small.resize((64, 32), how))[..., None]

    close(output["images"], each(there_and_back, images, params["height"], params["width"]), 0.01)
    equal(output["segmentation_masks"], images)
    equal(params["width"], 2 * params["height"])
    assert set(params["height"] / 32) == set(scale.values)


def test_a_blocky_downscale_settles_every_tie_for_the_later_pixel(route):
    places = np.arange(100)
    image = np.float32(places[:, None] * 100 + places)[..., None]
    taken = (2 * ((2 * places + 1) * 40 // 200) + 1) * 100 // 80  # in exact arithmetic
    layer = ka.RandomDownscale(scale=0.4, interpolation="nearest")
    equal(run(layer, image), image[taken][:, taken])


def test_grid_distortion_stretches_each_cell_by_its_factor(route):
    images = smooth(4, 30, 44)
    output, params = drawn(ka.RandomGridDistortion(scale=(0.5, 2), num_cells=4), images)

    def places(scales, side):
        edges = np.cumsum([0, *scales]) / scales.sum() * side
        return np.interp(np.arange(side) + 0.5, edges, np.linspace(0, side, 5)) - 0.5

    def stretched(image, down, across):
        at = np.meshgrid(places(down, 30), places(across, 44), range(3), indexing="ij")
        return ndimage.map_coordinates(image / 1.0, at, order=1, mode="nearest")

    close(output, each(stretched, images, params["scales_y"], params["scales_x"]), 0.01)


def test_lens_distortion_is_opencvs_radial_model(route):
    images = smooth(8, 30, 44)
    output, params = drawn(ka.RandomLensDistortion(shift=(-0.3, 0.6)), images)
    focus = np.hypot(30, 44) / 2
    camera = np.array([[focus, 0, 21.5], [0, focus, 14.5], [0, 0, 1]])

    def bent(image, shift):
        terms = np.array([shift, 0, 0, 0], "float64")
        x, y = cv2.initUndistortRectifyMap(camera, terms, None, camera, (44, 30), cv2.CV_32FC1)
        planes = (image[..., channel] / 1.0 for channel in range(3))
        return np.stack(
            [ndimage.map_coordinates(p, (y, x), order=1, mode="grid-constant") for p in planes], -1
        )

    close(output, each(bent, images, params["shift"]), 0.01)
    assert params["shift"].min() < 0 < params["shift"].max()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ka.RandomGridDistortion(scale=(0.5, 2)),
        lambda: ka.RandomLensDistortion(shift=ka.Choice([-0.3, 1])),
        lambda: ka.RandomRotation(degrees=40, fill_mode="crop"),
        lambda: ka.RandomTranspose(keypoint_pairs=[]),
    ],
)
def test_keypoints_stay_on_their_pixels(make, route):
    y, x = np.mgrid[:60, :60] + 0.5
    ramps = np.tile(
        np.float32(np.stack([x, y, x], -1)), (8, 1, 1, 1)
    )  # each pixel says where it was
    points = np.float32(np.random.default_rng(0).uniform(10, 50, (8, 20, 2)))
    output = run(make(), {"images": ramps, "keypoints": points})
    for image, moved, before in zip(output["images"], output["keypoints"], points, strict=True):
        shows = ((moved > 1) & (moved < 59)).all(1)
        at = moved[shows, ::-1].T - 0.5
        found = [ndimage.map_coordinates(image[..., axis], at, order=1) for axis in (0, 1)]
        close(np.transpose(found), before[shows], 0.3)
        assert shows.sum() > 10
    assert np.abs(output["keypoints"] - points).max() > 2


@pytest.mark.parametrize("size", [(30, 30), (24, 50), (50, 24)])
def test_a_cropped_rotation_zooms_in_just_until_no_border_shows(size, route):
    images, (height, width) = smooth(8, *size), size
    output, params = drawn(ka.RandomRotation(degrees=180, fill_mode="crop"), images)
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * [height / 2, width / 2]
    centre = np.array([height - 1, width - 1, 0]) / 2
    for image, found, angle in zip(images, output, np.radians(params["degrees"]), strict=True):
        matrix = np.eye(3)
        matrix[:2, :2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        matrix[:2, :2] /= (np.abs(corners @ matrix[:2, :2].T) / np.abs(corners)).max()
        offset = centre - matrix @ centre
        close(
            found,
            ndimage.affine_transform(image / 1.0, matrix, offset, order=1, mode="nearest"),
            0.01,
        )


def test_transposing_swaps_the_axes_and_the_sides(route):
    images, points = noise(12, 9, 9, 3), np.tile(np.float32([[1, 2], [3, 5]]), (12, 1, 1))
    layer = ka.RandomTranspose(keypoint_pairs=[(0, 1)])
    output, params = drawn(layer, {"images": images, "keypoints": points})
    applied = params["applied"][:, None, None]
    equal(output["images"], np.where(applied[..., None], images.swapaxes(1, 2), images))
    close(output["keypoints"], np.where(applied, points[:, ::-1, ::-1], points))
    assert 2 < applied.sum() < 10
    with pytest.raises(ValueError, match="RandomTranspose needs square images, but these are 4x9"):
        ka.RandomTranspose()(images[:, :4])


@pytest.mark.parametrize("channels", [3, 7])
def test_shuffling_reorders_the_channels_and_all_orders_are_as_likely(channels, route):
    images = noise(600, 2, 3, channels)
    output, params = drawn(ka.RandomChannelShuffle(), images)
    equal(output, each(lambda image, order: image[..., order], images, params["order"]))
    equal(np.sort(params["order"]), np.tile(np.arange(channels), (600, 1)))
    assert stats.chisquare(np.bincount(params["order"][:, 0])).pvalue > 0.001


def test_a_saturation_shift_adds_in_hsv_and_leaves_gray_alone(route):
    images = noise(8, 6, 6, 3)
    images[:, 0] = images[:, 0, :, :1]
    output, params = drawn(ka.RandomSaturation(scale=(0.5, 1.5), shift=0.6), images)

    def changed(image, scale, shift):
        def pixel(rgb):
            hue, saturation, value = colorsys.rgb_to_hsv(*(rgb / 1.0))
            wanted = np.clip(saturation * scale + shift, 0, 1) if saturation else 0
            return colorsys.hsv_to_rgb(hue, wanted, value)

        return np.apply_along_axis(pixel, 2, image)

    close(output, each(changed, images, params["scale"], params["shift"]), 0.01)


@pytest.mark.parametrize("shape", ["square", "strokes"])
def test_each_image_has_its_own_number_of_holes_which_share_the_area(shape, route):
    layer = ka.RandomInpaintMask(area=0.04, shape=shape, num_holes=(1, 4), fill_value=1)
    output, params = drawn(layer, {"images": np.zeros((40, 120, 120, 1), "uint8")})
    masks, counts = output["inpaint_masks"][..., 0], params["num_holes"]
    found = np.array([ndimage.label(mask, np.ones((3, 3)))[1] for mask in masks])
    equal(output["images"], output["inpaint_masks"])
    assert set(counts) == {1, 2, 3, 4}
    assert np.median(masks.mean((1, 2))) == pytest.approx(0.04, rel=0.1)
    if shape == "square":  # some overlap
        assert (found <= counts).all() and (found == counts).mean() > 0.7
    else:  # those beyond an image's number lie on its first
        extra = np.arange(4) >= counts[:, None]
        assert ((params["x"] == params["x"][:, :1]).all(2)[:, 1:] == extra[:, 1:]).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ka.RandomMedianBlur(size=4), "`size` must be odd"),
        (lambda: ka.RandomMedianBlur(size=(3, 9)), "`size` must be .* from 1 to 7"),
        (lambda: ka.RandomBoxBlur(size=(2, 5)), "`size` must be odd"),
        (lambda: ka.RandomBoxBlur(size=ka.Choice([3, 4, 5])), "`size` must be odd"),
        (lambda: ka.RandomBoxBlur(size=3.5), "`size` must be whole"),
        (lambda: ka.RandomDownscale(scale=(0.5, 2)), "`scale` must be .* to 1"),
        (lambda: ka.RandomDownscale(interpolation="area"), "`interpolation` must be"),
        (lambda: ka.RandomGridDistortion(scale=0.3), r"`scale` must be a \(low, high\) pair"),
        (lambda: ka.RandomGridDistortion(num_cells=1), "`num_cells` must be .* from 2"),
        (lambda: ka.RandomLensDistortion(shift=0.5), "`shift` must be .* 0 to 0.3 .* -0.3 to 1"),
        (lambda: ka.RandomGridDistortion(fill_mode="wrap"), "`fill_mode` must be"),
        (lambda: ka.RandomAffine(fill_mode="crop"), "`fill_mode` must be"),
        (lambda: ka.RandomSaturation(shift=30), "`shift` must be .* from -1 to 1"),
        (lambda: ka.RandomSaturation(), "needs `scale` or `shift`"),
        (lambda: ka.RandomInpaintMask(area=0.1, num_holes=(0, 3)), "`num_holes` must be .* from 1"),
        (lambda: ka.RandAugment(variant="keras"), "`variant` must be"),
        (lambda: ka.RandAugment(operation_p=2), "`operation_p` must be"),
        (lambda: ka.Resize(8, 8, antialias="auto"), "`antialias` must be"),
    ],
)
def test_a_bad_argument_is_refused_when_the_layer_is_made(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
