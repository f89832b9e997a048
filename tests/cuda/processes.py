"""Tests that need a process of their own on the mock GPU."""

import functools
import subprocess
import sys


def on_mock(*arguments, cudnn="double"):
    """Run Python on the mock, and give its exit status and all that it printed."""
    command = [sys.executable, "-m", "tests.cuda.mock", "--cudnn", cudnn, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def in_new_process(test):
    """Decorator for a test that takes only `card`, and needs a GPU that nothing has used yet."""

    @functools.wraps(test)
    def run(card):
        imports = f"import {test.__module__} as module; from tests.cuda.mock import card"
        status, output = on_mock("-c", f"{imports}; module.{test.__name__}.__wrapped__(card)")
        assert status == 0, output

    return run
