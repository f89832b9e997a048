"""Copies to the GPU. The mock runs everything at once, so their order is seen in CuPy's calls."""

import pytest

import nove
from nove.backend.devices import as_device, backend_on
from nove_cuda import memory


@pytest.mark.parametrize("non_blocking", [False, True])
def test_an_upload_keeps_values_and_order_and_does_not_wait(card, monkeypatch, non_blocking):
    monkeypatch.setattr(memory, "STAGING_BYTES", 100)
    x = nove.randn(2, 3, 4, 5).bfloat16().contiguous(memory_format=nove.channels_last)
    for part in x, x[:, 1], x[:0], x[0, 0, 0, 0], x[0, 0, 0].expand(3, 5), x > 0:
        source, moved = part.clone() if 0 not in part.stride() else part, []
        assert not card.waits(lambda: moved.append(source.to("cuda", non_blocking)))  # noqa: B023
        assert nove.equal(moved[0].cpu(), part)
    source = x.clone()
    there = source.cuda(non_blocking=non_blocking)
    source.zero_()
    assert there.stride() == x.stride() and nove.equal(there.cpu(), x)


class Streams:
    """Stands for `cupy.cuda`, with events that are done only when the test says so."""

    def __init__(self, cuda):
        self._cuda, self.log, self.events = cuda, [], []
        log, events = self.log, self.events

        class Stream(cuda.Stream):
            def __init__(self, **options):
                super().__init__(**options)
                self.options = options

            def record(self, event):
                events.append(event)
                event.stream = self
                return event

            def wait_event(self, event):
                log.append((self, "waits for", event.stream))

        self.Stream, self.main = Stream, Stream(null=True)
        self.Event = lambda disable_timing: type("Event", (), {"done": False})()

    def get_current_stream(self):
        return self.main

    def __getattr__(self, name):
        return getattr(self._cuda, name)


def test_a_copy_ahead_is_awaited_and_takes_no_memory_that_queued_work_may_read(card, monkeypatch):
    nove.empty(1, device="cuda")
    backend = backend_on(as_device("cuda"))
    monkeypatch.setattr(backend, "_memory", own := memory.Memory(backend.xp))
    own._large = backend.xp.get_default_memory_pool().malloc
    own._cuda = streams = Streams(backend.xp.cuda)

    def address():
        return nove.ones(1000).to("cuda", non_blocking=True).data_ptr()

    first = address()
    ((waiter, _, copier),) = streams.log
    assert waiter is streams.main and copier.options == {"non_blocking": True}
    taken = {first, address(), address()}
    assert len(taken) == 3
    for event in streams.events:
        event.done = True
    assert address() in taken
