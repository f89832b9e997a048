import asyncio
import dataclasses
import gc
import math
import os
import platform
import shutil
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import pytest

import nove
from nove.errors import ArgumentError, MismatchError, NoModelError, NoveError, QueueFullError
from nove.text import Pipeline, Runtime
from tests.text import small
from tests.text.small import ENDLESS

PROMPTS = ["the", "the cat sat on the mat", "naïve café", "日本語 🙂", "a", "12", "end", "{}"]
HELLO = [{"role": "user", "content": "the cat"}]


def serving(model=None, **options):
    runtime = Runtime()
    runtime.reload(model or small.model(), small.tokenizer(), **options)
    return runtime


class Gate:
    """A request that holds up the runtime at its first token until the `with` block ends."""

    def __init__(self, runtime):
        self._reached, self._open = threading.Event(), threading.Event()
        self.request = runtime.stream("a", sampler=self._wait, max_tokens=1)

    def _wait(self, logits, random):
        self._reached.set()
        assert self._open.wait(60)
        return 70

    def __enter__(self):
        assert self._reached.wait(60)
        return self

    def __exit__(self, *error):
        self._open.set()


def watched(family="llama"):
    """A model, and the ids of each pass of it or of its copies."""
    model, passes = small.model(family), []
    embedding = model._vocabulary_layers()[0]
    embedding.register_forward_hook(lambda layer, args, out: passes.append(args[0][0].tolist()))
    return model, passes


@pytest.mark.parametrize("family", small.CONFIGS)
def test_requests_together_give_what_each_gives_alone(family, device):
    runtime = serving(small.model(family), device=device, max_batch=5, chunk_size=4)
    pipe = small.pipeline(family)
    jobs = [(p, {"max_tokens": 3 + 2 * n, "seed": n}) for n, p in enumerate(PROMPTS)]
    with Gate(runtime):
        requests = [runtime.stream(prompt, **settings) for prompt, settings in jobs]
    for request, (prompt, settings) in zip(requests, jobs, strict=True):
        alone = pipe.generate(prompt, **settings)
        assert "".join(request) == alone.text
        assert request.result()[:3] == alone[:3]


def test_requests_join_and_leave_between_tokens_and_prompts_go_in_chunks():
    model, passes = watched()
    runtime = serving(model, max_batch=2, chunk_size=3)
    with Gate(runtime):
        passes.clear()
        jobs = [([10], 2), ([20] * 7, 2), ([30, 30], 1)]
        requests = [runtime.stream(p, max_tokens=n, sampler=lambda *_: 9) for p, n in jobs]
    for request in requests:
        request.result()
    assert passes == [[10, 20, 20, 20], [9, 20, 20, 20], [20, 30, 30], [9]]


@pytest.mark.slow
def test_eight_threads_generate_through_fifty_reloads(tmp_path):
    families = "llama", "phi", "gpt2"
    good = [small.folder(tmp_path / family, family, seed=n) for n, family in enumerate(families)]
    good.append(serving(quant="int8").save(tmp_path / "ready.safetensors"))
    settings = {"max_tokens": 8, **ENDLESS}
    pipes = [Pipeline(path) for path in good]
    alone = {p: [pipe.generate(p, **settings).tokens for pipe in pipes] for p in PROMPTS}
    whole = (good[0] / "model.safetensors").read_bytes()
    damages = [
        ("model.safetensors", whole[:-9]),
        ("model.safetensors", whole[:-9] + bytes(9)),
        ("tokenizer.json", b"{"),
        ("config.json", b"[]"),
    ]
    for n, (name, data) in enumerate(damages):
        (shutil.copytree(good[0], tmp_path / f"bad{n}") / name).write_bytes(data)
    runtime, over, answered = Runtime(), threading.Event(), threading.Semaphore(0)
    runtime.reload(good[0])

    def ask(prompt):
        models = []
        while not over.is_set():
            models.append(alone[prompt].index(runtime.stream(prompt, **settings).result(60).tokens))
            answered.release()
        return models

    with ThreadPoolExecutor(8) as pool:
        asking = [pool.submit(ask, prompt) for prompt in PROMPTS]
        try:
            for n in range(50):
                if n % 5 == 4:
                    before = runtime.info().fingerprint
                    with pytest.raises(nove.CorruptFileError):
                        runtime.reload(tmp_path / f"bad{n % 4}")
                    assert runtime.info().fingerprint == before
                else:
                    runtime.reload(good[n % 4], max_batch=3 + n % 6)
                assert answered.acquire(timeout=60)
        finally:
            over.set()
        seen = [future.result(60) for future in asking]
    assert all(seen)
    assert set().union(*seen) == {0, 1, 2, 3}
    assert runtime.info()[-2:] == (0, 0)


def test_requests_under_way_finish_on_the_old_model_which_is_a_copy():
    model = small.model()
    runtime = serving(model)
    with Gate(runtime):
        old = runtime.stream("the", **ENDLESS)
        model.store.transfer(small.model(seed=1))
        runtime.reload(model, small.tokenizer())
        new = runtime.stream("the", **ENDLESS)
    for seed, request in enumerate([old, new]):
        assert (
            request.result().tokens == small.pipeline(seed=seed).generate("the", **ENDLESS).tokens
        )


def test_a_model_that_gives_nan_is_not_swapped_in():
    runtime, broken = serving(), small.model()
    nove.nn.init.constant_(broken.model.norm.weight, math.nan)
    with pytest.raises(NoveError, match="not finite"):
        runtime.reload(broken, small.tokenizer())
    assert runtime.generate("the", **ENDLESS).finish_reason == "length"


def test_a_full_queue_and_no_model_are_refused_and_cancelling_makes_room():
    with pytest.raises(NoModelError):
        Runtime().generate("a")
    model, passes = watched()
    runtime = serving(model, max_batch=1, max_queue=2)
    with Gate(runtime):
        cancelled, dropped = runtime.stream([10]), runtime.stream([11])
        assert runtime.info()[-2:] == (1, 2)
        with pytest.raises(QueueFullError):
            runtime.stream("a")
        cancelled.cancel()
        del dropped
        kept = [runtime.stream([token], max_tokens=1) for token in (12, 13)]
        with pytest.raises(CancelledError):
            cancelled.result()
        with pytest.raises(TimeoutError):
            kept[0].result(0.01)
        assert list(cancelled) == []
        passes.clear()
    kept[1].result()
    assert passes == [[12], [13]]


def test_a_running_request_stops_when_it_is_cancelled():
    runtime = serving(small.model("rwkv"))
    request = runtime.stream("a", max_tokens=None, sampler=lambda *_: 70)
    assert next(request)
    request.cancel()
    runtime.unload()  # which would wait for ever for a request with no end
    assert request.done()


def test_bad_requests_do_not_disturb_the_others():
    def refuse_13(layer, args, out):
        if 13 in args[0].tolist()[0]:
            raise MemoryError("no room")

    def leave(*_):
        raise SystemExit

    model = small.model()
    model.model.embed_tokens.register_forward_hook(refuse_13)
    runtime = serving(model)
    with Gate(runtime):
        good = runtime.stream([4, 5], max_tokens=5, **ENDLESS)
        bad = {
            MemoryError: runtime.stream([13]),
            ZeroDivisionError: runtime.stream("a", sampler=lambda *_: 1 // 0),
            SystemExit: runtime.stream("a", sampler=leave),
        }
    for kind, request in bad.items():
        with pytest.raises(kind):
            list(request)
    assert good.result().tokens == small.pipeline().generate([4, 5], max_tokens=5, **ENDLESS).tokens


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_initial_states_by_name_id_value_file_and_default(family, tmp_path):
    runtime, pipe = serving(small.model(family)), small.pipeline(family, **ENDLESS)
    cat = runtime.state(" cat", state=runtime.state("the"))
    file = cat.save(tmp_path / "cat.safetensors")
    options = {"states": {"cat": file, "mat": runtime.state("the mat")}, "default_state": "mat"}
    runtime.reload(small.model(family), small.tokenizer(), **options)
    starts = [(start, "the cat") for start in ("cat", cat.id, cat, file, str(file))]
    for start, text in [*starts, (None, "the mat"), ("", "")]:
        out = runtime.generate(" sat", state=start, max_tokens=8, **ENDLESS)
        assert out.tokens == pipe.generate(text + " sat", max_tokens=8).tokens
    ours, theirs = runtime.choose("", [" on it"], state="cat"), pipe.choose("the cat", [" on it"])
    assert ours[0].perplexity == pytest.approx(theirs[0].perplexity, rel=1e-4)
    with pytest.raises(ArgumentError, match="names are: cat, mat"):
        runtime.generate("a", state="dog")
    with pytest.raises(ArgumentError, match="default_state 'dog'"):
        runtime.reload(small.model(family), small.tokenizer(), default_state="dog")
    with pytest.raises(MismatchError, match="another model"):
        runtime.reload(small.model(family, seed=1), small.tokenizer(), **options)


def test_unload_waits_for_requests_and_gives_the_memory_back():
    runtime = serving(dtype=nove.bfloat16)
    weights = [weakref.ref(t._array) for t in runtime._served.engine.model.parameters()]
    state, request = runtime.state("the"), runtime.stream("the", **ENDLESS)
    gc.disable()
    try:
        runtime.unload()
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()
    assert len(request.result(0).tokens) == 64
    assert state.tokens
    assert runtime.info() is None
    assert nove.device("cpu") in runtime.devices()
    with pytest.raises(NoModelError):
        runtime.state("a")


def test_asyncio(tmp_path):
    pipe = Pipeline(small.folder(tmp_path / "model"), **ENDLESS)

    async def main():
        runtime = Runtime()
        await runtime.areload(tmp_path / "model", max_batch=2)
        outs = await asyncio.gather(*(runtime.agenerate(p, **ENDLESS) for p in PROMPTS[:3]))
        assert [out.tokens for out in outs] == [pipe.generate(p).tokens for p in PROMPTS[:3]]
        assert "".join([piece async for piece in runtime.stream("the", **ENDLESS)]) == outs[0].text
        assert (await runtime.achat(HELLO, **ENDLESS)).tokens == pipe.chat(HELLO).tokens
        assert await runtime.achoose("a", ["b", "cd"]) == pipe.choose("a", ["b", "cd"])
        assert (await runtime.astate("the")).tokens == pipe.encode("the")
        with Gate(runtime):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(runtime.agenerate("a"), 0.01)
            assert runtime.info()[-2:] == (1, 0)
        assert (await runtime.asave(tmp_path / "out")).exists()
        await runtime.aunload()
        assert runtime.info() is None

    asyncio.run(main())


def test_a_sampler_that_asks_its_own_runtime_fails_and_nothing_hangs():
    runtime = Runtime()
    runtime.reload(small.model(), small.tokenizer())
    request = runtime.stream("a", sampler=lambda *_: runtime.generate("a").tokens[0])
    with pytest.raises(NoveError, match="its own runtime"):
        request.result(30)
    assert runtime.generate("a", max_tokens=1).tokens


def test_a_failed_request_says_where_it_failed_and_does_not_keep_the_model():
    def clumsy(logits, random):
        try:
            return {}[0]
        except KeyError as error:
            raise ValueError("no token") from error

    runtime = serving()
    model, request = weakref.ref(runtime._served.engine.model), runtime.stream("a", sampler=clumsy)
    with pytest.raises(ValueError, match="in clumsy"):
        request.result(30)
    runtime.unload()
    assert model() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_request_is_served():
    runtime = serving(device="cpu")
    expected = runtime.generate("the", max_tokens=3, **ENDLESS).tokens
    with Gate(runtime):
        if not (child := os.fork()):
            try:
                found = runtime.stream("the", max_tokens=3, **ENDLESS).result(10).tokens
                os._exit(found != expected)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="measures glibc's heap")
def test_the_system_gets_the_memory_back_at_a_reload_and_an_unload():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    runtime = serving(device="cpu")
    for leave in lambda: runtime.reload(small.model(), small.tokenizer()), runtime.unload:
        heap = [b"x" * 60_000 for _ in range(1000)]  # each too small for a mapping of its own
        runtime._served.ballast = [piece for n, piece in enumerate(heap) if n % 10]
        heap, before = heap[::10] + heap[-1:], resident()
        leave()
        assert resident() < before - 30e6


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 3


class OddNotes(Exception):
    __notes__ = "not a list"


def long_chain():
    error = None
    for _ in range(1500):
        try:
            raise KeyError from error
        except KeyError as caught:
            error = caught
    return error


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (Frozen, Frozen),
        (OddNotes, OddNotes),
        (long_chain, KeyError),
        (SystemExit, SystemExit),
        (CancelledError, CancelledError),
        (StopIteration, RuntimeError),
        (StopAsyncIteration, RuntimeError),
    ],
)
def test_whatever_a_sampler_raises_fails_only_its_request(make, kind):
    def sampler(logits, random):
        raise make()

    runtime = serving()
    with Gate(runtime):
        bad, good = (
            runtime.stream("a", sampler=sampler),
            runtime.stream("a", max_tokens=3, **ENDLESS),
        )
    assert len(good.result(60).tokens) == 3
    with pytest.raises(kind):
        list(bad)


def test_a_sampler_cannot_unload_its_runtime():
    runtime = serving()
    with pytest.raises(NoveError, match="both would wait"):
        runtime.stream("a", sampler=lambda *_: runtime.unload()).result(60)
    assert runtime.info() is not None
