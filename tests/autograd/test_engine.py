import gc
import threading
import tracemalloc
import weakref

import pytest

import nove
from nove.autograd import grad
from nove.errors import AutogradError, ShapeError
from tests.traces import Traced


def leaf(*values, device="cpu"):
    return nove.tensor(values, dtype=nove.float32, device=device, requires_grad=True)


def test_gradients_accumulate_over_uses_and_passes(device):
    x = leaf(1, 2, device=device)
    for _ in range(2):
        y = x * x
        (y + y * x + x).sum().backward()
    assert x.grad.tolist() == [12, 34]


def test_gradients_share_memory_with_nothing(device):
    a, b, seed = leaf(1, 2, device=device), leaf(3, 4, device=device), nove.ones(2, device=device)
    ((a + b) * seed).backward(seed)
    a.grad.mul_(0)
    assert (b.grad.tolist(), seed.tolist()) == ([1, 1], [1, 1])
    a.grad = None
    a.view(2).backward(seed)
    a.grad.mul_(0)
    assert seed.tolist() == [1, 1]


def test_summing_in_place_leaves_a_shared_gradient_alone():
    a, b = leaf(1), leaf(1)
    x, y = a * 1, b * 1
    (x * 5 + (x + y) * 2).sum().backward()
    assert (a.grad.item(), b.grad.item()) == (7, 2)


def test_an_expanded_tensor_as_a_gradient_accumulates_rightly():
    x = leaf(1, 2)
    x.grad = nove.ones(1).expand(2)
    (x * x).sum().backward()
    assert x.grad.tolist() == [3, 5]


def test_a_gradient_has_its_leafs_layout():
    x = nove.ones(2, 3, requires_grad=True)
    (x.t() * nove.ones(3, 2)).sum().backward()
    assert x.grad.is_contiguous()


def test_100000_chained_additions_run_backward_and_are_torn_down():
    y = x = leaf(0)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad.item() == 1


def test_forward_passes_leave_no_cycles():
    weight = nove.randn(64, 64, requires_grad=True)

    def forward():
        y = (weight @ weight).exp().tanh()
        y[0] += y[1].clone()
        y.retain_grad()
        return y.split(8)[0].sum()

    gc.disable()
    tracemalloc.start()
    try:
        forward()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(100):
            forward()
        growth = tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 20 * 64 * 64 * 4


def test_backward_frees_saved_arrays_and_says_so_the_second_time():
    hidden = leaf(1, 2).exp()
    loss, array = hidden.sum(), weakref.ref(hidden._array)
    del hidden
    loss.backward(retain_graph=True)
    assert array() is not None
    loss.backward()
    assert array() is None
    with pytest.raises(AutogradError, match="already run through this exp"):
        loss.backward()


def test_changing_a_saved_value_names_the_op(device):
    x = leaf(1, 2, device=device)
    loss = x.sin().sum()
    with nove.no_grad():
        x[:1].add_(1)
    with pytest.raises(AutogradError, match=r"gradient of sin needs a tensor of shape \(2,\)"):
        loss.backward()


def test_grad_computes_only_what_was_asked_for():
    a, b = leaf(2), leaf(3)
    side = b * 1
    side.register_hook(lambda _: pytest.fail("b's branch was visited"))
    middle = a * a
    assert [g.item() for g in grad(middle * side, [a, middle])] == [12, 3]
    assert a.grad is None


def test_unused_inputs():
    a, b = leaf(2), leaf(3)
    with pytest.raises(AutogradError, match="do not depend on input 1"):
        grad(a * 2, [a, b])
    assert grad(a * 2, [a, b], allow_unused=True)[1] is None
    assert grad(a * 2, [a, b], materialize_grads=True)[1].item() == 0


def test_backward_to_chosen_inputs():
    a, b = leaf(2), leaf(3)
    (a * b).backward(inputs=[a])
    assert (a.grad.item(), b.grad) == (3, None)


def test_third_derivative(device):
    y = (x := leaf(2, device=device)) ** 4
    for _ in range(3):
        (y,) = grad(y, x, create_graph=True)
    assert y.item() == 48


def test_hooks_replace_gradients_until_removed():
    x = leaf(1)
    handle = x.register_hook(lambda g: g * 10)
    x.requires_grad_(False).requires_grad_()
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g + 1)
    y.backward(retain_graph=True)
    assert (x.grad.item(), y.grad.item()) == (40, 2)
    handle.remove()
    y.backward()
    assert x.grad.item() == 44


def test_threads_accumulate_into_one_leaf():
    x = nove.zeros(50_000, requires_grad=True)

    def work():
        for _ in range(25):
            x.sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x.grad == 100).all()


def test_bad_calls():
    with pytest.raises(AutogradError, match=r"has shape \(2,\)"):
        (leaf(1, 2) * 2).backward()
    with pytest.raises(AutogradError, match="requires a gradient"):
        nove.ones(1).backward()
    with pytest.raises(ShapeError, match=r"\(3,\).*\(2,\)"):
        (leaf(1, 2) * 2).backward(nove.ones(3))


def test_a_gradient_from_before_a_resize_is_refused():
    weight = nove.ones(3000, requires_grad=True)
    weight.sum().backward()
    weight.data = weight.data[:10].clone()
    with pytest.raises(RuntimeError, match=r"shape \(10,\) still has a gradient of shape \(3000,"):
        weight.sum().backward()


def test_a_gradient_follows_a_change_of_dtype_through_data():
    weight = nove.ones(2, requires_grad=True)
    weight.sum().backward()
    weight.data = weight.data.double()
    weight.sum().backward()
    assert (weight.grad.dtype, weight.grad.tolist()) == (nove.float64, [2, 2])


def test_slices_of_one_tensor_share_one_gradient_buffer():
    x, seed = nove.randn(6, 5, requires_grad=True), nove.ones(6, 5)
    hidden = x * 1
    total = hidden + sum(hidden[row] * row for row in range(6)) + hidden[:, 1:2]
    trace = Traced(lambda: total.backward(seed), [])
    assert [step.primitive.name for step in trace.steps].count("embed") == 1
    wanted = 1 + 6 * nove.arange(6.0)[:, None] + 5 * (nove.arange(5) == 1)
    assert x.grad.equal(wanted) and seed.eq(1).all()


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
def test_a_gradient_is_dense_in_its_leafs_memory_order_and_shares_no_memory(order):
    x, y = (nove.randn(17, 33, 40).permute(order).requires_grad_() for _ in range(2))
    seed = nove.randn(x.shape)
    for result, wanted in (x * y, seed * y.detach()), (x + y, seed.clone()):
        x.grad = y.grad = None
        result.backward(seed)
        assert x.grad.stride() == y.grad.stride() == x.stride()
        y.grad.zero_()
        assert x.grad.equal(wanted) and seed.any()
