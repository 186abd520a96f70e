"""What an accelerator would get on torch, checked without one."""

import functools

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.device.batches import batch_for
from tests.helpers import BACKEND, close, noise
from tests.layers.examples import CLASSES, REPRESENTATIVES, make

pytestmark = [pytest.mark.every_backend, pytest.mark.skipif(BACKEND != "torch", reason="of torch")]
if BACKEND == "torch":
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def host_operations(call):
    """Those that touch the host's memory. Reading a value back fails on the meta device anyway."""
    found = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            tensors = filter(torch.is_tensor, keras.tree.flatten([list(args), result]))
            found.extend(str(function) for tensor in tensors if tensor.is_cpu)
            return result

    with Watch():
        call()
    return found


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("name", CLASSES)
def test_nothing_is_copied_from_the_host_after_the_first_call(name):
    with keras.device("meta"):
        layer = make(name)
        if layer._counter is not None:  # which is made outside any scope
            state = layer._counter.state
            state._value = torch.nn.Parameter(state.value.to("meta"), requires_grad=False)
        batch = keras.tree.map_structure(lambda x: torch.from_numpy(x).to("meta"), batch_for(name))
        keyed = [{"key": 3}] if name in REPRESENTATIVES[:2] else []  # which all layers take alike
        for options in ({}, *keyed, {"training": False}):
            layer(batch, **options)
            assert host_operations(lambda: layer(batch, **options)) == []  # noqa: B023
        assert host_operations(lambda: layer(batch_for(name), training=False))


class Graphs(list):
    """A backend for torch.compile that counts its graphs, and records and runs their operations."""

    def __call__(self, graph, inputs):
        self.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["Pipeline"], id="one"),
        pytest.param(
            sorted({"CopyPaste", *REPRESENTATIVES} - {"Pipeline"}), id="one of each family"
        ),
        pytest.param(
            sorted(set(CLASSES) - {"CopyPaste", "Pipeline", *REPRESENTATIVES}),
            id="the others",
            marks=pytest.mark.long,
        ),
    ],
)
@pytest.mark.oldest
def test_layers_make_one_graph_that_draws_as_they_do_uncompiled(names):
    batches = {name: keras.tree.map_structure(torch.from_numpy, batch_for(name)) for name in names}

    def side_by_side():
        layers = {name: make(name, seed=1) for name in names}
        return lambda: {name: layer(batches[name]) for name, layer in layers.items()}

    graphs, plain = Graphs(), side_by_side()
    compiled = torch.compile(side_by_side(), fullgraph=True, backend=graphs)
    # These go first, since a process's first call sets state in Keras that the graph depends on.
    right = [plain(), plain()]
    close([compiled(), compiled()], right, 0.02)
    assert len(graphs) == 1


@pytest.mark.oldest
def test_keys_and_batch_sizes_need_a_bounded_number_of_graphs():
    graphs, augment = Graphs(), make("Pipeline")
    compiled = torch.compile(augment, fullgraph=True, backend=graphs)
    augment(noise(1, 16, 20, 3))  # a process's first call sets state that the graph depends on
    for count in range(2, 7):
        images = torch.from_numpy(noise(count, 16, 20, 3))
        close(compiled(images, key=count * 2**33), augment(images, key=count * 2**33), 0.02)
    assert len(graphs) == 2


@pytest.mark.slow
@pytest.mark.oldest
def test_a_compiled_model_blends_weights_and_side_inputs(monkeypatch):
    class Network(keras.Model):
        def call(self, x):
            return x["share"]

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return abs(y_pred - y[:, 1]).sum() + abs(sample_weight - y[:, 1]).sum() + y[0, 1]

    graphs, labels = Graphs(), np.arange(4) % 2
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=graphs))
    model = ka.AugmentedModel(Network(), ka.MixUp(alpha=50, num_classes=2))
    model.compile("sgd", jit_compile=True)
    x = {"images": noise(4, 6, 6, 1), "share": np.float32(labels)}
    fitted = model.fit(x, labels, sample_weight=np.float32(labels), shuffle=False, verbose=0)
    assert any("_in_graph" in graph.code for graph in graphs)
    assert 0.3 < fitted.history["loss"][0] < 0.7  # the first image's share of the second, alone


def test_a_pipeline_lists_its_parameters_as_any_module_does():
    augment = ka.Pipeline([ka.RandomFlip(name="flip")])
    assert list(augment.parameters()) == [value for _, value in augment.named_parameters()]
    assert list(augment.parameters(recurse=False)) == []
    assert augment.parameters(noise(2, 4, 4, 3), key=0)["flip"]["applied"].shape == (2,)
    with pytest.raises(TypeError, match="images and a key"):
        augment.parameters(noise(2, 4, 4, 3))


@pytest.mark.long
def test_it_compiles_when_the_model_does(monkeypatch):
    def losses(jit_compile):
        network = keras.Sequential(
            [keras.Input((4, 4, 1)), keras.layers.Dense(1, None, False, "ones")]
        )
        layers = [ka.RandomCrop(4, 4), ka.RandomBrightness(shift=0.3)]
        model = ka.AugmentedModel(network, ka.Pipeline(layers, seed=1), y="segmentation_masks")
        model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=jit_compile)
        images = noise(8, 6, 6, 1)
        return model.fit(images, images, epochs=3, shuffle=False, verbose=0).history["loss"]

    graphs = Graphs()  # in place of the default backend, whose C++ takes a minute to compile
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=graphs))
    compiled = losses(True)
    assert any("_in_graph" in graph.code for graph in graphs) and len(set(compiled)) == 3
    close(np.array(compiled), np.array(losses(False)))
