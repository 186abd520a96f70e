"""Hypothesis strategies for chains of geometric layers. Each element makes a fresh layer."""

from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

import keras_augment as ka

SIDES = st.integers(14, 30)
CHANCES = st.sampled_from([1, 0.5])


def layers(kind, **arguments):
    return st.fixed_dictionaries(arguments).map(lambda drawn: partial(kind, **drawn))


def whole_pixel(fills=("constant",)):
    fill = {"fill_mode": st.sampled_from(fills), "fill_value": st.just(0)}
    return st.one_of(
        layers(
            ka.RandomCrop, height=SIDES, width=SIDES, padding=st.integers(0, 3), p=CHANCES, **fill
        ),
        layers(ka.CenterCrop, height=SIDES, width=SIDES, **fill),
        layers(ka.Crop, height=SIDES, width=SIDES, top=st.integers(0, 4), **fill),
        layers(ka.Pad, padding=st.tuples(st.integers(0, 4), st.integers(0, 4)), **fill),
        layers(ka.RandomFlip, mode=st.sampled_from(["horizontal", "vertical", "both"])),
        layers(ka.RandomQuarterTurn, turns=st.just(ka.Choice([0, 2]))),
    )


SCALING = st.one_of(
    layers(ka.Resize, height=SIDES, width=SIDES),
    layers(ka.Resize, shorter_side=SIDES),
    layers(ka.Resize, longer_side=SIDES),
    layers(ka.Letterbox, height=SIDES, width=SIDES),
    layers(ka.RandomScaleJitter, height=SIDES, width=SIDES, scale=st.just((0.7, 1.5)), p=CHANCES),
    layers(ka.RandomResizedCrop, height=SIDES, width=SIDES, area=st.just((0.5, 1)), p=CHANCES),
    layers(ka.RandomAffine, shift=st.just(0.1), scale=st.just((0.8, 1.25))),
)
TURNING = st.one_of(
    layers(ka.RandomRotation, degrees=st.just(180), p=CHANCES),
    layers(ka.RandomAffine, degrees=st.just(30), shear_degrees=st.just(15), shift=st.just(0.1)),
    st.just(lambda: ka.OneOf([ka.RandomRotation(degrees=40), ka.RandomFlip(p=1)])),
    st.just(lambda: ka.Pipeline([ka.RandomRotation(degrees=40), ka.RandomFlip()], p=0.5)),
)


def chains(*kinds, longest=4):
    return st.lists(st.one_of(*kinds), min_size=1, max_size=longest)


def on_both_routes(strategy, examples):
    """Makes a test of `check(route, chain, key)`. Its definition runs on NumPy, which is quick."""

    def decorate(check):
        def test(route, in_worker):
            settings(max_examples=examples)(given(strategy, st.integers(0, 2**31))(check))(route)

        return test

    return decorate


def pipeline(chain, **options):
    return ka.Pipeline([make() for make in chain], **{"keypoint_pairs": []} | options)
