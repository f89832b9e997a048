"""Layers on the GPU, through their ops: what the kernels' conformance cannot show."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove import nn, text
from nove_cuda import graphs, operands
from tests.cuda.test_training import RWKV
from tests.models import configs

pytestmark = pytest.mark.usefixtures("cuda")


def drawn(*shape, dtype=nove.bfloat16):
    """A leaf on the GPU."""
    return nove.randn(shape).to(dtype).cuda().requires_grad_()


def assert_close(found, wanted, tolerance=0.02):
    """Within a share of the largest value."""
    for a, b in zip(found, wanted, strict=True):
        a, b = (x.detach().cpu().double().numpy() for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), equal_nan=False)


def names(card, call):
    return [launch.name for launch in card.launches(call)]


def with_gradients(out, inputs, seed=None, **options):
    seed = nove.linspace(-1, 2, out.numel()).reshape(out.shape) if seed is None else seed
    return out, *nove.autograd.grad(out, inputs, seed.to(out), **options)


def written_out(q, k, v, mask, causal, kept):
    """Attention on the CPU, with `kept` for its dropout."""
    inputs = q, k, v = [x.detach().cpu().double().requires_grad_() for x in (q, k, v)]
    scores = q @ k.mT / q.shape[3] ** 0.5 + (0 if mask is None else mask.cpu())
    if causal:
        scores = scores.masked_fill(nove.ones(scores.shape[2:]).triu(1).bool(), -np.inf)
    return with_gradients(scores.softmax(3) * kept @ v, inputs)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_both_passes_of_attention_drop_the_same_weights(masked, causal):
    inputs = drawn(2, 2, 20, 8), drawn(2, 2, 20, 8), drawn(2, 2, 20, 8)
    mask = nove.randn(2, 1, 1, 20).cuda() if masked else None

    def attended(*inputs):
        nove.manual_seed(5)
        return F.scaled_dot_product_attention(*inputs, mask, 0.4, causal)

    hot = nove.eye(20, 24).expand(2, 2, 20, 24).to(inputs[0])
    kept = (attended(inputs[0] * 0, inputs[1], hot)[..., :20].cpu() != 0) / 0.6
    assert 0.5 < kept[:, :, 10:, :10].mean() * 0.6 < 0.7
    wanted = written_out(*inputs, mask, causal, kept)
    assert_close(with_gradients(attended(*inputs), inputs), wanted)
    assert_close(with_gradients(attended(*inputs), inputs, create_graph=True), wanted)
    assert not nove.equal(
        attended(*inputs), F.scaled_dot_product_attention(*inputs, mask, 0.4, causal)
    )


def test_one_query_with_dropout_and_a_mask_runs_on_cudnn(card):
    inputs = drawn(2, 2, 1, 8), drawn(2, 2, 20, 8), drawn(2, 2, 20, 8)
    mask = nove.randn(2, 1, 1, 20).cuda()

    def attended(*inputs):
        nove.manual_seed(5)
        return F.scaled_dot_product_attention(*inputs, mask, 0.4)

    hot = nove.eye(20, 24).expand(2, 2, 20, 24).to(inputs[0])
    kept = (attended(inputs[0] * 0, inputs[1], hot)[..., :20].cpu() != 0) / 0.6
    assert_close(with_gradients(attended(*inputs), inputs), written_out(*inputs, mask, False, kept))
    assert "gemm_float32" not in names(card, lambda: with_gradients(attended(*inputs), inputs))


@pytest.mark.filterwarnings("ignore:cuDNN has no")
def test_dropout_stays_off_cudnn_if_the_backward_pass_must(monkeypatch):
    real = graphs._plan
    monkeypatch.setattr(
        graphs, "_plan", lambda *given: None if len(given[1].outputs) == 3 else real(*given)
    )
    inputs = drawn(1, 2, 9, 8), drawn(1, 2, 9, 8), drawn(1, 2, 9, 8)
    on_host = [x.detach().cpu().requires_grad_() for x in inputs]
    results = []
    for each in inputs, on_host:
        nove.manual_seed(5)
        results.append(with_gradients(F.scaled_dot_product_attention(*each, None, 0.4), each))
    assert_close(*results)


def test_a_row_of_the_lowest_float_changes_no_softmax():
    inputs = drawn(1, 2, 9, 8), drawn(1, 2, 9, 8), drawn(1, 2, 9, 8)
    mask = nove.zeros(9, 9)
    mask[::2] = nove.finfo(nove.float32).min
    out = F.scaled_dot_product_attention(*inputs, mask.cuda())
    assert_close(with_gradients(out, inputs), written_out(*inputs, None, False, 1))


def test_attention_reads_a_fused_projection_in_place(card):
    q, k, v = drawn(2, 64, 3 * 2, 8).detach().requires_grad_().transpose(1, 2).chunk(3, 1)
    grad = drawn(2, 64, 2, 8).detach().transpose(1, 2)

    def both():
        nove.autograd.grad(
            F.scaled_dot_product_attention(q, k, v, None, 0.1, True), [q, k, v], grad
        )

    assert [name for name in names(card, both) if name != "cudnn"] == ["seed", "finish", "resume"]


def test_text_of_many_lengths_needs_few_plans():
    graphs._plan.cache_clear()
    for length in range(2, 100, 7):
        q, padding = drawn(1, 1, length, 8), nove.ones(length, dtype=nove.bool).cuda()
        F.scaled_dot_product_attention(q, q, q, padding)
        F.scaled_dot_product_attention(q[:, :, :1], q, q)
    assert graphs._plan.cache_info().misses == 2


@pytest.mark.parametrize("dtype", [nove.float32, nove.bfloat16])
@pytest.mark.parametrize("momentum", [0.3, None])
def test_batch_norm_keeps_the_running_statistics_of_the_cpu(dtype, momentum):
    layer = nn.BatchNorm2d(8, momentum=momentum).to(dtype)
    there = copy.deepcopy(layer).cuda()
    for _ in range(2):
        x = (nove.randn(3, 8, 14, 13) * 3 + 2).bfloat16()
        assert_close([there(x.cuda())], [layer(x)])
    assert there.num_batches_tracked.item() == 2
    assert_close(
        [there.running_mean, there.running_var],
        [layer.running_mean, layer.running_var],
        1e-5 if dtype is nove.float32 else 0.01,
    )


def test_batch_norm_is_two_launches_each_way(card):
    layer = nn.BatchNorm2d(8).cuda()
    x = drawn(2, 4, 4, 8).permute(0, 3, 1, 2)
    inputs, grad = [x, *layer.parameters()], x.detach()
    layer(x)
    assert names(card, lambda: nove.autograd.grad(layer(x), inputs, grad)) == [
        "moments", "batch_norm", "column_norm_grads", "batch_norm_backward",
    ]  # fmt: skip


@pytest.mark.parametrize("loss", ["mean", "none", "shifted", "square"])
def test_a_head_of_odd_width_is_padded(monkeypatch, loss):
    monkeypatch.setattr(operands, "_WIDE", 32)
    head, x, labels = nn.Linear(8, 45), nove.randn(2, 40, 8), nove.randint(45, (2, 40))
    labels[0, :3] = -100

    def run(device):
        layer, given = copy.deepcopy(head).to(device), x.to(device, copy=True).requires_grad_()
        with nove.autocast(device, nove.bfloat16):
            logits, wanted = layer(given), labels.to(device)
            assert logits.stride(1) == (48 if device == "cuda" else 45)
            if loss == "shifted":
                logits, wanted = logits[:, :-1].contiguous(), wanted[:, 1:].contiguous()
            if loss == "square":
                out = logits.view(-1).float().square()
            else:
                reduction = "none" if loss == "none" else "mean"
                out = F.cross_entropy(logits.view(-1, 45), wanted.view(-1), reduction=reduction)
        assert out.dtype is nove.float32
        return with_gradients(out, [given, *layer.parameters()])

    assert_close(run("cuda"), run("cpu"))


def test_cross_entropy_makes_no_float32_copy_of_the_logits(card):
    logits, labels = drawn(64, 1000), nove.zeros(64, dtype=nove.int64).cuda()
    nove.cuda.reset_peak_memory_stats()
    before = nove.cuda.memory_allocated()
    with nove.autocast("cuda", nove.bfloat16):
        loss = F.cross_entropy(logits, labels)
    loss.backward()
    assert nove.cuda.max_memory_allocated() - before < 3 * logits.numel()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("half", [False, True])
def test_a_recurrent_layer_follows_the_cpu(kind, half):
    layer, x = kind(5, 8, bidirectional=True, batch_first=True), nove.randn(6, 4, 5)

    def run(device):
        moved = copy.deepcopy(layer).to(device)
        with nove.autocast(device, nove.bfloat16, enabled=half):
            out = moved(x.to(device))[0]
        return with_gradients(out, [*moved.parameters()])

    assert_close(run("cuda"), run("cpu"), 0.03 if half else 1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_time_step_is_two_launches_each_way(card, kind):
    layer = kind(8, 8).cuda()

    def launches(steps):
        x = drawn(steps, 5, 8, dtype=nove.float32)
        return len(card.launches(lambda: nove.autograd.grad(layer(x)[0], x, x.detach())))

    launches(2)
    assert launches(12) - launches(2) == 40


@pytest.mark.parametrize("rows", [2, 9])
def test_a_quantised_layer_follows_the_cpu(rows):
    model, x = nn.Sequential(nn.Linear(70, 16)), nove.randn(rows, 70)
    nn.quantize(model, "nf4")

    def run(device):
        given = x.to(device, copy=True).requires_grad_()
        return with_gradients(copy.deepcopy(model).to(device)(given), [given])

    assert_close(run("cuda"), run("cpu"), 1e-5)


def test_a_one_dimensional_convolution_runs_on_cudnn(card):
    layer, x = nn.Conv1d(4, 6, 3, padding=1), nove.randn(2, 4, 9)
    wanted, layer, x = layer(x), layer.cuda(), x.cuda()
    assert_close([layer(x)], [wanted], 1e-5)
    assert not [name for name in names(card, lambda: layer(x)) if name.startswith("gemm")]


@pytest.mark.parametrize("config", [configs.QWEN3, RWKV], ids=["qwen3", "rwkv"])
def test_decoding_gives_the_logits_of_the_cpu(config, tmp_path):
    vocabulary = tmp_path / "bytes.txt"
    vocabulary.write_text("".join(f"{i + 1} {bytes([i])!r} 1\n" for i in range(40)))
    model = configs.scrambled(config)

    def logits(device):
        seen = []

        def sampler(scores, generator):
            seen.append(nove.tensor(np.array(scores)))
            return 5 + len(seen)

        pipeline = text.Pipeline(copy.deepcopy(model).to(device), vocabulary)
        pipeline.generate([3, 4, 5, 6, 7], max_tokens=5, sampler=sampler)
        return seen

    assert_close(logits("cuda"), logits("cpu"), 1e-4)


def test_a_compiled_step_draws_new_dropout_for_attention():
    q = drawn(1, 2, 9, 8)

    def step(q):
        out = F.scaled_dot_product_attention(q, q, q, None, 0.4, True)
        return out.detach(), nove.autograd.grad(out, q, out.detach())[0]

    def five_steps(function):
        nove.manual_seed(1)
        return [x.tolist() for _ in range(5) for x in function(q)]

    eager = five_steps(step)
    assert five_steps(nove.compile(step, fullgraph=True)) == eager and eager[-1] != eager[-3]


def test_a_thread_gets_the_context_before_its_first_call_to_cudnn(card, monkeypatch):
    x, weight = (
        drawn(*shape).detach().contiguous(memory_format=nove.channels_last)
        for shape in ((1, 8, 5, 5), (8, 8, 3, 3))
    )
    runtime, run, calls = graphs.cupy().cuda.runtime, graphs.Plan.run, []
    wanted, set_device = F.conv2d(x, weight), runtime.setDevice
    monkeypatch.setattr(runtime, "setDevice", lambda at: (calls.append("context"), set_device(at)))
    monkeypatch.setattr(graphs.Plan, "run", lambda *args: (calls.append("cudnn"), run(*args)))
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(F.conv2d, x, weight).result()
    assert calls == ["context", "cudnn"] and nove.equal(found, wanted)
