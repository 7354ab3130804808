"""TorchScript models give what PyTorch gives, in whichever order their images are stored."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="PyTorch cannot be imported", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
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
