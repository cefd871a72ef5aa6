"""Times rivals in turn, so that each ratio comes from one run on one machine."""

import statistics
import time

import pytest
from corpus_folder import shared_or_skip

_LINES = pytest.StashKey[list]()


def _median_seconds(call, budget):
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < budget:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


class Table:
    """Collects the lines that are printed at the end."""

    def __init__(self, request):
        self.timed = not request.config.getoption("benchmark_disable")
        self._name = request.node.name.removeprefix("test_")
        self._lines = request.config.stash.setdefault(_LINES, [])

    def note(self, text):
        if self.timed:
            self._lines.append(f"{self._name:52} {text}")

    def seconds(self, *calls, budget=0.15):
        """For each call, the best of three medians."""
        if not self.timed:
            return [_median_seconds(call, 0) for call in calls]
        rounds = [[_median_seconds(call, budget) for call in calls] for _ in range(3)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def versus(self, ours, rival, *theirs):
        """The rival is taken at the fastest of its forms."""
        mine, *others = self.seconds(ours, *theirs)
        self.note(f"ttsim {mine * 1e3:9.3f} ms   {rival} {min(others) * 1e3:9.3f} ms   {min(others) / mine:6.2f}x")


@pytest.fixture
def table(request):
    return Table(request)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    with torch.inference_mode():
        yield torch


@pytest.fixture
def corpus(monkeypatch):
    """The shared corpus's folder, with its reader and its PyTorch models importable."""
    shared = shared_or_skip()
    for folder in ("corpus", "peers"):
        monkeypatch.syspath_prepend(shared / folder)
    return shared / "corpus"


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(_LINES, []):
        terminalreporter.section("ratios")
        for line in lines:
            terminalreporter.line(line)
