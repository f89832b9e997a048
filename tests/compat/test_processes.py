import copy
import pickle

import pytest

import nove
from nove.errors import DeviceError


def test_tensors_cross_processes_and_only_shared_ones_share(python, monkeypatch):
    monkeypatch.setenv("NOVE_KERNELS", "portable")
    python("""
        import sys, time, torch, torch.multiprocessing as mp

        def work(rank, model, counts, column, private, inbox, outbox):
            model(torch.ones(1, 2)).sum().backward()
            torch.optim.SGD(model.parameters(), lr=1).step()
            counts[0, 0] += 1
            column += 5
            private += 1
            inbox.get().fill_(9)
            outbox.put(private)

        def fail(rank):
            sys.exit(3) if rank else time.sleep(600)

        if __name__ == "__main__":
            for method in "spawn", "fork":
                model, private = torch.nn.Linear(2, 1), torch.zeros(1)
                for parameter in model.parameters():
                    parameter.share_memory_()
                before = model.weight.detach().clone()
                counts, late = torch.zeros(2, 2).share_memory_(), torch.ones(1).share_memory_()
                queues = [mp.get_context(method).SimpleQueue() for _ in "io"]
                arguments = model, counts, counts[:, 1], private, *queues
                started = mp.spawn(work, arguments, join=False, start_method=method)
                queues[0].put(late)
                assert started.join() and queues[1].get() == 1
                assert counts.tolist() == [[1, 5], [0, 5]] and private == 0 and late == 9
                assert torch.equal(model.weight, before - 1)
            try:
                mp.spawn(fail, nprocs=2, start_method="fork")
            except RuntimeError as error:
                assert "Process 1 ended with exit code 3" in str(error) and not mp.active_children()
            else:
                raise AssertionError
    """)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_a_copy_of_a_shared_tensor_is_private(shape):
    x = nove.ones(shape, dtype=nove.bfloat16)
    assert not x.is_shared() and x.share_memory_() is x and x.is_shared() and x[None].is_shared()
    for other in x.clone(), copy.deepcopy(x), pickle.loads(pickle.dumps(x)):
        assert not other.is_shared() and nove.equal(other, x) and other.eq(1).all()
    with pytest.raises(DeviceError, match="cpu"):
        x.to("strict").share_memory_()
