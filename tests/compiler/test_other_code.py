"""The rest of nove, and its neighbours, within a compiled step."""

import einops
import pytest

import nove
import nove.nn.functional as F
from nove import distributions, func, nn, optim
from nove.nn import lora
from nove.nn.utils import parametrizations
from nove.utils.checkpoint import checkpoint
from tests.compiler.test_workloads import check


class Net(nn.Module):
    def __init__(self, loss, alter=lambda layer: layer):
        super().__init__()
        self.layer, self.loss = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), loss
        alter(self.layer)

    def forward(self, x):
        return self.loss(self.layer, x)


def plain(layer, x):
    return layer(x).square().mean()


def policy(layer, x):
    normal = distributions.Normal(layer(x), x.exp(), validate_args=False)
    choice = distributions.Categorical(logits=layer(x), validate_args=False)
    return normal.log_prob(normal.rsample() + 1).mean() + choice.log_prob(choice.sample()).mean()


def spectrum(layer, x):
    return nove.fft.irfft(nove.fft.rfft(layer(x)) * nove.fft.rfft(x)).square().mean()


def jacobians(layer, x):
    return func.vmap(func.jacrev(layer))(x).square().mean()


def rearranged(layer, x):
    parts = einops.rearrange(layer(x), "b (h d) -> b h d", h=2)
    return einops.reduce(parts, "b h d -> b", "max").mean()


def doubling(layer):
    layer[0].register_full_backward_hook(lambda module, inputs, outputs: None)
    layer[0].weight.register_hook(lambda grad: grad * 2)


REPLAYED = {
    "distributions": lambda: Net(policy),
    "fft": lambda: Net(spectrum),
    "func": lambda: Net(jacobians),
    "einops": lambda: Net(rearranged),
    "checkpoint": lambda: Net(lambda layer, x: checkpoint(layer, x, use_reentrant=False).sum()),
    "sort": lambda: Net(lambda layer, x: layer(x).sort().values[:, :3].cumsum(1).mean()),
    "norms": lambda: Net(lambda layer, x: nove.linalg.norm(F.normalize(layer(x)) - x)),
    "weight_norm": lambda: Net(plain, lambda layer: parametrizations.weight_norm(layer[0])),
    "spectral_norm": lambda: Net(plain, lambda layer: parametrizations.spectral_norm(layer[0])),
    "lazy": lambda: Net(plain, lambda layer: layer.append(nn.LazyLinear(2))(nove.ones(1, 8))),
    "lora": lambda: Net(plain, lambda layer: lora.attach(layer, ["0"], rank=2)),
    "hooks": lambda: Net(lambda layer, x: plain(layer, x.clone().requires_grad_()), doubling),
    "DataParallel": lambda: nn.DataParallel(Net(plain)),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_it_is_replayed_and_gives_eagers_results(name, portable):
    def build():
        model = REPLAYED[name]()
        return model, [(nove.randn(5, 8),) for _ in range(3)], model

    check(build, lambda params: optim.SGD(params, 0.1), tolerance=1e-4, steps=5)
