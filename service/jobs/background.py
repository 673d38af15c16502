"""The start of a trainer's process. It imports nothing heavy until it has lowered its priority."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

NICENESS = 5  # a quarter of a core that one ordinary process also wants


def lower_priority(niceness: int) -> None:
    # Windows runs a lower priority only when no higher one can run, so there a busy machine would starve the work.
    if sys.platform != "win32":
        os.nice(niceness)
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # its threads wake without preempting the server


def spare_a_core(pid: int, spare: bool) -> None:
    """Keeps a child off one of this process's cores, or lets it back on.

    Priority alone is not enough: a waking thread may wait a whole tick for a core, and a commit wakes several times.
    """
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        with suppress(OSError):  # it, or a thread of it, has just ended
            for thread in Path(f"/proc/{pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), cores[spare:] or cores)


def take_pipes() -> tuple[int, int]:
    """Moves the parent's pipes off the standard streams, and gives the one to read and the one to write.

    Drivers print; and on Windows a library that inspects standard input as it loads, as NumPy's do, would wait for
    ever behind a thread that is reading it.
    """
    pipes = os.dup(sys.stdin.fileno()), os.dup(sys.stdout.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return pipes


def main() -> None:
    lower_priority(NICENESS)
    assignment = sys.stdin.buffer.readline()
    parent, writing = take_pipes()
    reports = os.fdopen(writing, "w", buffering=1, encoding="utf-8")
    threading.Thread(target=_die_with_parent, args=(parent,), daemon=True).start()

    from barcast.service.jobs import trainer

    trainer.run(assignment, reports)


def _die_with_parent(pipe: int) -> None:
    """The pipe closes however the parent ends."""
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
