"""wcflow's own kernels for convolutional networks give what PyTorch gives."""

import json
import sys

import numpy as np
import pytest
from conftest import ROOT

torch = pytest.importorskip("torch", reason="PyTorch cannot be imported", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
nn = torch.nn


def unet():
    sys.path.append(str(ROOT / "benches"))
    from unet import generated

    return generated(20)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 24, (5, 3), padding=(2, 1))
        self.middle = nn.Conv2d(24, 24, 3, padding=1, bias=False)
        self.last = nn.Conv2d(24, 2, 3)

    def forward(self, x):
        x = nn.functional.leaky_relu(self.first(x), 0.1)
        return self.last((self.middle(x) + x).relu())


def resizing(layer):
    layers = [nn.Conv2d(3, 40, 3, padding=1), nn.MaxPool2d(2), nn.Conv2d(40, 33, 3, padding=1)]
    return nn.Sequential(*layers, layer, nn.Conv2d(33, 1, 1))


def narrow(*last):
    norm = nn.BatchNorm2d(5)
    nn.init.normal_(norm.running_mean)
    layers = [nn.Conv2d(3, 5, (5, 3), padding="same"), norm, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(5, 2, (2, 4), padding=(3, 1)), *last)


MODELS = {
    "U-Net": unet,
    "residual": Residual,
    "transposed": lambda: resizing(nn.ConvTranspose2d(33, 33, 2, stride=2)),
    "nearest": lambda: resizing(nn.Upsample(scale_factor=1.5)),
    "bilinear": lambda: resizing(nn.Upsample(size=(50, 31), mode="bilinear")),
    "narrow": narrow,
    "narrow, with a sigmoid": lambda: narrow(nn.Sigmoid()),
}


def save(make, shape=(2, 3, 71, 83), traced=False, change=lambda images: None):
    """Saves a model and its images, and gives PyTorch's result."""
    torch.manual_seed(1)
    model = make().eval()
    images = torch.randn(shape)
    change(images)
    np.savez("images.npz", in0=images.numpy())
    with torch.no_grad():
        (torch.jit.trace(model, images) if traced else torch.jit.script(model)).save("model.ts")
        return model(images).numpy()


def forward(cli, *flags, **keys):
    """The result, and why libtorch ran the model if it did."""
    node = {"type": "TensorForward", "data": {"forward": "TensorForwardTS", "nbatch": 1, **keys}}
    uses = [{"type": "TensorForwardTS", "data": {"ts_filename": "model.ts"}}]
    code = [f"--tla-code={name}={json.dumps(v)}" for name, v in [("node", node), ("uses", uses)]]
    files = ["-Ainput=images.npz", "-Aoutput=got.npz", "-l", "run.log", "-L", "info"]
    cli("run", "one-node.jsonnet", *files, *code, *flags)
    log = (cli.folder / "run.log").read_text()
    return np.load("got.npz")["out0"], log.partition("libtorch runs the model")[2]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_network_gives_what_pytorch_gives(name, traced, cli):
    want = save(MODELS[name], traced=traced)
    got, refusal = forward(cli)
    assert not refusal
    np.testing.assert_allclose(got, want, atol=2e-4 * abs(want).max(), strict=True)


@pytest.mark.parametrize("shape", [(1, 3, 16, 19), (1, 3, 150, 17), (1, 3, 18, 290)])
@pytest.mark.parametrize("name", ["U-Net", "narrow, with a sigmoid"])
def test_any_size_threads_and_instructions_agree(name, shape, cli):
    want = save(MODELS[name], shape)
    np.testing.assert_array_equal(forward(cli, "-t1")[0], forward(cli, "-t3")[0])
    cli.env["WCFLOW_SIMD"] = "baseline"
    np.testing.assert_allclose(forward(cli)[0], want, atol=2e-4)


def test_a_sigmoid_saturates(cli):
    want = save(MODELS["narrow, with a sigmoid"], change=lambda images: images.mul_(500))
    assert want.min() == 0 and want.max() == 1
    np.testing.assert_allclose(forward(cli)[0], want, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "reason"), [(nn.Tanh(), "tanh"), (nn.Conv2d(33, 33, 3, stride=2), "conv")]
)
def test_libtorch_runs_a_model_with_any_other_layer(layer, reason, cli):
    want = save(lambda: resizing(layer))
    got, refusal = forward(cli)
    assert reason in refusal
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_nan_spreads_no_further_than_in_pytorch(cli):
    want = save(Residual, change=lambda images: images[0, 1, 30, 30].fill_(np.nan))
    np.testing.assert_allclose(forward(cli)[0], want, atol=1e-5)


def test_half_precision_is_near_and_in_float32(cli):
    want = save(Residual)
    got, _ = forward(cli, "--device=torch-cpu", half_precision=True)
    assert got.dtype == np.float32
    assert 1e-4 < abs(got - want).max() / abs(want).max() < 3e-2
