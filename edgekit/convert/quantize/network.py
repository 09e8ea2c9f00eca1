"""Put the quantizing passes together for one network."""

import enum
from collections.abc import Callable

from edgekit.convert.quantize.activity import Activity
from edgekit.convert.quantize.dynamic import dynamic
from edgekit.convert.quantize.equalize import balance, equalize
from edgekit.convert.quantize.integer import integer, quantizations
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.quantize.sensitivity import sensitive
from edgekit.convert.workspace import Workspace
from edgekit.ir.graph import Graph

_INNER_MARGIN = 1.5  # only the inputs' extremes are known from all samples, so inner limits leave more room


class Care(enum.IntEnum):
    """Each adds to the one before."""

    PLAIN = 0  # weights go to their nearest step, and ranges hold every value that was seen
    GPTQ = 1  # rounding errors cancel, and channels are rescaled. The integer scheme also clips its ranges
    MIXED = 2  # the most sensitive layers of the integer scheme keep float activations


def quantize(graph: Graph, scheme: Scheme, care: Care, observe: Callable[[], Activity], workspace: Workspace) -> Graph:
    """`observe` gives the graph's activity, and is called only if that is needed."""
    if scheme is not Scheme.INTEGER:
        graph, patches = balance(graph, observe().patches()) if care else (graph, {})
        return dynamic(graph, scheme, patches, workspace.on_arm)
    activity = observe()
    of_inputs = dict(zip(graph.inputs, activity.calibration.limits, strict=True))
    if care:
        graph = equalize(graph, activity.spreads())
        activity = Activity(graph, activity.calibration, workspace)
    spreads = activity.spreads()
    ranges = {x: spread.clipped() if care else spread.extremes for x, spread in spreads.items()}
    limits = {x: tuple(_INNER_MARGIN * end for end in spread.extremes) for x, spread in spreads.items()}
    floats = sensitive(activity, quantizations(graph, ranges | of_inputs), workspace) if care is Care.MIXED else ()
    return integer(graph, ranges, limits | of_inputs, activity.patches() if care else {}, floats)
