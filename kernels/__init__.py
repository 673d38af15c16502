"""The GPT on an OpenCL device. Nothing here knows of markets."""

import os

# pyopencl reads this on import. Its caches need a writable home; `programs` keeps the binaries instead.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
