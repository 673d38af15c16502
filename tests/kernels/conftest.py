import pytest

from barcast.kernels.device import open_device
from tests.kernels.support import CASES, SHAPES, Case, device_of


def guarded(case):
    yield case
    for queue in case.queues:
        queue.check()


@pytest.fixture(params=CASES)
def case(request):
    runtime, form, shape = request.param.split("-")
    yield from guarded(Case(device_of(runtime, form), SHAPES[shape]))


@pytest.fixture
def usual():
    """One case, for behaviour that does not depend on the device or the shape."""
    yield from guarded(Case(open_device(), SHAPES["awkward"]))
