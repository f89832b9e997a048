from concurrent.futures import ThreadPoolExecutor

import pytest

import nove


def test_no_grad_holds_in_one_thread_only():
    with nove.no_grad(), ThreadPoolExecutor(1) as pool:
        assert not (nove.ones(1, requires_grad=True) * 2).requires_grad
        assert pool.submit(nove.is_grad_enabled).result()


def test_an_exception_restores_the_mode():
    with pytest.raises(KeyError), nove.no_grad():
        raise KeyError
    assert nove.is_grad_enabled()


@pytest.mark.parametrize(
    "make",
    [lambda: nove.no_grad, nove.no_grad, nove.inference_mode, lambda: nove.set_grad_enabled(False)],
)
def test_decorators(make):
    decorated = make()(nove.is_grad_enabled)
    assert nove.is_grad_enabled()
    assert not decorated()


def test_a_generator_does_not_leak_its_mode():
    @nove.no_grad()
    def modes():
        yield nove.is_grad_enabled()
        yield nove.is_grad_enabled()

    assert [(inside, nove.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_set_grad_enabled_as_a_call_and_as_a_block():
    with nove.set_grad_enabled(False), nove.enable_grad():
        assert nove.is_grad_enabled()
        nove.set_grad_enabled(False)
        assert not nove.is_grad_enabled()
    assert nove.is_grad_enabled()
