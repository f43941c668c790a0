"""Running Python modules against the clock, with their output shown as it comes and kept in a log."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


class Steps:
    """No command outlives `deadline`, a time on the monotonic clock."""

    def __init__(self, log: Path, deadline: float) -> None:
        self.log = log
        self.deadline = deadline

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def say(self, text: str, end: str = "\n") -> None:
        print(text, end=end, flush=True)
        with self.log.open("a", encoding="utf-8") as stream:
            stream.write(text + end)

    def run(
        self, commands: Sequence[Sequence[str]], seconds: float, meanwhile: Callable[[], object] = lambda: None
    ) -> list[bool]:
        """Start the commands at once, and say which succeeded within `seconds`. Their outputs follow in order."""
        end = time.monotonic() + seconds
        passed = []
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            processes = [_start(command, folder / str(number), stack) for number, command in enumerate(commands)]
            for number, (command, process) in enumerate(zip(commands, processes, strict=True)):
                self.say(f"$ python -m {' '.join(command)}")
                with (folder / str(number)).open(encoding="utf-8", errors="replace") as output:
                    while process.poll() is None and time.monotonic() < min(end, self.deadline):
                        self.say(output.read(), end="")
                        meanwhile()
                        time.sleep(0.2)
                    self.say(output.read() + ("out of time\n" if process.poll() is None else ""))
                passed.append(process.returncode == 0)
        return passed


def _start(command: Sequence[str], output: Path, stack: ExitStack) -> subprocess.Popen[bytes]:
    """The process and its workers are killed when `stack` closes."""
    with output.open("wb") as stream:
        arguments = [sys.executable, "-u", "-m", *command]
        process = subprocess.Popen(arguments, cwd=ROOT, stdout=stream, stderr=stream, start_new_session=True)

    @stack.callback
    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    return process
