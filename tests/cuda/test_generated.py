"""Generated kernels against the CPU, in the layouts that choose between their variants."""

from math import inf, nan

import numpy as np
import pytest

import nove
import nove.nn.functional as F
from nove.autograd.primitive import PRIMITIVES
from nove.backend.devices import as_device, move, to_host
from nove.ops.pointwise import Pointwise

pytestmark = pytest.mark.usefixtures("cuda")


def draw(*shape, dtype=nove.float32):
    return (nove.randn(shape, generator=nove.Generator().manual_seed(sum(shape))) * 3).to(dtype)


def assert_as_on_cpu(function, *tensors, rtol=1e-5, atol=1e-6, strides=False):
    expected, found = (
        function(*(x.clone() for x in tensors)),
        function(*(x.cuda() for x in tensors)),
    )
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if strides:
        assert found.stride() == expected.stride()
    if not found.is_floating_point():
        assert found.tolist() == expected.tolist()
    else:
        values = (x.detach().cpu().double().numpy() for x in (found, expected))
        np.testing.assert_allclose(*values, rtol=rtol, atol=atol)


LAYOUTS = {
    "dense": lambda a, b: a * b,
    "channels last": lambda a, b: a.permute(0, 3, 1, 2) * b.permute(0, 3, 1, 2),
    "bias": lambda a, b: a * b[0, 0, 0],
    "column": lambda a, b: b[..., :1] * a,
    "transposed operand": lambda a, b: a * b.mT,
    "misaligned": lambda a, b: a.flatten()[1:-7] * b.flatten()[8:],
    "ragged": lambda a, b: a[..., :13] * b[..., 3:],
    "0-d": lambda a, b: a[0, 0, 0, 1] * b[0, 0, 0, 2],
    "empty": lambda a, b: a[:0] * b[0],
}


@pytest.mark.parametrize("case", LAYOUTS.values(), ids=LAYOUTS)
def test_operands_lie_in_any_layout_and_the_result_follows_them(case):
    a = draw(2, 3, 16, 16, dtype=nove.bfloat16)
    assert_as_on_cpu(case, a, a.flip(0, 2), rtol=0, atol=0, strides=case is not LAYOUTS["empty"])


def test_a_warp_reads_and_writes_16_bytes_a_thread_in_the_order_of_memory(card):
    x = draw(2, 64, 8, 8).contiguous(memory_format=nove.channels_last).cuda()
    half = x.bfloat16()
    for call in x.exp, half.clone, lambda: half.add_(half):
        ((_, addresses),) = card.accesses(call)
        assert len(addresses) <= 3 * 32
        assert set(np.diff(sorted({*addresses}))[:31]) == {16}


def test_new_sizes_and_numbers_compile_nothing():
    from nove_cuda import loops

    draw(40, 64).cuda() * 2
    kernels = loops._kernel.cache_info().currsize
    draw(3, 17, 32).cuda() * 0.3
    assert loops._kernel.cache_info().currsize == kernels


INTEGERS = nove.tensor([-128, -7, -1, 0, 3, 127])
TYPES = {
    "exact int64": lambda n: n + (2**62 + 1),
    "int8 wraps": lambda n: n.to(nove.int8) * 3,
    "floor division": lambda n: n // -2 * 1000 + n % -5,
    "bits": lambda n: ~n & 6,
    "masks": lambda n: ~(n > 0) ^ (n == -1),
    "a number that int8 cannot hold": lambda n: n.to(nove.int8) < 300,
    "integers promoted": lambda n: n / 3,
    "a float wraps into uint8": lambda n: n.float().to(nove.uint8),
    "halves are compared as halves": lambda n: (n / 10).half() == 0.3,
    "and with a 0-d float32": lambda n: (n / 10).half() == (n / 10)[4],
    "float64": lambda n: (n.double() * 1e20) % 6.28,
    "a fill keeps the sign of zero": lambda n: 1 / n.new_full((3,), -0.0, dtype=nove.float32),
    "complex": lambda n: (n * 1j).flip(0).imag,
}


@pytest.mark.parametrize("case", TYPES.values(), ids=TYPES)
def test_other_dtypes(case):
    assert_as_on_cpu(case, INTEGERS, rtol=1e-7)


def _shifted(x):
    x[1:].add_(x[:-1])
    x[:-8].copy_(x[8:])
    return x


def _joined(x):
    return nove.cat([x[:, : 8 * n + 1 + n % 2 * 7].contiguous() for n in range(6)] * 13, 1)


COPIES = {
    "overlapping writes": _shifted,
    "a write with gaps": lambda x: (x[:, ::2].mul_(x[:, 1::2]), x)[1],
    "flip": lambda x: x.flip(0, 1),
    "cat of a few": lambda x: nove.cat([x, x[:0], x[:3] * 2]),
    "cat of more than a launch takes": _joined,
    "stack": lambda x: nove.stack([*x[:9]], 1),
    "rows": lambda x: x[nove.tensor([3, -1, 3], device=x.device)],
    "gather": lambda x: x.gather(1, x.abs().long()[:, :5]),
}


@pytest.mark.parametrize("case", COPIES.values(), ids=COPIES)
def test_copies(case):
    assert_as_on_cpu(case, draw(24, 64), rtol=0, atol=0)


def test_an_index_out_of_range_is_raised_once_at_the_next_read(card):
    table, ids = draw(5, 8).cuda(), nove.tensor([1, 7, 2]).cuda()
    assert len(card.launches(lambda: F.embedding(ids % 5, table))) <= 3
    F.embedding(ids, table)
    with pytest.raises(IndexError, match=r"token id 7 .* below 5"):
        table.sum().item()
    assert table.sum().item() == pytest.approx(draw(5, 8).sum().item())


FOLDS = {
    "everything, in two launches": lambda x: x.mean(),
    "rows": lambda x: x.sum(-1),
    "columns, in two launches": lambda x: x.view(-1, 8).sum(0),
    "channels": lambda x: x.view(8, 6, 50, 40).permute(0, 3, 1, 2).amax((0, 2), True),
    "a broadcast axis": lambda x: x[0, :9].expand(7, 9).sum(0),
    "integers": lambda x: (x > 0).sum(),
    "the least integer": lambda x: x.to(nove.int8).amin(0),
    "all": lambda x: (x > -9).all(1),
    "argmax of everything": lambda x: x.round().clamp(max=5).argmax(),
    "argmin with NaN": lambda x: x.masked_fill(x > 9, nan).argmin(0),
}


@pytest.mark.parametrize("case", FOLDS.values(), ids=FOLDS)
def test_reductions(case):
    assert_as_on_cpu(case, draw(96, 1000), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(40))
def test_random_layouts(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 3, 8, 16, 24], random.integers(1, 5)).tolist()
    dtype = [nove.float32, nove.bfloat16, nove.float64, nove.int64][seed % 4]
    order, axes = random.permutation(len(shape)).tolist(), random.random(len(shape)) < 0.5
    key = tuple(slice(random.integers(2) % n, None, random.choice([1, 1, 2])) for n in shape)
    chosen = np.flatnonzero(axes).tolist() or [0]

    def case(x):
        x = x[key].permute(order)
        return nove.cat([x - x.amax(chosen, True), x], chosen[0]).sum(chosen)

    assert_as_on_cpu(case, draw(*shape, dtype=dtype), rtol=1e-2 if seed % 4 == 1 else 1e-5)


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.3, -0.7, 2.5, -3.5, 20.0, -30.0, 1e12, inf, -inf, nan]
FORMULAS = [name for name, each in PRIMITIVES.items() if isinstance(each, Pointwise)]


@pytest.mark.thorough
@pytest.mark.parametrize("name", FORMULAS)
def test_each_formula_at_special_values(name):
    function, random = PRIMITIVES[name].function, np.random.default_rng(0)
    arrays = [random.choice(SPECIAL, 200).astype(np.float32) for _ in range(function.operands)]
    if name.startswith("bitwise") or name.endswith("_int"):
        arrays = [random.integers(1, 9, 200) * random.choice([-1, 1], 200) for _ in arrays]
    if name.startswith("root"):  # its sums are never negative, and pow(-inf) is not 1 / sqrt
        arrays = [*map(abs, arrays)]
    options = [2] * function.options
    found = function.run(*(move(x, as_device("cuda")) for x in arrays), *options)
    np.testing.assert_allclose(to_host(found), function.run(*arrays, *options), 1e-4, 1e-6)
