"""An op of each rarer family, with its gradient, is compiled whole and gives the eager result."""

import pytest

import nove
import nove.nn.functional as F
from nove import distributions as D

pytestmark = pytest.mark.usefixtures("portable")

EXPRESSIONS = [
    "nove.fft.irfft(nove.fft.rfft(x) * nove.polar(x[:, :3].abs(), x[:, 1:]))",
    "nove.stft(x, 4, window=nove.hann_window(4, device=x.device), return_complex=True).abs()",
    "nove.linalg.solve(x + 3 * nove.eye(4, device=x.device), x)",
    "nove.linalg.svdvals(x) + nove.linalg.slogdet(x)[1]",
    "nove.cdist(x, x + 1) + nove.tensordot(x, x, 1) + nove.kron(x[:2, :2], x[2:, 2:])",
    "x.median(1).values + x.quantile(0.3, 0) + x.cummax(0).values + nove.var_mean(x)[0]",
    "x.index_copy(0, at[:1], x[:1] * 2).scatter_reduce(0, at.expand(4, 4), x, 'amax')",
    "nove.special.gammaln(x.abs()) + nove.xlogy(x, x.abs()) + x.tanh().erfinv()",
    "x * nove.add(x.detach(), 1, out=nove.empty_like(x)) * (x.view(nove.int32) > 0)",
    "x * x.detach().clone().random_(5) * x.detach().clone().exponential_()",
    "F.grid_sample(x[None, None], x.tanh().view(1, 2, 4, 2), align_corners=False)",
    "F.fold(F.unfold(x[None, None], 2), 4, 2) + F.adaptive_max_pool2d(x[None], 1)",
    "F.ctc_loss(x.log_softmax(1)[:, None], at[None, 1:3], (4,), (2,))",
    "F.triplet_margin_loss(x, x * 2, -x) + F.gumbel_softmax(x, hard=True) * x",
    "D.Normal(x, x.exp(), False).rsample() + D.Beta(x.exp(), 2 * x.exp(), False).entropy()",
    "D.Categorical(logits=x, validate_args=False).log_prob(at)",
    "nove.vmap(nove.func.grad(lambda row: row.sin().sum()))(x)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_is_replayed(expression, device):
    function = eval(f"lambda x, at: {expression}", {"nove": nove, "F": F, "D": D})
    compiled, at = nove.compile(function, fullgraph=True), nove.arange(4, device=device)
    for seed in range(4):
        results = []
        for each in function, compiled:
            nove.manual_seed(seed)
            x = nove.randn(4, 4, device=device, requires_grad=True)
            (y := each(x, at)).square().sum().backward()
            results.append([y, x.grad])
        nove.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
