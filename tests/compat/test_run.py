"""`nove run`, in real processes."""

import os
import signal
import sys

import pytest

from tests.distributed.launching import MPIEXEC, ON_THIS_MACHINE

RUN = "-m", "nove", "run"


@pytest.fixture(autouse=True)
def _no_compiler(monkeypatch):
    monkeypatch.setenv("NOVE_KERNELS", "portable")


def test_torch_is_nove_however_it_is_imported(python):
    python("""
        import importlib.util, pickle, sys
        assert "numpy" not in sys.modules and "torch" not in sys.modules
        import torch.nn.functional as F, torch.utils.data, torchvision.transforms as T
        from torch.autograd.gradcheck import gradcheck
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.optim.adamw import AdamW
        import nove, torchvision
        assert torch is nove and torchvision is nove.vision and F is nove.nn.functional
        assert T is nove.vision.transforms and AdamW is nove.optim.AdamW
        assert torch.autograd.gradcheck is gradcheck and callable(gradcheck)
        assert isinstance(torch.nn.BatchNorm2d(1), _BatchNorm)

        class Net(torch.nn.Linear): pass
        assert type(pickle.loads(pickle.dumps(Net(1, 1)))) is Net

        version = torch.__version__
        assert tuple(map(int, version.split("+")[0].split("."))) == (2, 13, 0)
        assert version >= "2.8" and version > (2, 4) and version < "10" and version == "2.13"
        assert version != "2.1.0" and version != None and version.startswith("2.")

        assert not hasattr(torch, "sparse") and importlib.util.find_spec("torch.sparse") is None
        assert importlib.util.find_spec("torch.optim.lr_scheduler")
        for line in "import torch.sparse", "from torch import sparse", "import torch.sparse.x":
            try:
                exec(line)
            except ImportError as error:
                assert "dense" in str(error) and "Coming from PyTorch" in str(error)
            else:
                raise AssertionError(line)
    """)


SAME = """
    import atexit, sys
    print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sys.flags)
    atexit.register(print, "at exit")
    if "--fail" in sys.argv:
        (lambda: 1 / 0)()
    sys.exit(7)
"""


@pytest.mark.parametrize(
    "words", [["script.py", "-m", "--help", "--", "a b"], ["-u", "-m", "script", "--fail", "-u"]]
)
def test_a_script_meets_what_it_would_under_python(python, words):
    plain, ours = (python(SAME, *start, *words, succeeds=False) for start in ((), RUN))
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


def test_a_signal_reaches_the_script_itself(python):
    result = python("import signal; signal.raise_signal(signal.SIGTERM)", succeeds=False)
    assert result.returncode == -signal.SIGTERM


def test_workers_and_child_programs_get_nove(python):
    python("""
        import multiprocessing, subprocess, sys
        import torch
        from torch.utils.data import DataLoader

        def library(_=None):
            return torch.__name__

        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply(library) == "nove"
            options = dict(num_workers=1, multiprocessing_context="spawn", collate_fn=library)
            assert list(DataLoader([0], **options)) == ["nove"]
            subprocess.check_call([sys.executable, "-c", "import torch; torch.ParamStore"])
    """)


def test_the_users_own_sitecustomize_still_runs(python, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    python("import sys, torch; assert sys.modules['sitecustomize'].MINE and torch.ParamStore")


def test_a_missing_method_comes_with_advice(python):
    error = python("import torch; torch.ones(1).to_sparse()", succeeds=False).stderr
    assert "Use dense tensors" in error and "Coming from PyTorch" in error


@pytest.mark.parametrize("words", [[], ["absent.py"], ["-I", "script.py"], ["-m"]])
def test_a_bad_command_line_is_one_line(python, words):
    result = python("", *RUN, *words, succeeds=False)
    assert result.returncode == 2
    assert result.stderr.startswith("nove: ") and result.stderr.count("\n") == 1


@pytest.mark.skipif(not MPIEXEC.exists(), reason="MPICH is not installed")
def test_under_mpiexec_a_script_finds_torchruns_variables(python, monkeypatch):
    for name, value in ON_THIS_MACHINE.items():
        monkeypatch.setenv(name, value)
    source = """
        import os, torch, torch.distributed as dist
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        dist.init_process_group("gloo", rank=rank, world_size=size)
        total = torch.tensor(int(os.environ["LOCAL_RANK"]) + 1)
        dist.all_reduce(total)
        assert total == 3
    """
    command = [str(MPIEXEC), "-launcher", "fork", "-n", "2", sys.executable, *RUN, "script.py"]
    python(source, "-c", f"import os; os.execv({command[0]!r}, {command!r})")
