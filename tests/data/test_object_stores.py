"""Parquet files and tar shards in a real S3 server, which the tests start on this machine."""

import json
import multiprocessing
import pickle
import shutil

import fsspec
import pytest
import tensorflow as tf

import keras_augment as ka
from keras_augment.cli.main import main
from tests.data import s3
from tests.data.files import labelled
from tests.data.shards import firsts, numbered_parquet, numbered_tar

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed"),
]
SOURCES = {"parquet": ka.ParquetSource, "tar": ka.WebDatasetSource}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    local = tmp_path_factory.mktemp("local")
    for shard in range(3):
        numbers = range(10 * shard, 10 * shard + 10)
        numbered_parquet(
            local / f"parquet/train-{shard:05d}-of-00003.parquet", numbers, rows_per_group=4
        )
        numbered_tar(local / f"tar/train-{shard}.{'tgz' if shard else 'tar'}", numbers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3.server(tmp_path_factory.mktemp("weed")) as (port, system):
            system.pipe(
                {f"data/{p.relative_to(local)}": p.read_bytes() for p in local.glob("*/*")},
                batch_size=1,
            )
            yield port, system, local


@pytest.fixture
def proxy(store):
    with s3.Proxy(store[0]) as proxy:
        yield proxy
        proxy.shutdown()


def check_label(examples, number):
    assert examples[number]["labels"] == number


@pytest.mark.parametrize("kind", SOURCES)
def test_a_bucket_gives_what_the_disk_does(store, kind):
    port, _, local = store
    source = SOURCES[kind](f"s3://data/{kind}", storage_options=s3.options_for(port))
    orders = (s.dataset(4, training=True, seed=1) for s in (source, SOURCES[kind](local / kind)))
    assert firsts(next(orders)) == firsts(next(orders))
    examples = source.examples()
    check_label(pickle.loads(pickle.dumps(examples)), 3)
    # A loader's forked worker inherits a client that it must not use.
    worker = multiprocessing.get_context("fork").Process(target=check_label, args=(examples, 25))
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_patterns_and_a_cache_that_follows_the_bucket(store, tmp_path):
    port, system, _ = store
    options = {"storage_options": s3.options_for(port)}
    source = ka.WebDatasetSource("s3://data/tar/train-{2,1}.tgz", **options)
    assert labelled(source)[0] == (20, 20)
    with pytest.raises(ValueError, match="s3://data/tar/train-3.tgz: this shard is missing"):
        ka.WebDatasetSource("s3://data/tar/train-{1..3}.tgz", **options)
    for number in (1, 2):  # which have the same size
        system.pipe("data/changing/a.tar", numbered_tar(tmp_path / "a.tar", [number]).read_bytes())
        cache = ka.WebDatasetSource("s3://data/changing/*.tar", **options).cached(
            tmp_path / "cache"
        )
        assert labelled(cache) == [(number, number)]
    source = ka.WebDatasetSource("s3://data/changing", **options)
    system.pipe("data/changing/a.tar", numbered_tar(tmp_path / "a.tar", [3]).read_bytes())
    with pytest.raises(ValueError, match="a.tar: the file has changed"):
        labelled(source)


def test_a_listing_of_several_pages(store, proxy, tmp_path):
    _, system, _ = store
    shard = numbered_tar(tmp_path / "a.tgz", [7]).read_bytes()
    system.pipe({f"data/many/{n:04d}.tgz": shard for n in range(1005)}, batch_size=1)
    options = {"storage_options": s3.options_for(proxy.port), "num_records": 1005}
    files = ka.WebDatasetSource("s3://data/many/*.tgz", **options)._reader.index.files
    assert files == [f"s3://data/many/{n:04d}.tgz" for n in range(1005)]
    assert any("continuation-token" in request for request in proxy.requests)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize(("key", "secret"), [("reader", "not-the-secret"), ("lister", None)])
def test_a_denied_request_is_an_error_even_where_damage_is_skipped(store, kind, key, secret):
    options = s3.options_for(store[0], key, secret)
    with pytest.raises(PermissionError, match=f"Access to s3://data/{kind}.* is denied") as caught:
        SOURCES[kind](f"s3://data/{kind}/*", storage_options=options, on_error="skip")
    assert options["secret"] not in str(caught.value)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_dropped_connection_is_tried_again_and_never_taken_for_damage(proxy, kind, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 2)
    options = {"storage_options": s3.options_for(proxy.port), "on_error": "skip"}
    source = SOURCES[kind](f"s3://data/{kind}", **options)
    dataset = source.dataset(4, training=False)
    proxy.drops = 1
    assert firsts(dataset) == list(range(30)) and (proxy.drops, source.num_skipped) == (0, 0)
    proxy.drops = 10**6
    with pytest.raises(tf.errors.OpError, match=f"Could not reach s3://data/{kind}/train-0"):
        firsts(dataset)
    with pytest.raises(OSError, match="Could not reach"):
        source.verify()


def test_the_command_line_finds_the_shards_in_a_bucket(store, monkeypatch, capsys):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options_for(store[0]))
    assert main(["inspect", "s3://data/parquet", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["python"], facts["records"]) == ("ka.ParquetSource('s3://data/parquet')", 30)
