"""The one generation loop: `step` advances any number of jobs by one forward pass.

A job runs a generator, its `Steps`. That appends tokens to a state and yields a `Read`, and is
resumed when the model has read them. It yields a string to show text, and returns its result.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nove.errors import NoveError
from nove.text.decode.engine import Chunk, Engine
from nove.text.decode.settings import Logits
from nove.text.state import State

R = TypeVar("R")

CHUNK_SIZE = 512
"""The tokens of one prompt in a pass, unless the user chooses."""


class Read(NamedTuple):
    """Have the model read the state's unread tokens. `each` is shown every position's logits."""

    state: State
    each: Callable[[Logits], None] | None = None


Steps: TypeAlias = Generator[Read | str, None, R]


class Job(Generic[R]):
    """`Steps` under way. Once it is `done` it has a `result` or an `error`."""

    result: R

    def __init__(self, steps: Steps[R]) -> None:
        self._steps = steps
        self._read: Read | None = None
        self._seen = 0  # the tokens that had been read when `_read` began
        self.pieces: list[str] = []
        self.done = False
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        """End with this error."""
        self._steps.close()
        if isinstance(error, StopIteration | StopAsyncIteration):  # it would end a reader's loop
            cause, error = error, RuntimeError(f"A sampler or a layer raised {error!r}.")
            error.__cause__ = cause
        self.error = error
        self._end()

    def _end(self) -> None:
        self.done, self._read = True, None

    def chunk(self, engine: Engine, limit: int) -> Chunk | None:
        """What the model must read next, or None if the job is done."""
        self._advance()
        if self._read is None:
            return None
        state, each = self._read
        engine.drop_stale(state)
        size = min(state._unread, limit)
        unseen = min(max(state._cache.length + size - self._seen, 0), size)
        return Chunk(state, size, unseen if each else int(size == state._unread))

    def receive(self, logits: Logits) -> None:
        """Go on from the logits of the last chunk."""
        assert self._read is not None
        state, each = self._read
        state._logits = logits[-1].copy() if len(logits) else None
        if not np.isfinite(logits).all():
            state._logits = None
            why = "its weights are damaged, or its numbers overflow in this dtype"
            self.fail(NoveError(f"The model gave logits that are not finite: {why}."))
        elif each is not None and len(logits):
            each(logits)
        self._advance()

    def _advance(self) -> None:
        try:
            while not self.done and (self._read is None or not self._read.state._unread):
                yielded = next(self._steps)
                self._read = yielded if isinstance(yielded, Read) else None
                if isinstance(yielded, Read):
                    self._seen = yielded.state._cache.length
                elif yielded:
                    self.pieces.append(yielded)
        except StopIteration as end:
            self.result = end.value
            self._end()
        except BaseException as error:  # whoever waits for this job raises it
            self.fail(error)


def step(engine: Engine, jobs: Sequence[Job[R]], chunk_size: int) -> None:
    """Read up to `chunk_size` tokens of each job in one pass. An error ends only its own job."""
    chunks = {job: chunk for job in jobs if (chunk := job.chunk(engine, chunk_size))}
    if not chunks:
        return
    try:
        results = engine.forward(list(chunks.values()))
    except Exception as error:
        for job in chunks:
            if len(chunks) == 1:
                job.fail(error)
            else:
                step(engine, [job], chunk_size)
        return
    for job, logits in zip(chunks, results, strict=True):
        job.receive(logits)


def finish(engine: Engine, job: Job[R], chunk_size: int) -> R:
    """Run one job to its end in this thread."""
    while not job.done:
        step(engine, [job], chunk_size)
    if job.error is not None:
        raise job.error
    return job.result
