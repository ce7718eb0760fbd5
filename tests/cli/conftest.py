import json
from dataclasses import dataclass

import pytest

from lanework.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)

    def assert_failed(self, status, cause):
        assert self.status == status, self.stderr
        (line,) = self.stderr.splitlines()
        assert line.startswith("lanework: error: ")
        assert cause in line


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LANEWORK_DEBUG", raising=False)
    monkeypatch.delenv("LANEWORK_DEVICE", raising=False)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
