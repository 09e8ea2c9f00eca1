"""Map a schema to what its recipe adds to the general readers."""

from functools import partial

from edgekit.inputs.clahe import equalize
from edgekit.inputs.dialect import PLAIN, Dialect
from edgekit.inputs.flow_names import FLOWS
from edgekit.inputs.images import PixelStep
from edgekit.inputs.schema import Schema


def dialect_of(schema: Schema) -> Dialect:
    return FLOWS if schema.flows else PLAIN


def pixel_step_of(schema: Schema) -> PixelStep | None:
    return None if schema.clahe is None else partial(equalize, clip_limit=schema.clahe)
