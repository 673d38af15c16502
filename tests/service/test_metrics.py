"""The histograms are scraped as prometheus_client's own would be."""

import prometheus_client
from hypothesis import given
from hypothesis import strategies as st

from barcast.service import metrics

BOUNDS = 0.5, 1, 4


def samples(histogram):
    found = (sample for family in histogram.collect() for sample in family.samples)
    return sorted(
        (each.name, *sorted(each.labels.items()), (each.value,)) for each in found if "created" not in each.name
    )


@given(st.lists(st.tuples(st.sampled_from(BOUNDS) | st.floats(0, 9), st.sampled_from("ab"))), st.booleans())
def test_a_histogram_counts_as_the_library_does(values, by_route):
    ours = metrics.Histogram("seconds", "", BOUNDS, ("a", "b") if by_route else ("",))
    metrics.REGISTRY.unregister(ours)
    theirs = prometheus_client.Histogram("seconds", "", ["route"] * by_route, buckets=BOUNDS, registry=None)
    own = {route: theirs.labels(route) if by_route else theirs for route in "ab"}
    for value, route in values:
        ours.observe(value, route * by_route)
        own[route].observe(value)
    assert samples(ours) == samples(theirs)
