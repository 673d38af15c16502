"""Processes for large analyses, reads and folds: `python -m barcast.service.jobs.analysts` is one.

In a thread, such work would hold the interpreter's lock against live bars, and could not be stopped. A process runs at
a low priority by default, is killed when its client hangs up, and gives its memory back once it has idled for a while.
"""

import asyncio
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from threading import Thread
from typing import IO, Any, Concatenate

from barcast.model.errors import BarcastError
from barcast.service.jobs import background

IDLE_SECONDS = 120
NICENESS = 10


class Analysts[Context]:
    """Each process calls `open_context` once, and passes the result to all its work. Both must be picklable.

    While the server `is_busy`, they leave it a core.
    """

    def __init__(
        self,
        open_context: Callable[[], Context],
        is_busy: Callable[[], bool],
        processes: int = 2,
        niceness: int = NICENESS,
    ) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, str(niceness)]
        self._open_context, self._is_busy, self._turns = open_context, is_busy, asyncio.Semaphore(processes)
        self._idle: dict[Popen[bytes], asyncio.TimerHandle] = {}

    async def run[**P](
        self, work: Callable[Concatenate[Context, P], bytes], /, *args: P.args, **kwargs: P.kwargs
    ) -> bytes:
        async with self._turns:
            process = self._take()
            watching = asyncio.create_task(self._watch(process))
            try:
                outcome = await asyncio.to_thread(_ask, process, (self._open_context, work, args, kwargs))
            except BaseException:
                _end(process)
                raise
            finally:
                watching.cancel()
            self._idle[process] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, process)
        if isinstance(outcome, BarcastError):
            raise outcome
        return outcome

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    async def _watch(self, process: Popen[bytes]) -> None:
        while True:
            background.spare_a_core(process.pid, self._is_busy())
            await asyncio.sleep(0.5)

    def _take(self) -> Popen[bytes]:
        while self._idle:
            process, retirement = self._idle.popitem()  # the one used last, so that the other may retire
            retirement.cancel()
            if process.poll() is None:
                return process
            _end(process)
        return Popen(self._command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)

    def _retire(self, process: Popen[bytes]) -> None:
        self._idle.pop(process).cancel()
        _end(process)


def _end(process: Popen[bytes]) -> None:
    def reap() -> None:
        with suppress(OSError), process:
            pass

    process.kill()
    Thread(target=reap).start()


def _ask(process: Popen[bytes], request: object) -> bytes | BarcastError:
    assert process.stdin and process.stdout
    try:
        _send(process.stdin, request)
        match pickle.load(process.stdout):
            case int(size) if len(reply := process.stdout.read(size)) == size:
                return reply
            case (code, message, status):
                return BarcastError(code, message, status)
            case str(failure):
                raise RuntimeError(f"An analysis failed.\n{failure}")
    except OSError, EOFError, pickle.UnpicklingError:
        pass
    message = "The analysis was cut short, most likely for want of memory: ask for fewer streams or a shorter range."
    raise BarcastError("analysis_failed", message, 503)


def _send(pipe: IO[bytes], message: object, more: bytes = b"") -> None:
    pipe.writelines([pickle.dumps(message), more])
    pipe.flush()


def _listen(pipe: IO[bytes], requests: SimpleQueue[Any]) -> None:
    """The pipe closes however the server ends, and then so does this process, whatever it is doing."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(1)


def main() -> None:
    background.lower_priority(int(sys.argv[1]))
    requests: SimpleQueue[Any] = SimpleQueue()
    reading, writing = background.take_pipes()
    Thread(target=_listen, args=(os.fdopen(reading, "rb"), requests), daemon=True).start()
    context, replies = None, os.fdopen(writing, "wb")
    while True:
        open_context, work, args, kwargs = requests.get()
        try:
            context = context or open_context()
            reply = work(context, *args, **kwargs)
            _send(replies, len(reply), reply)
        except BarcastError as error:
            _send(replies, (error.code, error.message, error.status))
        except MemoryError:
            return
        except Exception:
            _send(replies, traceback.format_exc())


if __name__ == "__main__":
    main()
