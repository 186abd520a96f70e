"""`WebDatasetSource`, on shards that the `webdataset` library wrote."""

import gzip
import json
import pickle
import subprocess
import tarfile
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_augment as ka
from keras_augment.data.formats.shards import tars
from tests.data.files import decoded, encoded, labelled, peek, read, save
from tests.data.shards import firsts, noise, numbered_image, numbered_tar, plain_tar, write_tar


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_records_equal_what_webdataset_reads(tmp_path, name):
    import webdataset

    samples = [
        {
            "__key__": f"é/{'long' * 30}{n}",
            ("jpg", "png", "ppm")[n]: image,
            "cls": n,
            "seg.png": encoded(image[..., 0] % 4),
            "txt": f"caption {n} ü",
            "json": {"age": n + 0.5, "tags": ["x"] * n, "site": {"id": n}},
            "embedding.npy": np.arange(3, dtype="float64") * n,
        }
        for n, image in enumerate(noise(3))
    ]
    path = write_tar(tmp_path / name, samples)
    with path.open("rb") as file:
        members = webdataset.tariterators.tar_file_expander([{"url": name, "stream": file}])
        stored = list(webdataset.tariterators.group_by_keys(members))
    source = ka.WebDatasetSource(path)
    assert source.names == [sample["__key__"] for sample in stored]
    for records in (read(source), list(pickle.loads(pickle.dumps(source.examples())))):
        for n, (record, sample) in enumerate(zip(records, stored, strict=True)):
            assert set(record) == {"images", "labels", "segmentation_masks", "txt", "json"}
            image = decoded(sample[("jpg", "png", "ppm")[n]])
            np.testing.assert_array_equal(record["images"], image)
            np.testing.assert_array_equal(record["segmentation_masks"], decoded(sample["seg.png"]))
            assert record["labels"] == n and record["txt"] in (sample["txt"], samples[n]["txt"])
            assert json.loads(record["json"]) == samples[n]["json"]

    features = {"age": "json.age", "tags": "json.tags", "vector": "embedding.npy"}
    source = ka.WebDatasetSource(path, label_key="json.site.id", features=features)
    _, y = next(source.dataset(3, training=False, y=["labels", *features]).as_numpy_iterator())
    assert y["labels"].tolist() == [0, 1, 2] and y["age"].tolist() == [0.5, 1.5, 2.5]
    assert y["tags"].tolist() == [[b"", b""], [b"x", b""], [b"x", b"x"]]
    assert y["vector"].tolist() == [[0, 0, 0], [0, 1, 2], [0, 2, 4]]


def test_patterns_folders_and_splits(tmp_path):
    for shard in range(11):
        numbered_tar(tmp_path / f"train-{shard:03d}.tar", [shard])
    numbered_tar(tmp_path / "val-000.tgz", [50])

    def numbers(place, **options):
        return [n for n, _ in labelled(ka.WebDatasetSource(f"{tmp_path}/{place}", **options))]

    assert numbers("train-{008..010}.tar") == [8, 9, 10]
    assert numbers("{val-000.tgz,train-001.tar}") == [50, 1]
    assert numbers("", split="train") == numbers("train-*") == list(range(11))
    assert numbers("", split="validation") == [50]
    with pytest.raises(ValueError, match="train-011.tar: this shard is missing"):
        numbers("train-{009..011}.tar")
    with pytest.raises(ValueError, match="at most 1,000,000 files"):
        numbers("train-{0..9999999999}.tar")
    with pytest.raises(FileNotFoundError, match="No tar shard is found"):
        numbers("other-*.tar")
    with pytest.raises(ValueError, match="no command is run"):
        ka.WebDatasetSource("pipe:cat train-000.tar")


def test_a_shard_that_the_tar_program_made(tmp_path):
    for number, name in enumerate(["dog", "cat"]):
        save(tmp_path / f"set/{number}.PNG", np.full((4, 4, 3), number, "uint8"))
        (tmp_path / f"set/{number}.cls").write_bytes(f"\ufeff{name}\r\n".encode())
        (tmp_path / f"set/._{number}.PNG").write_bytes(b"of macOS")
    subprocess.run(
        ["tar", "--sort=name", "-czf", "../a.tgz", "."], cwd=tmp_path / "set", check=True
    )
    source = ka.WebDatasetSource(tmp_path / "a.tgz")
    assert source.class_names == ["cat", "dog"] and source.names == ["0", "1"]
    assert labelled(source) == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("members", "options", "error"),
    [
        (["0.cls", "1.png", "1.cls", "0.png"], {}, "record 0: it has no image.*--sort=name"),
        (["0.png", "0.png"], {}, "the member '0.png' twice"),
        (["0.png", "0.jpg"], {}, "several images.*image_key.*mask_key"),
        (["0.cls"], {}, r"No member is named as an image is.*\['cls'\]"),
        (["0.png", "0.cls"], {"max_record_bytes": 20}, "'png' has .* above max_record_bytes=20"),
        (["0.png", "0.cls"], {"features": ["txt"]}, r"names 'txt'.*'png', 'cls'"),
    ],
)
def test_samples_that_are_not_clear_are_refused(tmp_path, members, options, error):
    pairs = [(name, b"1" if name.endswith("cls") else numbered_image(0)) for name in members]
    with pytest.raises(ValueError, match=error):
        ka.WebDatasetSource(plain_tar(tmp_path / "a.tar", pairs), **options)


class Trap:
    """Writes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("member", ["pyd", "npy"])
def test_nothing_is_unpickled(tmp_path, member):
    trap = Trap(tmp_path / "sprung")
    value = trap if member == "pyd" else np.array([trap], object)
    path = write_tar(
        tmp_path / "a.tar", [{"__key__": "0", "png": numbered_image(0), member: value}]
    )
    assert len(peek(ka.WebDatasetSource(path))) == 1
    with pytest.raises(ValueError, match="is a pickle|nothing is unpickled"):
        ka.WebDatasetSource(path, features=[member])
    assert not trap.path.exists()


def test_a_member_past_the_limit_is_not_read(tmp_path):
    member = tarfile.TarInfo("0.png")
    member.size = 2**40
    with (tmp_path / "a.tar").open("wb") as file:  # a sparse file, which no memory could hold
        file.write(member.tobuf(tarfile.GNU_FORMAT))
        file.truncate(512 + member.size + 1024)
    with pytest.raises(ValueError, match="record 0: its 'png' has 1099511627776 bytes, above"):
        ka.WebDatasetSource(tmp_path / "a.tar")


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    """The bytes of a shard of 80 samples, of which each takes 4,096."""
    return numbered_tar(tmp_path_factory.mktemp("tar") / "a.tar", range(80)).read_bytes()


@settings(max_examples=40)
@given(st.integers(1, 80 * 4096 + 511) | st.integers(1, 640).map(lambda n: n * 512), st.booleans())
@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_shard_that_is_cut_anywhere_is_noticed(tmp_path_factory, shard, length, is_gzip):
    path = tmp_path_factory.mktemp("cut") / "a.tar"
    path.write_bytes(gzip.compress(shard[:length])[:-8] if is_gzip else shard[:length])
    with pytest.raises(ValueError, match=r"a\.tar(, record \d+)?: "):
        ka.WebDatasetSource(path).num_records  # noqa: B018
    if length > 2 * 4096:
        source = ka.WebDatasetSource(path, on_error="skip")
        (problem,) = source.verify()
        kept = [example["labels"] for example in source.examples()]
        assert kept == list(range(problem.record)) and source.num_skipped == 1
        assert length // 4096 - is_gzip <= len(kept) <= length // 4096 + 1


@pytest.mark.parametrize(("sample", "header"), [(70, 0), (70, 2), (70, 4), (70, 6), (0, 0), (0, 2)])
@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_corrupt_header_costs_at_most_its_own_sample(tmp_path, shard, sample, header):
    data = bytearray(shard)
    data[sample * 4096 + header * 512 + 259] ^= 1
    (tmp_path / "a.tar").write_bytes(data)
    with pytest.raises(
        ValueError, match=f"a.tar, record ({sample}|{sample + 1}): a member's header is corrupt"
    ):
        ka.WebDatasetSource(tmp_path).num_records  # noqa: B018
    source = ka.WebDatasetSource(tmp_path, on_error="skip")
    kept = {int(example["labels"]) for example in source.examples()}
    assert kept | {sample} == set(range(80)) and source.num_skipped == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping")
def test_damage_in_an_epoch_is_named_or_counted(tmp_path, shard):
    (tmp_path / "a-0.tar").write_bytes(shard[: 75 * 4096 + 3600])
    numbered_tar(tmp_path / "a-1.tar", range(100, 110))
    source = ka.WebDatasetSource(tmp_path, num_records=90)
    with pytest.raises(tf.errors.OpError, match="a-0.tar, record 75: the file is truncated"):
        firsts(source.dataset(8, training=False))
    source = ka.WebDatasetSource(tmp_path, on_error="skip")
    assert sorted(firsts(source.dataset(8, training=True))) == [*range(75), *range(100, 110)]
    assert source.num_skipped == 1


@pytest.mark.slow
def test_a_stated_count_saves_counting_and_is_checked(tmp_path, monkeypatch):
    numbered_tar(tmp_path / "a.tar", range(10))
    with pytest.raises(tf.errors.OpError, match="num_records=9, but the files hold 10"):
        firsts(ka.WebDatasetSource(tmp_path, num_records=9).dataset(4, training=False))
    monkeypatch.setattr(tars.TarShards, "counted", None)
    source = ka.WebDatasetSource(tmp_path, num_records=10)
    assert sorted(firsts(source.dataset(4, training=True))) == list(range(10))


def test_a_shard_that_is_written_again_is_not_misread(tmp_path):
    examples = ka.WebDatasetSource(numbered_tar(tmp_path / "a.tar", [1, 2])).examples()
    numbered_tar(tmp_path / "a.tar", [3, 4, 5])
    with pytest.raises(ValueError, match="a.tar, record 0: the file has changed"):
        examples[0]


def test_large_gzipped_shards_are_not_read_by_position(tmp_path, monkeypatch):
    monkeypatch.setattr(tars, "HELD_BYTES", 1000)
    source = ka.WebDatasetSource(numbered_tar(tmp_path / "a.tgz", [1, 2]))
    with pytest.raises(ValueError, match=r"only from their start.*source.cached\(folder\)"):
        source.examples()


def test_the_real_shard(real_data):
    folder = real_data / "packed/webdataset"
    expected = json.loads((folder / "expected.json").read_text())
    source = ka.WebDatasetSource(folder / "sample.tgz")
    records = read(source)
    assert Counter(str(record["labels"]) for record in records) == expected["label_counts"]
    assert source.names[0] == expected["first"]["name"]
    with tarfile.open(folder / "sample.tgz") as archive:
        for name, record in zip(source.names, records, strict=True):
            stored = archive.extractfile(f"{name}.png").read()
            np.testing.assert_array_equal(record["images"], decoded(stored))


@pytest.mark.parametrize("kept", [0, 40])
def test_a_download_that_left_zeros_is_noticed(tmp_path, shard, kept):
    (tmp_path / "a.tar").write_bytes(shard[: kept * 4096].ljust(len(shard), b"\0"))
    with pytest.raises(ValueError, match=f"record {kept}: only zeros follow"):
        ka.WebDatasetSource(tmp_path).num_records  # noqa: B018


@pytest.mark.filterwarnings("ignore:Skipping")
def test_a_wrong_gzip_checksum_costs_its_whole_shard(tmp_path, shard):
    data = bytearray(gzip.compress(shard, 0))
    data[data.index(b"7" + bytes(511))] = ord("1")
    (tmp_path / "a-0.tgz").write_bytes(data)
    numbered_tar(tmp_path / "a-1.tar", [90])
    source = ka.WebDatasetSource(tmp_path, on_error="skip")
    assert [example["labels"] for example in source.examples()] == [90] and source.num_skipped == 80


def test_only_a_change_of_its_bytes_makes_a_shard_damaged(tmp_path):
    path = numbered_tar(tmp_path / "a.tar", [1, 2])
    source = ka.WebDatasetSource(path)
    path.chmod(0o400)
    assert source.verify() == [] and len(peek(source)) == 2
    path.unlink()
    assert [problem.file for problem in source.verify()] == [str(path)]


def test_text_labels_are_numbered_as_in_the_training_folder(tmp_path):
    for name, labels in {"train/train-0.tar": [b"ant", b"cat"], "val/val-0.tgz": [b"cat"]}.items():
        numbered_tar(tmp_path / name, range(len(labels)), labels)
    assert labelled(ka.WebDatasetSource(tmp_path, split="val")) == [(0, 1)]


def test_labels_that_the_first_samples_lack_are_not_lost(tmp_path):
    members = [(f"{n}.png", numbered_image(n)) for n in range(100)] + [("99.cls", b"3")]
    path = plain_tar(tmp_path / "a.tar", members)
    with pytest.raises(ValueError, match="it has no 'cls'.*defaults="):
        ka.WebDatasetSource(path)
    for options in ({}, {"label_key": "cls", "num_records": 100}):
        source = ka.WebDatasetSource(path, defaults={"cls": -1}, **options)
        assert source.labels.tolist() == [-1] * 99 + [3]


def test_a_set_that_is_sorted_by_a_label_in_its_json_is_seen_to_be(tmp_path):
    samples = (
        {"__key__": str(n), "png": numbered_image(n), "json": {"label": n // 20, "n": n}}
        for n in range(40)
    )
    source = ka.WebDatasetSource(write_tar(tmp_path / "a.tar", samples))
    assert {n // 20 for n in firsts(source.dataset(4, training=True, shard=(0, 2)))} == {0, 1}
