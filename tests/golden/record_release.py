"""Record a release's public names, and pickles of its objects, in a new folder.

    PYTHONPATH=RELEASE:REPOSITORY python -P -m tests.golden.record_release FOLDER

tests/golden/v1 is from commit c892299. A record is never rewritten.
"""

import contextlib
import importlib
import inspect
import json
import pickle
import struct
import sys
import tempfile
import zipfile
from operator import is_
from pathlib import Path
from unittest import mock

from PIL import Image
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import nove
from nove import data, distributed, models, nn, optim, train
from tests import released
from tests.public import MADE_BY_NOVE, NAMESPACES, public_names
from tests.released import UNNAMED, find, parameters, stepped, use, wave

# --- Names

NOT_API = {f"__{name}__" for name in "init new init_subclass getstate setstate reduce".split()}  # noqa: SIM905
NOT_API |= {
    "__reduce_ex__",
    "__setattr__",
    "__delattr__",
    "__getattr__",
    "__copy__",
    "__deepcopy__",
}


def line(name, *notes):
    thing = find(name)
    is_own = (getattr(thing, "__module__", None) or "").startswith("nove")
    called = inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)
    internal = name.endswith("__") or name.partition(":")[2] in MADE_BY_NOVE
    if is_own and called and not internal and not hasattr(thing, "__members__"):
        with contextlib.suppress(ValueError):  # a class that keeps a built-in constructor
            notes = ["called ()", *parameters(thing), *notes]
    return "\t".join([name, *notes])


def members(kind, bases):
    """The public attributes and the operators that nove defines, but for those of `bases`."""
    for name in sorted(dir(kind)):
        member = inspect.getattr_static(kind, name)
        owner = next((each for each in kind.__mro__ if name in vars(each)), type)
        special = name.endswith("__") and inspect.isfunction(member) and name not in NOT_API
        inherited = any(inspect.getattr_static(base, name, base) is member for base in bases)
        if owner.__module__.startswith("nove") and (name[0] != "_" or special) and not inherited:
            yield name


def name_lines():
    names = [
        f"{namespace}:{name}"
        for namespace in NAMESPACES
        for name in public_names(importlib.import_module(namespace))
    ]
    classes = {find(name): name for name in reversed(names) if inspect.isclass(find(name))}
    for namespace in NAMESPACES[1:]:  # as `import nove` alone reaches them
        yield f"nove:{namespace.removeprefix('nove.')}"
    for name in names:
        if not inspect.isclass(kind := find(name)):
            yield line(name)
        elif classes[kind] != name:
            yield f"{name}\tis {classes[kind]}"
        else:
            bases = [base for base in kind.__mro__[1:] if base in classes]
            errors = [b for b in kind.__mro__ if issubclass(b, Exception) and b not in classes]
            parents = [classes[b] for b in bases] + [f"builtins:{b.__name__}" for b in errors]
            yield line(name, *(f"extends {parent}" for parent in parents))
            yield from (line(f"{name}.{member}") for member in members(kind, bases))
    for key in UNNAMED:
        kind = type(find(f"<{key}>"))
        found = members(kind, [base for base in kind.__mro__ if base in classes])
        yield from (line(f"<{key}>:{member}") for member in found)
    yield from ("<ctx>:needs_input_grad", "<gpt2>:config", "<gpt2>:report", "<gpt2>:store")


# --- Pickles. A row is an expression that makes an object, and one that uses it as `it`.

PLAIN = """ELU(0.5) GELU('tanh') GLU() SELU() Hardsigmoid() Hardswish() Hardtanh(-0.5,0.5)
    LeakyReLU(0.2) LogSigmoid() LogSoftmax(1) Mish() PReLU(4) ReLU() ReLU6() SiLU() Sigmoid()
    Softmax(1) Softplus(2) Tanh() Flatten() Unflatten(1,(2,2)) Linear(4,2) LayerNorm(4) RMSNorm(4)
    GroupNorm(2,4) Dropout(0.25) Upsample(scale_factor=2) RNN(4,2) GRU(4,2,batch_first=True)
    LSTM(4,2,2,bidirectional=True) RNNBase('GRU',4,2) TransformerEncoderLayer(4,2,4)
    TransformerEncoder(nn.TransformerEncoderLayer(4,2,4,activation='gelu'),1)
    Sequential(nn.Linear(4,2),nn.ReLU()) Identity()"""
SPATIAL = """AdaptiveAvgPool{}d(1) AvgPool{}d(2) MaxPool{}d(2) BatchNorm{}d(2)
    Conv{}d(2,2,2,padding=1)
    ConvTranspose{}d(2,1,2) Dropout{}d() InstanceNorm{}d(2,affine=True,track_running_stats=True)"""
PAIRED = """MSELoss() L1Loss() HuberLoss(delta=0.1) SmoothL1Loss(beta=0.1) BCELoss()
    BCEWithLogitsLoss(pos_weight=wave(4)) KLDivLoss(reduction='batchmean')
    TransformerDecoderLayer(4,2,4) TransformerDecoder(nn.TransformerDecoderLayer(4,2,4),1)
    Transformer(4,2,1,1,4)"""
SCHEDULES = """CosineAnnealingLR(o,9) CosineAnnealingWarmRestarts(o,2,2) ExponentialLR(o,0.9)
    LambdaLR(o,abs) LinearLR(o) MultiStepLR(o,[2,5]) OneCycleLR(o,0.1,20) StepLR(o,2)
    SequentialLR(o,[LinearLR(o),StepLR(o,1)],[4])"""
TRANSFORMS = """CenterCrop(2) Compose([data.transforms.Resize(2)]) Lambda(abs) Normalize([0.5],[2])
    RandomCrop(3,1) RandomHorizontalFlip(1) RandomVerticalFlip(1) RandomResizedCrop(2) Resize(3)"""
SAMPLERS = """SequentialSampler(range(5)) RandomSampler(range(5)) SubsetRandomSampler([4,2,7])
    RandomSampler(range(5),generator=nove.Generator().manual_seed(1)) BatchSampler(range(5),2,True)
    WeightedRandomSampler([1,2,3],5) DataLoader(pairs(),2) DataLoader(pairs(),2,shuffle=True)"""
TINY = {"hidden_size": 8, "n_embd": 8, "intermediate_size": 8, "num_hidden_layers": 1, "n_layer": 1}
TINY |= {"vocab_size": 5, "num_attention_heads": 2, "n_head": 2}
STAGES = {"layers": [1, 1, 1, 1], "channels": [2, 2, 2, 2]}
TENSOR = "it, type(it).__name__, it.requires_grad, it.grad"
SCORE = "it.name, it.value(np.asarray(it.sums(wave(6, 3), ids(6)), float))"


def each(prefix, text, using):
    return [(prefix + making, using) for making in text.split()]


def model(family, **changes):
    config = released.FAMILIES[family]
    return models.build(config | {key: TINY[key] for key in TINY if key in config} | changes)


def altered(module, kind=None, patterns=None):
    if kind:
        nn.quantize(module, kind)
    if patterns:
        nn.lora.attach(module, patterns, rank=2, dropout=0.1)
        for param in module.parameters():
            if param.requires_grad:
                param.data += wave(*param.shape) / 8
    return module


def under_way(name, making="None", *metric, **options):
    """An optimizer, or it and its schedule, after three steps."""
    optimizer = getattr(optim, name)([nn.Parameter(wave(2, 3))], lr=0.1, **options)
    schedule = eval(making, {**vars(optim.lr_scheduler), "o": optimizer})
    stepped(optimizer, schedule, *metric)
    return optimizer if schedule is None else (optimizer, schedule)


def then(value, action):
    action(value)
    return value


def pairs():
    return data.TensorDataset(wave(5, 2), nove.arange(5))


def mlp():
    return nn.Sequential(nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, 2))


def averaged(**options):
    average = optim.swa_utils.AveragedModel(module := mlp(), **options)
    average.update_parameters(module)
    return average


def tied():
    module = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 3))
    module[1].weight = module[0].weight
    module[0].register_buffer("unsaved", wave(2), persistent=False)
    return module


ROWS = [
    *(
        (f"(wave(2, 3) * 9).to(nove.{name})", TENSOR)
        for name in ("float32", "float64", "float16", "bfloat16", "int64", "int8", "bool")
    ),
    ("wave(2, 3).T[1:]", TENSOR),
    ("then(nn.Parameter(wave(3)), lambda x: x.square().sum().backward())", TENSOR),
    ("nn.Buffer(wave(3), persistent=False)", "it, type(it).__name__, it.persistent"),
    ("nove.Size([2, 3])", "it, it.numel(), type(it) is nove.Size"),
    ("nove.bfloat16", "it is nove.bfloat16"),
    ("nove.device('cuda', 1)", "it == nove.device('cuda:1')"),
    ("nove.channels_last", "it is nove.channels_last"),
    ("nove.finfo(nove.float16), nove.iinfo(nove.int8)", "it[0].eps, it[1].max"),
    (
        "nove.Generator().manual_seed(3)",
        "nove.rand(3, generator=it), it.initial_seed(), it.get_state()",
    ),
    ("nove.MismatchError('lacks', ['a'])", "str(it), it.missing"),
    ("tied().state_dict()", "it"),
    ("tied().store", "it.name, dict(it.state_dict())"),
    (
        "then(nove.ParamStore('own'), lambda s: s.set_buffer('a', wave(2)))",
        "it.name, it.buffers['a']",
    ),
    ("(m := tied()).store.transfer(m.state_dict())", "it.loaded, it.missing"),
    ("tied()", "trained(it, ids(4)), it[0].weight is it[1].weight, it[0].unsaved"),
    ("then(nn.BatchNorm1d(2), lambda m: m.store.freeze())", "trained(it, wave(3, 2))"),
    ("then(nn.Identity(), lambda m: m.register_forward_pre_hook(is_))", "it(wave(1))"),
    *each("nn.", PLAIN, "trained(it, wave(2, 4, 4))"),
    *(
        row
        for n in (1, 2, 3)
        for row in each("nn.", SPATIAL.replace("{}", str(n)), f"trained(it, wave{(2,) * (n + 2)})")
    ),
    *(
        (f"nn.{kind}Pad{n}d(1)", "it(wave(1, 2, 2))")
        for kind in ("Zero", "Reflection", "Replication")
        for n in (1, 2)
    ),
    *each("nn.", "PixelShuffle(2) PixelUnshuffle(2)", "it(wave(4, 2, 2))"),
    *each("nn.", "RNNCell(4,2) GRUCell(4,2) LSTMCell(4,2)", "trained(it, wave(2, 4))"),
    *each("nn.", PAIRED, "trained(it, wave(3, 4).abs(), wave(3, 4).square())"),
    *each("nn.", "NLLLoss() CrossEntropyLoss(wave(3).abs())", "it(wave(4, 3), ids(4))"),
    ("nn.Embedding(3, 2, padding_idx=0)", "trained(it, ids(4))"),
    ("nn.MultiheadAttention(4, 2)", "trained(it, *[wave(3, 4)] * 3)"),
    ("nn.ModuleList([nn.Linear(2, 2)])", "it[0](wave(2)), len(it)"),
    ("nn.ModuleDict({'a': nn.Linear(2, 2)})", "it['a'](wave(2)), list(it)"),
    ("nn.ParameterList([wave(2)])", "list(it), it.state_dict()"),
    ("nn.ParameterDict({'a': wave(2)})", "it['a'], it.state_dict()"),
    ("nn.utils.rnn.pack_sequence([wave(3), wave(2)])", "nn.utils.rnn.pad_packed_sequence(it)"),
    *(
        (f"altered(mlp(), {kind!r}, {patterns!r})", "trained(it, wave(2, 64))")
        for kind in (None, "int8", "nf4", "sf4")
        for patterns in (None, "0")
    ),
    ("altered(mlp(), None, '0').eval()", "(nn.lora.merge(it), trained(it, wave(2, 64)))[1]"),
    *((f"model({name!r})", "trained(it, ids(1, 3))") for name in released.configs.TEXT),
    ("altered(model('llama'), 'int8', '*.q_proj')", "trained(it, ids(1, 3))"),
    ("altered(model('gpt2'), None, '*.c_attn')", "trained(it, ids(1, 3))"),
    *(
        (f"model('rwkv', version={n}, num_hidden_layers=2)", "trained(it, ids(1, 3))")
        for n in (4, 5, 6, 7)
    ),
    *(
        (f"model('resnet', architecture={name!r}, model_args=STAGES).eval()", using)
        for name in ("resnet18", "resnet50")
        for using in ["it(x := wave(1, 3, 32, 32)), it.forward_features(x), list(it.state_dict())"]
    ),
    *(
        (f"under_way({name!r})", "stepped(it)")
        for name in ("Adadelta", "Adagrad", "Adam", "AdamW", "Muon", "RMSprop")
    ),
    ("under_way('SGD', momentum=0.9)", "stepped(it), list(it.state_dict()['state'][0])"),
    *((f"under_way('AdamW', {making!r})", "stepped(*it)") for making in SCHEDULES.split()),
    ("under_way('Adam', 'ReduceLROnPlateau(o, patience=3)', 1)", "stepped(*it, 1)"),
    *(
        (
            f"averaged({fn})",
            "it.update_parameters(it.module), it(wave(64)), it.n_averaged",
        )
        for fn in ("", "multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn()")
    ),
    (
        "nove.amp.GradScaler('cpu', 4.0), under_way('Adam')",
        "it[0].scale(wave(2)), it[0].step(it[1]), it[0].update(), it[0].get_scale()",
    ),
    *each("", "pairs() data.Subset(pairs(),[3,1]) pairs()+pairs()", "len(it), it[1]"),
    *each("data.", SAMPLERS, "len(it), list(it)"),
    ("distributed.DistributedSampler(range(5), 2, 1)", "it.set_epoch(1), list(it)"),
    *(
        (f"data.{name}('.', False)", "len(it), it[0][0].sum(), it[0][1], it.classes, it.targets")
        for name in ("MNIST", "FashionMNIST", "CIFAR10", "CIFAR100")
    ),
    ("data.ImageFolder('images')", "len(it), it.class_to_idx, it.targets"),
    *each("data.transforms.", TRANSFORMS, "it(wave(1, 4, 4))"),
    ("data.transforms.ToTensor()", "it(np.arange(12, dtype='uint8').reshape(2, 2, 3))"),
    *each("train.", "Accuracy(2) F1() ConfusionMatrix()", SCORE),
    *each("train.", "Accuracy() F1()", "fitted(metrics=[it])"),
    (
        "train.EarlyStopping(patience=2)",
        "isinstance(it, nove.train.Callback), fitted(callbacks=[it])",
    ),
    ("distributed.DistributedDataParallel(mlp())", "it(wave(64)), list(it.state_dict())"),
    (
        "distributed.ZeroRedundancyOptimizer(nn.Linear(2, 2).parameters(), optim.Adam)",
        "stepped(it)",
    ),
    ("nove.text.Usage(1, 2, 3, 0.5, 0.25)", "it.total_tokens"),
    ("nove.text.Completion('a', [1], 'stop', None, 3)", "it.text, it.tokens"),
    ("nove.text.Choice('a', 0, 2.0, -1.0)", "it.text, it.perplexity"),
]


def trainer(epochs, **options):
    module = nn.Linear(2, 3)
    optimizer = optim.Adam(module.parameters(), lr=0.1)
    options |= {"scheduler": optim.lr_scheduler.StepLR(optimizer, 2), "progress": False}
    made = nove.Trainer(module, optimizer, nn.CrossEntropyLoss(), **options)
    if epochs:
        made.fit(released.batches(), released.batches(), epochs=epochs)
    return made


def checkpointer(name, *steps):
    with nove.Checkpointer(name, {"model": mlp()}, keep=2, best="loss") as made:
        for step in steps:
            made.save(step, {"loss": 1.0})
    return made


def letters():
    return Tokenizer(WordLevel({letter: n for n, letter in enumerate("abcde")}, "a"))


def pipeline(family="gpt2", **options):
    changes = {"num_hidden_layers": 2} if family == "rwkv" else {}
    return nove.text.Pipeline(model(family, **changes), letters(), **options)


def runtime():
    return then(nove.text.Runtime(), lambda made: made.reload(model("gpt2"), letters()))


def profiled():
    with nove.profile() as made:
        wave(2).exp()
    return made


def scaled():
    scaler, optimizer = nove.amp.GradScaler("cpu", 4.0), under_way("Adam")
    scaler.scale(wave(2)), scaler.step(optimizer), scaler.update()
    return scaler, optimizer


def part_way(loader):
    next(iter(loader))
    return loader


def raised(action):
    try:
        action()
    except nove.errors.NoveError as error:
        return error


OPTIONS = "metrics=[train.Accuracy()], callbacks=[train.EarlyStopping()], accumulate=2, clip_norm=1"
RELOAD = "it.load_state_dict(it.state_dict())"
ZERO = "distributed.ZeroRedundancyOptimizer(nn.Linear(2, 2).parameters(), optim.Adam)"
ROWS_IN_USE = [
    *(
        (f"trainer({arguments})", "goes_on(it)")
        for arguments in (
            "0", "1", f"1, {OPTIONS}", "0, folder='a'", "1, folder='b', save_every=1",
            "1, scaler=nove.amp.GradScaler('cpu', 4.0), scheduler_interval='epoch'",
        )
    ),
    *(
        (making, "it.save(5, {'loss': 0.5}).name, it.restore('best'), it.close()")
        for making in ("checkpointer('c')", "checkpointer('d', 1)")
    ),
    *(
        (f"then(pipeline({name!r}).session(), lambda s: s.feed('b'))", "it.tokens, it.feed('c')")
        for name in ("gpt2", "llama", "rwkv")
    ),
    ("pipeline('llama', dtype=nove.bfloat16).model", "it(ids(1, 3))"),
    ("then(pipeline('phi'), lambda p: p.generate('b', max_tokens=2)).model", "it(ids(1, 3))"),
    ("pipeline().generate('b', max_tokens=2, seed=1)", "it.tokens, it.usage.total_tokens"),
    ("pipeline().choose('b', ['c', 'd'])", "[each.position for each in it]"),
    ("runtime().info()", "it.max_batch"),
    ("runtime().state('a')", "it.tokens, it.clone().tokens, it.id, it.save('state') and None"),
    ("part_way(data.DataLoader(pairs(), 2, shuffle=True))", f"{RELOAD}, list(it)"),
    ("then(data.DataLoader(pairs(), 2, num_workers=1), list)", "list(it)"),
    ("data.random_split(pairs(), [2, 3])", "[list(part) for part in it]"),
    ("data.transforms.Resize(3, data.transforms.InterpolationMode.BICUBIC)", "it(wave(1, 4, 4))"),
    ("(m := nn.Identity(), m.register_forward_hook(slice))", "it[1].remove(), it[0](wave(2))"),
    ("wave(2).requires_grad_().register_hook(abs)", "it.remove()"),
    ("then(mlp(), lambda m: m.store.register_load_hook(is_))", RELOAD),
    ("(m := mlp()).load_state_dict(m.state_dict())", "it.missing_keys"),
    ("mlp()[0].store.params", "list(it.items())"),
    ("mlp().forward", "it(wave(64))"),
    ("wave(3).add", "it(1)"),
    ("wave(2, 3).max(1)", "it.values, it.indices"),
    ("nove.FloatTensor", "it([1, 2])"),
    *each("nove.", "no_grad() enable_grad() inference_mode()", "it(nove.is_grad_enabled)()"),
    ("nove.autocast('cpu', nove.bfloat16)", "it(nove.mm)(wave(2, 2), wave(2, 2))"),
    ("nove.autograd.detect_anomaly()", "it.__enter__() and None, it.__exit__(None, None, None)"),
    ("profiled()", "it.ops['exp'].calls, 'exp' in str(it)"),
    ("distributed.ReduceOp.MAX", "it is nove.distributed.ReduceOp.MAX"),
    ("raised(lambda: mlp().load_state_dict({}))", "it.missing"),
    ("raised(lambda: wave(2) @ wave(3))", "str(it), isinstance(it, nove.errors.ShapeError)"),
    ("nn.TransformerEncoderLayer(4, 2, 4, activation=nove.tanh)", "trained(it, wave(2, 4, 4))"),
    (f"then({ZERO}, stepped)", "stepped(it)"),
    ("scaled()", "it[0].scale(wave(2)), it[0].step(it[1]), it[0].update()"),
]  # fmt: skip


def write_data_sets():
    files = {
        "t10k-images-idx3-ubyte": struct.pack(">4I", 2051, 1, 28, 28) + bytes([7] * 784),
        "t10k-labels-idx1-ubyte": struct.pack(">2I", 2049, 1) + bytes([1]),
        "test_batch.bin": bytes([1] * 3073),
        "test.bin": bytes([1] * 3074),
        "batches.meta.txt": b"a\nb\n",
        "fine_label_names.txt": b"a\nb\n",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    Path("images/a").mkdir(parents=True)
    Image.new("RGB", (2, 2)).save("images/a/0.png")


def make(expression):
    """The object of a row."""
    return eval(expression, {**globals(), "distributed": distributed, "train": train, "is_": is_})


def write_pickles(path, rows):
    """`index.json` has what made `N.pickle`, a use of it, and the result of that use."""
    index = []
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for number, (making, using) in enumerate(rows):
            nove.manual_seed(number)
            with mock.patch.object(Path, "absolute", lambda path: path):  # a folder stays relative
                archive.writestr(f"{number}.pickle", saved := pickle.dumps(make(making)))
            with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
                result = use(using, pickle.loads(saved))
            index.append(
                [making, using, [float(f"{x:.6g}") if type(x) is float else x for x in result]]
            )
        archive.writestr("index.json", json.dumps(index))


def pickled_name_lines():
    """Each public class, function and method, and the module and name in a pickle of it."""
    for name in (each.split("\t")[0] for each in name_lines()):
        if inspect.isfunction(thing := find(name)) or inspect.isclass(thing):
            with contextlib.suppress(pickle.PicklingError, AttributeError):
                pickle.dumps(thing)
                yield f"{name}\t{thing.__module__}\t{thing.__qualname__}"


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for name, lines in ("public_names", name_lines()), ("pickled_names", pickled_name_lines()):
        with open(folder / f"{name}.tsv", "x", encoding="utf-8") as file:
            file.writelines(f"{each}\n" for each in lines)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_data_sets()
        write_pickles(folder / "pickles.zip", ROWS)
        write_pickles(folder / "pickles_in_use.zip", ROWS_IN_USE)
