"""The real server, but every OpenCL launch fails while the file named by DEVICE_FAULT exists."""

import os
from pathlib import Path

import pyopencl as cl

launch = cl.enqueue_nd_range_kernel


def failing(queue, kernel, *arguments, **more):
    if Path(os.environ["DEVICE_FAULT"]).exists():
        return launch(queue, kernel, (3,), (2,))  # the runtime's own error: 2 does not divide 3
    return launch(queue, kernel, *arguments, **more)


if __name__ == "__main__":
    cl.enqueue_nd_range_kernel = failing
    from barcast.service.cli import main

    main()
