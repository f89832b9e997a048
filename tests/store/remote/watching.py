from fsspec.implementations.memory import MemoryFileSystem

CHANGES = "pipe_file", "put_file", "cp_file", "rm_file"


def watch(patch, names, around):
    """Have `around(name, path, call)` stand for these requests to memory://."""
    for name in names:

        def request(self, *args, _name=name, _real=None, **kwargs):
            path = args[1] if _name in ("put_file", "cp_file") else args[0]
            return around(_name, path, lambda: _real(self, *args, **kwargs))

        request.__kwdefaults__["_real"] = getattr(MemoryFileSystem, name)
        patch.setattr(MemoryFileSystem, name, request)


def names_under(memory, folder):
    return sorted(name.removeprefix(f"/{folder}/") for name in memory.find(folder))
