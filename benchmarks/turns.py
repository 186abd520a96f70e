"""Keeps each contender in a process of its own, where it works only when its turn comes.

A shared machine's speed drifts from minute to minute. Contenders that take turns, round by round,
all meet the same drift, so their ratios are steadier than their rates.
"""

import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from benchmarks import timing
from benchmarks.workloads import Workload

_ANSWER = "answer: "  # sets our lines apart from whatever a library prints


class Failed(Exception):
    """A contender's process has ended early. The message is the end of its error output."""


class Player:
    """One contender at one workload. Making it starts the process and times the first call."""

    def __init__(
        self, module: str, workload: Workload, scratch: Path, environment: Mapping[str, str]
    ) -> None:
        self._paused: list[psutil.Process] = []
        self._errors = scratch / "errors.txt"
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        photos = [str(path) for path in workload.photos]
        self.first_call_seconds: float = self._ask([module, workload.name, photos, str(scratch)])
        self.rates: list[float] = []
        self.peak_megabytes = 0.0
        self._pause()

    def play_round(self, seconds: float) -> None:
        self._resume()
        rate, self.peak_megabytes = self._ask(seconds)
        self.rates.append(rate)
        self._pause()

    def close(self) -> None:
        self._resume()
        self._process.communicate()

    def _pause(self) -> None:
        """Or its workers would go on with what they have queued, during another's turn."""
        own = psutil.Process(self._process.pid)
        self._paused = [own, *own.children(recursive=True)]
        for process in self._paused:
            process.suspend()

    def _resume(self) -> None:
        while self._paused:
            self._paused.pop().resume()

    def _ask(self, question: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        if self._process.poll() is None:
            print(json.dumps(question), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if _ANSWER in line:
                return json.loads(line.rpartition(_ANSWER)[2])
        self.close()
        raise Failed(self._errors.read_text()[-2000:])


def _answer(value: Any) -> None:
    print(_ANSWER + json.dumps(value), flush=True)


def _play() -> None:
    """The other end of a `Player`."""
    place, name, photos, scratch = json.loads(input())
    module, _, function = place.partition(":")
    contender = importlib.import_module(f"benchmarks.contenders.{module}")
    workload = Workload(name, [Path(photo) for photo in photos])
    work, seconds = timing.start(getattr(contender, function or "prepare")(workload, Path(scratch)))
    _answer(seconds)
    for seconds in map(json.loads, sys.stdin):
        _answer([timing.warm_rate(work, seconds), timing.peak_megabytes()])
    _leave()


def _leave() -> None:
    """Ends at once, since endless pipelines are still running and some would never wind down."""
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


if __name__ == "__main__":
    try:
        _play()
    except Exception:
        traceback.print_exc()
        _leave()
