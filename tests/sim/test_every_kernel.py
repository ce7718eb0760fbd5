"""The check that the simulator has run the whole library."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

from lanework.runtime.dispatch import Dispatcher
from tests.every_kernel import PACKAGE, library_kernels
from tests.runtime.support import ROOT


def test_the_search_of_the_source_finds_each_kernel_that_was_loaded():
    for name in ("lanework.sparse", "lanework.primitives"):
        importlib.import_module(name)
    modules = [module for name, module in sys.modules.items() if name.startswith("lanework.")]
    kernels = [x for module in modules for x in vars(module).values() if isinstance(x, Dispatcher)]
    codes = [kernel.__wrapped__.__code__ for kernel in kernels]
    places = {f"{Path(code.co_filename).resolve()}:{code.co_firstlineno}" for code in codes}
    assert len(places) > 20
    assert places <= library_kernels().keys()


def test_a_run_that_leaves_out_a_kernel_fails():
    options = ["--device=sim", "--every-kernel", "-k", "test_sum_keeps_the_order and 257"]
    command = [sys.executable, "-m", "pytest", *options, "tests/primitives/test_reductions.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 1
    assert "failed" not in run.stdout
    assert f"{PACKAGE / 'sparse' / 'krylov' / 'recurrence.py'}:" in run.stdout
    assert "no test launches _descend()" in run.stdout
    assert not re.search(r"reducing\.py:\d+: no test launches along_rows", run.stdout)
