"""`Runtime`: serving many requests at once from a model that can be swapped."""

from __future__ import annotations

import asyncio
import gc
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, Unpack

from nove import cuda, nn
from nove.autograd.tensor import array_of
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.backend.devices import CPU, DeviceLike
from nove.backend.devices import device as Device
from nove.cpu.jit.memory import release_memory
from nove.errors import ArgumentError, NoModelError
from nove.models.families.rwkv.layout import Layout, check_layout
from nove.models.tokenizers.templates import Message, check_messages
from nove.store.files.format import SUFFIX
from nove.store.load.sources import PathLike
from nove.text import prepared_file
from nove.text.decode.choice import choose_steps
from nove.text.decode.engine import Engine, Prompt, Text
from nove.text.decode.generation import Generation, check_chat_settings, feed_steps, warm_up_steps
from nove.text.decode.jobs import CHUNK_SIZE, Job, finish
from nove.text.decode.scheduler import Limits, Scheduler
from nove.text.decode.settings import DEFAULTS, Settings, updated
from nove.text.loader import Adapters, LoadOptions, prepare
from nove.text.request import Request
from nove.text.results import Choice, Completion
from nove.text.state import State, initial_state

Start: TypeAlias = State | PathLike | None

_STATE_FILES = SUFFIX, ".pth", ".st", ".state"
"""The endings by which a request's `state` is a file, and not a name."""


class Info(NamedTuple):
    """What a runtime serves. `states` gives each name's id, and `quantized` each layer's kind."""

    model: str
    fingerprint: str
    device: Device
    dtype: dtypes.dtype
    quantized: dict[str, str]
    weight_bytes: int
    context_length: int | None
    states: dict[str, str]
    default_state: str | None
    max_batch: int
    max_queue: int
    chunk_size: int
    running: int
    waiting: int


class _Served:
    """One loaded model, with its initial states."""

    def __init__(
        self,
        ready: prepared_file.Prepared,
        name: str,
        limits: Limits,
        states: Mapping[str, State | PathLike],
        default: str | None,
        layout: Layout | None,
    ) -> None:
        self.engine, self.name, self.limits = Engine(ready.model, ready.tokenization), name, limits
        # Nothing else holds this model, so it is hashed once, and no request waits for a lock.
        self.engine.freeze()
        self._read = partial(
            initial_state, model=ready.model, fingerprint=self.engine.fingerprint(), layout=layout
        )
        self.ready = ready = ready.with_states(states, default, self._read)
        for state in ready.states.values():
            self.engine.check(state)
        self.ids = {name: state.id for name, state in ready.states.items()}

    def start(self, choice: Start) -> State:
        """A request's own copy of the initial state that it chose."""
        state = State(self.engine.fingerprint())
        choice = self.ready.default_state if choice is None else choice
        if isinstance(choice, str):
            choice = self._find(choice)
        if choice is not None:
            self.engine.fill(state, self._read(choice))
        return state

    def _find(self, choice: str) -> State | str | None:
        by_id = {id_: self.ready.states[name] for name, id_ in self.ids.items()}
        if known := {**by_id, **self.ready.states}.get(choice):
            return known
        if choice and not choice.endswith(_STATE_FILES):
            raise ArgumentError(
                f"No initial state has the name or id {choice!r:.80}, and it is no {SUFFIX} file. "
                f"The names are: {', '.join(self.ids) or 'none'}."
            )
        return choice or None


class Runtime:
    """Serves requests from any thread or from asyncio, and decodes them together.

    Methods whose names begin with `a` are the others' forms for `await`. A request's `state` is
    the name or id of an initial state, a `State`, a file, "" for none, or None for the default.
    Requests raise `NoModelError` or `QueueFullError` at once if they cannot be taken.

    >>> import tokenizers
    >>> tokenizer = tokenizers.ByteLevelBPETokenizer()
    >>> tokenizer.train_from_iterator(["yes or no"], special_tokens=["<end>"], show_progress=False)
    >>> sizes = {"vocab_size": tokenizer.get_vocab_size(), "n_embd": 8, "n_layer": 1, "n_head": 1}
    >>> model = nove.models.build({"model_type": "gpt2", **sizes})
    >>> runtime = nove.text.Runtime()
    >>> _ = runtime.reload(model, tokenizer)  # or reload("distilbert/distilgpt2")
    >>> requests = [runtime.stream(prompt, max_tokens=3) for prompt in ("yes", "no")]
    >>> [len(request.result().tokens) for request in requests]
    [3, 3]
    >>> runtime.unload()
    """

    def __init__(self) -> None:
        self._served: _Served | None = None
        self._scheduler = Scheduler()
        self._swapping = threading.Lock()

    def reload(
        self,
        model: PathLike | nn.Module,
        tokenizer: object = None,
        *,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        quant: str | None = None,
        quant_layers: int | None = None,
        quant_scales: str = "search",
        lora: Adapters = None,
        chat_template: str | None = None,
        states: Mapping[str, State | PathLike] | None = None,
        default_state: str | None = None,
        state_layout: Layout | None = None,
        max_batch: int = 8,
        max_queue: int = 64,
        chunk_size: int = CHUNK_SIZE,
    ) -> None:
        """Serve another model, with the options of `Pipeline`. A Module is always copied.

        Requests under way finish on the old model, which also goes on serving if this raises.
        `states` are initial states by name, beside any in a prepared file. An RWKV takes
        state-tuned files too. `state_layout` says whether those that cannot tell are as
        "published" or converted for "web-rwkv".
        """
        check_layout("state_layout", state_layout)
        max_batch = whole_number("max_batch", max_batch, 1)
        max_queue = whole_number("max_queue", max_queue, 0)
        chunk_size = whole_number("chunk_size", chunk_size, 1)
        options = LoadOptions(
            model, tokenizer, device, dtype, quant, quant_layers, lora, chat_template, quant_scales
        )
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__
        with self._swapping:
            ready, limits = prepare(options, own=True), Limits(max_batch, max_queue, chunk_size)
            served = _Served(ready, name, limits, states or {}, default_state, state_layout)
            finish(served.engine, Job(warm_up_steps(served.engine)), chunk_size)
            self._served = served
        gc.collect()
        release_memory()

    def unload(self) -> None:
        """Refuse new requests, wait for those under way, and give the model's memory back."""
        self._scheduler.check_caller()
        with self._swapping:
            on_gpu = self._served is not None and self._served.engine.device.type == "cuda"
            self._served = None
            self._scheduler.drain()
            gc.collect()
            release_memory()
            if on_gpu:
                cuda.empty_cache()

    def save(self, file: PathLike) -> Path:
        """Write the model as it is served, with its config, tokenizer and states, as one file."""
        return prepared_file.save(self._current().ready, file)

    def devices(self) -> list[Device]:
        """The devices that `reload` can use."""
        return [CPU, *(gpu.device for gpu in cuda.devices())]

    def info(self) -> Info | Any:  # Any spares a check for None after `reload`
        """What is being served, or None if nothing is."""
        if (served := self._served) is None:
            return None
        engine, model = served.engine, served.engine.model
        arrays = {
            id(array_of(tensor)): array_of(tensor) for tensor in model.store.state_dict().values()
        }
        return Info(
            served.name,
            engine.fingerprint(),
            engine.device,
            prepared_file.dtype_of(model),
            prepared_file.quantised_layers(model),
            sum(array.nbytes for array in arrays.values()),
            model.context_length,
            dict(served.ids),
            served.ready.default_state,
            *served.limits,
            *self._scheduler.counts(),
        )

    def stream(
        self, prompt: Prompt, *, state: Start = None, **settings: Unpack[Settings]
    ) -> Request[Completion]:
        """Start to continue a text, token ids or a list of messages, and return at once."""
        served, merged = self._current(), updated(DEFAULTS, settings)
        check_chat_settings(prompt, settings)
        generation = Generation(served.engine, served.start(state), prompt, merged, resume=False)
        return self._scheduler.submit(served.engine, served.limits, generation.steps())

    def generate(
        self, prompt: Text, *, state: Start = None, **settings: Unpack[Settings]
    ) -> Completion:
        """Continue a text or token ids, with the settings of `Pipeline.generate`."""
        return self.stream(prompt, state=state, **settings).result()

    def chat(
        self, messages: Sequence[Message], *, state: Start = None, **settings: Unpack[Settings]
    ) -> Completion:
        """The assistant's next turn."""
        check_messages(messages)
        return self.stream(messages, state=state, **settings).result()

    def choose(
        self, prompt: Text, choices: Sequence[str], *, calibrate: bool = False, state: Start = None
    ) -> list[Choice]:
        """The continuations by rising perplexity, as from `Pipeline.choose`."""
        return self._choose(prompt, choices, calibrate, state).result()

    def state(self, prompt: Text, *, state: Start = None) -> State:
        """The state after a prompt, for later requests to start from."""
        return self._feed(prompt, state).result()

    async def agenerate(
        self, prompt: Text, *, state: Start = None, **settings: Unpack[Settings]
    ) -> Completion:
        """`generate`, to await."""
        return await self.stream(prompt, state=state, **settings)

    async def achat(
        self, messages: Sequence[Message], *, state: Start = None, **settings: Unpack[Settings]
    ) -> Completion:
        """`chat`, to await."""
        check_messages(messages)
        return await self.stream(messages, state=state, **settings)

    async def achoose(
        self, prompt: Text, choices: Sequence[str], *, calibrate: bool = False, state: Start = None
    ) -> list[Choice]:
        """`choose`, to await."""
        return await self._choose(prompt, choices, calibrate, state)

    async def astate(self, prompt: Text, *, state: Start = None) -> State:
        """`state`, to await."""
        return await self._feed(prompt, state)

    async def areload(
        self, model: PathLike | nn.Module, tokenizer: object = None, **options: Any
    ) -> None:
        """`reload`, to await."""
        await asyncio.to_thread(self.reload, model, tokenizer, **options)

    async def aunload(self) -> None:
        """`unload`, to await."""
        await asyncio.to_thread(self.unload)

    async def asave(self, file: PathLike) -> Path:
        """`save`, to await."""
        return await asyncio.to_thread(self.save, file)

    def _current(self) -> _Served:
        if (served := self._served) is None:
            raise NoModelError("This runtime has no model; call reload first.")
        return served

    def _choose(
        self, prompt: Text, choices: Sequence[str], calibrate: bool, state: Start
    ) -> Request[list[Choice]]:
        served = self._current()
        steps = choose_steps(served.engine, served.start(state), prompt, choices, calibrate)
        return self._scheduler.submit(served.engine, served.limits, steps)

    def _feed(self, prompt: Text, state: Start) -> Request[State]:
        served = self._current()
        steps = feed_steps(served.engine, served.start(state), prompt)
        return self._scheduler.submit(served.engine, served.limits, steps)
