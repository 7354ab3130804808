"""TorchScript models give what PyTorch gives, in whichever order their images are stored."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
import wcflow

torch = pytest.importorskip("torch", reason="PyTorch cannot be imported", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
on_each_device = pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
IMAGES = np.random.default_rng(1).standard_normal((2, 3, 6, 8), np.float32)


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.layer = torch.nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, x):
        return self.layer(x).relu()


class Viewing(Plain):
    def forward(self, x):
        return self.layer(x.mul_(2)).view(x.shape[0], 1, -1, 4)


class Strided(Plain):
    def forward(self, x):
        return self.layer(x).as_strided((2, 2, 2, 2), (8, 4, 2, 1))


class Aliasing(Plain):
    def forward(self, x):
        x.reshape(-1).mul_(2)
        return self.layer(x)


class Telling(Plain):
    """Gives the distance between the channels of its input."""

    def forward(self, x):
        return self.layer(x) * 0 + x.stride(1)


def forward(cli, model, **keys):
    model.save("model.ts")
    np.savez("images.npz", in0=IMAGES)
    node = {"type": "TensorForward", "data": {"forward": "TensorForwardTS", "nbatch": 2}}
    uses = [{"type": "TensorForwardTS", "data": {"ts_filename": "model.ts", **keys}}]
    code = [f"--tla-code={name}={json.dumps(v)}" for name, v in [("node", node), ("uses", uses)]]
    cli("run", "one-node.jsonnet", "-Ainput=images.npz", "-Aoutput=got.npz", *code)
    return np.load("got.npz")["out0"]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("kind", [Plain, Viewing, Strided, Aliasing])
def test_a_model_gives_what_pytorch_gives(kind, traced, cli):
    model = kind()
    with torch.no_grad():
        want = torch.cat([model(image) for image in torch.tensor(IMAGES).split(1)])
        example = torch.zeros(1, 3, 6, 8)
        saved = torch.jit.trace(model, example) if traced else torch.jit.script(model)
    np.testing.assert_allclose(forward(cli, saved), want, atol=1e-5)


@pytest.mark.parametrize(("keys", "stride"), [({}, 1), ({"channels_last": False}, 48)])
def test_convolutions_get_channels_last_unless_told_otherwise(keys, stride, cli):
    assert np.unique(forward(cli, torch.jit.script(Telling()), **keys)).tolist() == [stride]


class KeepsInput(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.previous = torch.zeros(1)

    def forward(self, x):
        y = x - self.previous
        self.previous = x
        return y


class ChangesInput(torch.nn.Module):
    def forward(self, x):
        return x.mul_(3)


class ReusesResult(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("result", torch.zeros(0))

    def forward(self, x):
        if self.result.shape != x.shape:
            self.result = torch.empty_like(x)
        return self.result.copy_(x).mul_(3)


# One model on x, then on x + 5 beside its first result, with x itself on a third branch.
TWICE = """
local wc = import 'wcflow.libsonnet';
function(nbatch)
  local model = wc.component('TensorForwardTS', '', { ts_filename: 'model.ts' });
  local forward(name) = wc.node('TensorForward', name, { forward: model.id, nbatch: nbatch }, [model]);
  local add(name, n) = wc.node('Transform', name, { operations: [{ operation: 'offset', scalar: n }] });
  wc.main(wc.pipeline([
    wc.source('ArraySource', '', { filename: 'x.npz', arrays: ['x'] }),
    wc.fanout('input', 2),
    wc.beside([
      wc.pipeline([forward('first'), wc.fanout('result', 2), wc.beside([
        wc.node('Transform', 'kept', { operations: [] }),
        wc.pipeline([add('between', 5), forward('second')]),
      ])]),
      wc.node('Transform', 'untouched', { operations: [] }),
    ]),
    wc.node('ArraySink', '', { filename: 'y.npz', arrays: ['first', 'second', 'x'] }, inputs=3, outputs=0),
  ]))
"""  # noqa: E501


@on_each_device
@pytest.mark.parametrize("nbatch", [1, 2])
@pytest.mark.parametrize("kind", [KeepsInput, ChangesInput, ReusesResult])
def test_a_model_shares_no_memory_with_the_graph(kind, nbatch, device, cli):
    # Large enough for its buffer to be recycled at once.
    x = np.random.default_rng(0).integers(1, 99, (2, 1, 512, 512)).astype("f4")
    np.savez("x.npz", x=x)
    Path("twice.jsonnet").write_text(TWICE)
    model = kind().eval()
    torch.jit.script(model).save("model.ts")
    wcflow.run("twice.jsonnet", flags=["--device", device, "-t1"], nbatch=nbatch)

    def apply(x):
        return torch.cat([model(piece).clone() for piece in torch.tensor(x).chunk(nbatch)]).numpy()

    first = apply(x)
    for name, want in {"first": first, "second": apply(first + 5), "x": x}.items():
        np.testing.assert_array_equal(np.load("y.npz")[name], want, name)


def test_nodes_take_turns_on_a_model_that_has_state(cli):
    count = 16
    np.savez("x.npz", **{f"x{n}": np.full((1, 1, 512, 512), n, "f4") for n in range(count)})
    torch.jit.script(ReusesResult().eval()).save("model.ts")
    Path("beside.jsonnet").write_text("""
        local wc = import 'wcflow.libsonnet';
        local model = wc.component('TensorForwardTS', '', { ts_filename: 'model.ts' });
        local forward(name) = wc.node('TensorForward', name, { forward: model.id, nbatch: 1 }, [model]);
        function(names) local n = std.length(names); wc.main(wc.pipeline([
          wc.node('ArraySource', '', { filename: 'x.npz', arrays: names }, inputs=0, outputs=n),
          wc.beside(std.map(forward, names)),
          wc.node('ArraySink', '', { filename: 'y.npz', arrays: names }, inputs=n, outputs=0),
        ]))""")  # noqa: E501
    wcflow.run("beside.jsonnet", flags=["-t8"], names=[f"x{n}" for n in range(count)])
    for n in range(count):
        assert np.unique(np.load("y.npz")[f"x{n}"]).tolist() == [3 * n]


@on_each_device
@pytest.mark.filterwarnings("error::wcflow.WcflowWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("form", ["scripted", "traced", "one layer", "frozen"])
def test_a_model_in_training_mode_runs_in_evaluation_mode(form, device, cli):
    nn = torch.nn
    own_statistics = nn.BatchNorm2d(4, track_running_stats=False)
    model = nn.Sequential(Plain(), nn.Dropout(0.5), nn.BatchNorm2d(4), own_statistics)
    if form == "one layer":
        model.eval()[1].train()
    if form == "traced":
        saved = torch.jit.trace(model, torch.tensor(IMAGES), check_trace=False)
    elif form == "frozen":
        saved = torch.jit.freeze(torch.jit.script(model.eval()))
    else:
        saved = torch.jit.script(model)
    saved.save("model.ts")
    np.savez("images.npz", in0=IMAGES)

    warns = pytest.warns(wcflow.WcflowWarning, match='"model.ts" was saved in training mode')
    with contextlib.nullcontext() if form == "frozen" else warns:
        wcflow.run(
            "one-node",
            flags=["--device", device],
            input="images.npz",
            output="got.npz",
            node={"type": "TensorForward", "data": {"forward": "TensorForwardTS", "nbatch": 1}},
            uses=[{"type": "TensorForwardTS", "data": {"ts_filename": "model.ts"}}],
        )
    want = model.eval()(torch.tensor(IMAGES)).detach()
    np.testing.assert_allclose(np.load("got.npz")["out0"], want, atol=1e-4)
