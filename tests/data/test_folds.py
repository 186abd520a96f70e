"""Folds, holdouts by group, a source's labels, and subsets by name."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import keras_augment as ka
from keras_augment.data.reading import splitting
from tests.data.files import flat, numbered, pack, save, write

QUICK = settings(max_examples=60, derandomize=True, deadline=None)
# Each record has a class, a group, and the image that it is a copy of.
RECORDS = st.lists(
    st.tuples(st.integers(-1, 3), st.integers(0, 20), st.integers(0, 200)), min_size=2, max_size=60
)


def columns(records):
    classes, groups, images = np.array(records).T
    return classes, [b"%d" % n for n in images], np.unique(groups, return_inverse=True)[1]


def components(records):
    _, groups, images = np.array(records).T
    links = coo_array((np.ones(len(groups)), (groups, images + 21)), (222, 222))
    return connected_components(links, directed=False)[1][groups]


@QUICK
@given(RECORDS, st.integers(2, 6), st.integers(0, 99), st.randoms())
def test_nothing_straddles_folds_and_the_rows_order_is_nothing(records, count, seed, random):
    units = components(records)
    if len(set(units)) < count:
        with pytest.raises(ValueError, match=f"too few for {count} folds"):
            splitting.folds(*columns(records), count, seed)
        return
    folds = splitting.folds(*columns(records), count, seed)
    assert set(folds) == set(range(count))
    assert len(set(zip(units, folds, strict=True))) == len(set(units))
    order = random.sample(range(len(records)), len(records))
    renamed = [(c, 20 - group, image) for c, group, image in np.array(records)[order]]
    assert (splitting.folds(*columns(renamed), count, seed) == folds[order]).all()


@QUICK
@given(st.lists(st.integers(0, 5), min_size=6, max_size=500), st.integers(2, 6), st.integers(0, 99))
def test_without_groups_folds_are_equal_to_within_one_record(classes, count, seed):
    names = [b"%d" % n for n in range(len(classes))]
    table = pd.crosstab(splitting.folds(np.array(classes), names, None, count, seed), classes)
    assert np.ptp(table.to_numpy(), axis=0).max() <= 1 and np.ptp(table.sum(axis=1)) <= 1


@QUICK
@given(RECORDS, st.floats(0.2, 0.8), st.integers(0, 99))
def test_a_holdout_misses_its_share_by_less_than_a_group(records, fraction, seed):
    units = components(records)
    assume(len(set(units)) > 5)
    held = splitting.held_out(None, *columns(records)[1:], fraction, seed)
    assert not set(units[held]) & set(units[~held])
    assert abs(held.sum() - fraction * len(held)) <= max(Counter(units).values()) / 2


def spreads(folds, classes):
    """How much the folds differ in their shares of a class, on average, and of all the records."""
    table = pd.crosstab(folds, classes).to_numpy()
    return (table / table.sum(0)).std(0).mean(), (table.sum(1) / table.sum()).std()


def skewed(seed, count, kinds):
    random = np.random.RandomState(seed)
    groups = np.repeat(np.arange(count), np.ceil(random.lognormal(1.5, 1.3, count)).astype(int))
    chances = 0.03 ** np.linspace(0, 1, kinds)
    of_group, own = (
        random.choice(kinds, n, p=chances / chances.sum()) for n in (count, len(groups))
    )
    return np.where(random.rand(len(groups)) < 0.7, of_group[groups], own), groups


# The mean spreads of scikit-learn's StratifiedGroupKFold(5) on the same cases.
@pytest.mark.parametrize(
    ("count", "kinds", "theirs"),
    [(25, 2, (0.155833, 0.03388)), (100, 6, (0.075388, 0.011759)), (600, 3, (0.005896, 0.000533))],
)
def test_skewed_groups_are_dealt_as_evenly_as_scikit_learn_does(count, kinds, theirs):
    found = []
    for seed in range(5):
        classes, groups = skewed(seed, count, kinds)
        names = [b"%d" % n for n in range(len(groups))]
        found.append(spreads(splitting.folds(classes, names, groups, 5, seed), classes))
    # With few groups, even classes and even sizes are at odds, and the two strike another balance.
    ratios = np.mean(found, axis=0) / theirs
    assert ratios.max() < 1.01 and ratios.mean() < 1


def test_swaps_find_the_even_split_that_dealing_misses():
    groups = np.repeat(np.arange(5), [3, 3, 2, 2, 2])
    for seed in range(8):
        folds = splitting.folds(None, [b"%d" % n for n in range(12)], groups, 2, seed)
        assert np.bincount(folds).tolist() == [6, 6]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    root = tmp_path_factory.mktemp("patients")
    numbers = np.arange(60)
    paths = [str(save(root / f"{'ab'[n % 2]}/{n:02d}.png", flat(n))) for n in numbers]
    patients = [f"p{n % 19}" for n in numbers]
    return pd.DataFrame({"path": paths, "label": numbers % 19 % 3, "patient": patients})


@pytest.fixture(scope="module")
def frame(whole):
    return whole[whole.index % 7 > 0].sample(frac=1, random_state=0)


def opened(frame, **options):
    features = {"patient": frame.patient}
    return ka.ImageFolderSource(frame.path, labels=frame.label, features=features, **options)


def validated(source, groups, count=3, **options):
    return [sorted(held.names) for _, held in source.folds(count, groups=groups, **options)]


def test_folds_keep_patients_apart_however_they_are_given(whole, frame, tmp_path):
    source, by_path = opened(frame), frame.set_index("path")
    assert source.labels.tolist() == frame.label.tolist()
    for train, held in [
        *source.folds(3, groups=frame.patient),
        source.holdout(0.3, groups="patient"),
    ]:
        assert sorted(train.names + held.names) == sorted(frame.path)
        assert not set(by_path.patient[train.names]) & set(by_path.patient[held.names])
        assert held.labels.tolist() == by_path.label[held.names].tolist()
        assert set(held.labels) == {0, 1, 2} and 14 <= held.num_records <= 18
    expected = validated(source, frame.patient)
    assert sorted(itertools.chain(*expected)) == sorted(frame.path)
    by_stem = frame.patient.set_axis([Path(path).stem for path in frame.path]).sort_index()
    reset = frame.reset_index().patient
    for groups in (
        "patient",
        list(frame.patient),
        whole.patient,
        by_path.patient[::-1],
        by_stem,
        reset,
    ):
        assert validated(source, groups) == expected
    for other in (opened(frame.sort_index()), source.cached(), pack(source, tmp_path / "set")):
        assert validated(other, "patient") == validated(other, by_path.patient) == expected
    assert validated(source, "patient", seed=1) != expected


def test_a_part_is_split_again_by_the_whole_column_or_its_slice(whole, frame):
    train = opened(frame).folds(3, groups="patient")[0][0].cached()
    own = frame[frame.path.isin(train.names)]
    for part in (train, train.subset(slice(None, None, -1))):
        for column in (frame.patient, whole.patient, own.patient, own.patient.sort_values()):
            assert validated(part, column) == validated(train, "patient")
    listed = ka.ImageFolderSource(list(whole.path)).holdout(0.5)[0]
    as_list = list(whole.set_index("path").patient[listed.names])
    assert validated(listed, whole.patient) == validated(listed, as_list)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_groups_and_labels_follow_their_rows_past_unreadable_files(frame, tmp_path):
    (tmp_path / "no.png").write_bytes(b"no image")
    (tmp_path / "cut.png").write_bytes(Path(frame.path.iloc[0]).read_bytes()[:-30])
    bad = pd.DataFrame({"path": list(map(str, tmp_path.iterdir())), "label": 0, "patient": "p0"})
    joined = pd.concat([bad, frame])  # whose index repeats
    source = opened(joined, on_error="skip")
    assert source.labels.tolist() == frame.label.tolist()
    expected = validated(opened(frame), "patient")
    for groups in (joined.patient, "patient", list(frame.patient)):
        assert validated(source, groups) == expected
    with pytest.raises(ValueError, match="53 values, but the source has 51 readable"):
        source.folds(3, groups=list(joined.patient))
    with pytest.raises(ValueError, match="same value for several rows"):
        source.folds(3, groups=joined.patient[::-1])


def test_a_copy_under_another_patient_joins_the_two(tmp_path):
    paths = [save(tmp_path / f"{n}.png", flat(min(n, 4))) for n in range(6)]
    source = ka.ImageFolderSource(paths)
    assert sorted(map(len, validated(source, [0, 0, 1, 2, 1, 2], 2))) == [2, 4]
    assert sorted(map(len, validated(source, None, 5))) == [1, 1, 1, 1, 2]
    with pytest.raises(ValueError, match=r"2 group\(s\) \(3, but some share a copy"):
        source.folds(3, groups=[0, 0, 1, 2, 1, 2])


def test_a_series_in_doubt_is_refused(whole, frame):
    shuffled, folder = whole.sample(frac=1, random_state=0), Path(whole.path[0]).parent.parent
    for source, groups, cause in [
        (opened(shuffled), shuffled.reset_index().patient, "may have been reset"),
        (opened(frame.reset_index()), whole.patient, "from a larger frame"),
        (opened(whole[:30]), whole.patient[30:], "not that of the records' rows"),
        (opened(frame), frame.patient.sort_index()[1:], "50 rows for 51 records"),
        (opened(whole).subset([9, 8, 7]), whole.patient[7:10].reset_index(drop=True), "reordered"),
        (ka.ImageFolderSource(folder), whole.patient, "not made from a frame"),
        (ka.ImageFolderSource(list(frame.path)), frame.patient, "rows were reordered"),
        (opened(whole), frame.set_index("path").patient, "no row for .*00.png"),
    ]:
        with pytest.raises(ValueError, match=f"`groups` cannot be matched.*{cause}"):
            source.folds(2, groups=groups)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda s, f: s.folds(1), "`count` must be an integer of at least 2"),
        (lambda s, f: s.folds(20, groups="patient"), r"19 group\(s\) are too few for 20"),
        (lambda s, f: s.holdout(0.01, groups="patient"), "leaves one part empty"),
        (lambda s, f: s.folds(2, groups="doctor"), "among .*'patient'"),
        (lambda s, f: s.folds(2, groups=f[["patient"]]), "not a frame"),
        (lambda s, f: s.folds(2, groups=f.patient.where(f.index != 3)), "no value for 1 .*03.png"),
        (lambda s, f: s.folds(2, groups=f.label.where(f.label > 0)), "no value for"),
        (lambda s, f: s.folds(2, groups=[1, "1", 2] * 17), "both 1 and '1'"),
        (lambda s, f: s.subset(["01.png", "x.png"]), "1 of the 2 names, such as 'x.png'"),
    ],
)
def test_bad_arguments(frame, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(opened(frame), frame)


def test_cached_folds_share_a_folder(frame, tmp_path):
    source = opened(frame[:12])
    splits = [pair for g in (None, "patient", [0, 1] * 6) for pair in source.folds(2, groups=g)[:1]]
    splits += [source.folds(2)[1], source.holdout(0.5), source.holdout(0.5, groups="patient")]
    for part in itertools.chain(*splits):
        assert part.cached(tmp_path).names == part.names
    assert len(list(tmp_path.glob("keras*"))) == 12


def test_a_subset_by_name(tmp_path):
    paths = [save(tmp_path / name, flat(0)) for name in ("a/1.png", "b/1.png", "b/2.png")]
    source = ka.ImageFolderSource(tmp_path)
    for names in (
        ["b/2.png", "a/1.png"],
        ["2", "a/1"],
        np.array([b"2.png", b"a/1.png"]),
        paths[::-2],
    ):
        assert source.subset(names).names == ["b/2.png", "a/1.png"]
    twice = source.subset(pd.Series(["b/1.png", "b/1.png"], index=[7, 3]))
    assert twice.subset(["1.png"]).labels.tolist() == [1]
    with pytest.raises(ValueError, match="'1.png' could be any of 2 records"):
        source.subset(["1.png"])
    with pytest.raises(ValueError, match="are not those of readable records"):
        source.subset([tmp_path / "c/2.png"])


def test_labels_of_other_forms(whole, tmp_path):
    paths = whole.path[:2]
    assert ka.ImageFolderSource(paths).labels is None
    assert ka.ImageFolderSource(paths, labels=np.eye(2)).labels.tolist() == [[1, 0], [0, 1]]
    records = ka.TFRecordSource(write(tmp_path / "a.tfrecord", numbered(3)))
    records.labels[:] = 0
    assert records.subset([2, 1]).labels.tolist() == [2, 1] and "labels" not in dir(records)
    lists = [{"images": flat(0), "labels": labels} for labels in ([1], [2, 3])]
    assert list(map(list, pack(lists, tmp_path / "b/set").labels)) == [[1], [2, 3]]
