"""`Pipeline`: generating in the caller's thread, with its sessions and streams."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from nove import nn
from nove.autograd.tensor import Tensor, wrap
from nove.backend import dtypes
from nove.backend.arguments import flag, whole_number
from nove.backend.devices import DeviceLike
from nove.cpu.jit.memory import release_memory
from nove.errors import ArgumentError, DTypeError
from nove.models.tokenizers.templates import Message, check_messages
from nove.store.load.sources import PathLike
from nove.text.decode.choice import choose_steps
from nove.text.decode.engine import Engine, Prompt, Text
from nove.text.decode.generation import Generation, check_chat_settings, feed_steps
from nove.text.decode.jobs import CHUNK_SIZE, Job, finish, step
from nove.text.decode.settings import DEFAULTS, Logits, Settings, updated
from nove.text.loader import Adapters, LoadOptions, prepare
from nove.text.results import Choice, Completion
from nove.text.state import State, initial_state


class Session(State):
    """A `State` that can be fed, from `Pipeline.session`. One thread uses it at a time."""

    def __init__(self, engine: Engine, chunk_size: int) -> None:
        engine.check_has_sessions()
        super().__init__(engine.fingerprint())
        self._engine, self._chunk_size = engine, chunk_size

    def feed(self, text: Text, *, all_logits: bool = False) -> Tensor:
        """Add text or token ids, and give the next token's `(vocab_size,)` logits, on the CPU.

        With `all_logits` they are `(new tokens, vocab_size)`: those after each new token.
        """
        self._engine.check(self)
        parts: list[Logits] = [np.empty((0, self._engine.model.vocab_size), np.float32)]
        steps = feed_steps(self._engine, self, text, parts.append if all_logits else None)
        finish(self._engine, Job(steps), self._chunk_size)
        return wrap(np.concatenate(parts) if all_logits else np.array(self._logits))


class Stream:
    """An iterator over pieces of text. The model runs only while it is being read."""

    def __init__(self, engine: Engine, job: Job[Completion], chunk_size: int) -> None:
        self._engine, self._job, self._chunk_size = engine, job, chunk_size

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> str:
        job = self._job
        while not job.pieces and not job.done:
            step(self._engine, [job], self._chunk_size)
        if job.pieces:
            return job.pieces.pop(0)
        self.result()
        raise StopIteration

    def result(self) -> Completion:
        """The whole completion, after generating what is left."""
        return finish(self._engine, self._job, self._chunk_size)


class Pipeline:
    """Generates text with a language model: a Hub name, a folder, a prepared file or a Module.

    `tokenizer` is needed only if the model's files have none. `lora` is an adapter's folder, or a
    list of folders and `(folder, scale)` pairs, to blend in. `quant` is "int8", "nf4" or "sf4", for
    all layers or the first `quant_layers` blocks, with `quant_scales` as for `nn.quantize`.
    `device` defaults to a GPU if there is one.
    A Module is used live and where it is, unless these options need a copy. With `lazy`, nothing
    is read until `load` or the first use. Other keywords are default settings, as for `configure`.

    >>> import tokenizers
    >>> tokenizer = tokenizers.ByteLevelBPETokenizer()
    >>> tokenizer.train_from_iterator(["yes or no"], special_tokens=["<end>"], show_progress=False)
    >>> sizes = {"vocab_size": tokenizer.get_vocab_size(), "n_embd": 8, "n_layer": 1, "n_head": 1}
    >>> model = nove.models.build({"model_type": "gpt2", **sizes})
    >>> pipe = nove.text.Pipeline(model, tokenizer)  # or Pipeline("distilbert/distilgpt2")
    >>> out = pipe.generate("yes or", max_tokens=3, temperature=0)
    >>> len(out.tokens), out.finish_reason
    (3, 'length')
    """

    def __init__(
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
        chunk_size: int = CHUNK_SIZE,
        lazy: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        chunk_size = whole_number("chunk_size", chunk_size, 1)
        self._settings, self._chunk_size = updated(DEFAULTS, settings), chunk_size
        options = device, dtype, quant, quant_layers, lora, chat_template, quant_scales
        self._source: LoadOptions | Engine = LoadOptions(model, tokenizer, *options)
        self._initial: State | None = None
        self._loading = threading.Lock()
        if not flag("lazy", lazy):
            self.load()

    def load(self) -> None:
        """Load the model now, if that has not happened yet."""
        with self._loading:
            if isinstance(self._source, LoadOptions):
                model, tokenization, states, default = prepare(self._source, own=False)
                engine = Engine(model, tokenization)
                self._initial = None if default is None else states[default]
                self._source = engine
                release_memory()

    @property
    def loaded(self) -> bool:
        """Whether the model has been loaded."""
        return isinstance(self._source, Engine)

    @property
    def _engine(self) -> Engine:
        self.load()
        assert isinstance(self._source, Engine)
        return self._source

    @property
    def model(self) -> nn.Module:
        """The Module that generates."""
        return self._engine.model

    @property
    def settings(self) -> Settings:
        """A copy of the settings that a call has unless it gives its own."""
        return self._settings.copy()

    def configure(self, **settings: Unpack[Settings]) -> None:
        """Change the default settings for later calls."""
        self._settings = updated(self._settings, settings)

    def encode(self, text: str) -> list[int]:
        """The token ids of a text, as a prompt."""
        return self._engine.encode(text, start=True)

    def decode(self, tokens: Sequence[int] | Tensor) -> str:
        """The text of token ids, without special tokens."""
        return self._engine.tokenization.tokenizer.decode(self._engine.encode(tokens, start=False))

    def chat_prompt(self, messages: Sequence[Message], **settings: Unpack[Settings]) -> str:
        """The text that `chat` gives the model for these messages and settings."""
        return self._engine.chat_prompt(messages, updated(self._settings, settings))

    def session(self, source: State | PathLike | None = None) -> Session:
        """A new session, or a copy of a state or of a file's. Another model's is refused."""
        session = Session(self._engine, self._chunk_size)
        if (source := self._initial if source is None else source) is not None:
            state = initial_state(source, self._engine.model, session._model)
            self._engine.fill(session, state)
        return session

    def stream(
        self, prompt: Prompt, *, session: Session | None = None, **settings: Unpack[Settings]
    ) -> Stream:
        """`generate`, or for a list of messages `chat`, in pieces of text as they come."""
        merged, resume = updated(self._settings, settings), session is not None
        check_chat_settings(prompt, settings)
        state = self._state(session)
        opening = [] if self._initial is None else self._initial.tokens
        generation = Generation(self._engine, state, prompt, merged, resume, opening)
        return Stream(self._engine, Job(generation.steps()), self._chunk_size)

    def generate(
        self, prompt: Text, *, session: Session | None = None, **settings: Unpack[Settings]
    ) -> Completion:
        """Continue a text or token ids. A `session` comes before them, and keeps the new tokens.

        The settings are `max_tokens=64`, `temperature=0.7`, `top_k`, `top_p`, `seed`, `stop`,
        `repetition_penalty`, `presence_penalty`, `frequency_penalty`, `penalize_earlier`,
        `logit_bias`, `sampler`, `grammar`, `json_schema` and `keep_last`.
        """
        return self.stream(prompt, session=session, **settings).result()

    def chat(
        self,
        messages: Sequence[Message],
        *,
        session: Session | None = None,
        **settings: Unpack[Settings],
    ) -> Completion:
        """The assistant's next turn in a whole conversation, with the settings of `generate`.

        A `session` saves reading again what it shares with the conversation, and ends up with it.
        The chat template gets `tools`, and the keywords in `template_options`.
        """
        check_messages(messages)
        return self.stream(messages, session=session, **settings).result()

    def choose(
        self,
        prompt: Text,
        choices: Sequence[str],
        *,
        calibrate: bool = False,
        session: Session | None = None,
    ) -> list[Choice]:
        """The continuations by rising perplexity. A `session` comes first, and is left as it is.

        With `calibrate`, each perplexity is divided by the choice's own with no prompt.
        """
        state = self._state(session).clone()
        steps = choose_steps(self._engine, state, prompt, choices, calibrate)
        return finish(self._engine, Job(steps), self._chunk_size)

    def _state(self, session: Session | None) -> State:
        if session is None:
            self.load()
            return State("") if self._initial is None else self.session()
        if not isinstance(session, Session):
            raise DTypeError(
                f"session must be a Session, not {type(session).__name__}. pipe.session(x) makes "
                "one from a state or a file."
            )
        self._engine.check(session)
        if session._engine.device != self._engine.device:
            raise ArgumentError("The session is on another device; pipe.session(x) moves a copy.")
        return session
