"""Check what a caller passes as `x` against a schema and flatten it for the generated C."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.inputs import images
from edgekit.inputs.schema import UNSEEN, Column, Schema, Shape, TypeRule, join, match_labels

if TYPE_CHECKING:
    import pandas as pd


def flatten(x: object, schema: Schema) -> tuple[np.ndarray, bool]:
    """float32 or float64 rows, one per sample, and whether `x` had a batch axis."""
    if schema.image and (pictures := _pictures(x, schema)):
        return pictures
    given = [x] if len(schema.shapes) == 1 else x
    if not isinstance(given, list | tuple) or len(given) != len(schema.shapes):
        raise InputError(f"the model has {len(schema.shapes)} inputs: pass a list with shapes {schema.shapes}")
    parts = [_numeric(part, schema) for part in given]
    for i, (scale, zero) in enumerate(schema.quantization):
        if getattr(given[i], "dtype", None) == np.int8:
            parts[i] = (parts[i] - zero) * scale
    leading = {_batch_shape(part, shape) for part, shape in zip(parts, schema.shapes, strict=True)}
    if len(leading) > 1:
        raise InputError(f"the inputs differ in their number of samples: {listing(p.shape for p in parts)}")
    batched = bool(leading.pop())
    return join(parts if batched else [part[None] for part in parts]), batched


def _pictures(x: object, schema: Schema) -> tuple[np.ndarray, bool] | None:
    """Prepared as in training. None for an empty batch."""
    from edgekit.inputs.hooks import pixel_step_of  # not needed to load a bundle

    step = pixel_step_of(schema)
    (shape,) = schema.shapes
    is_pixels = getattr(x, "dtype", None) in (np.uint8, np.uint16) and not _has_mask(x)
    array = np.asarray(x) if is_pixels else _numeric(x, schema)
    fits = array.shape[-3:] == shape or (shape[2] == 1 and array.shape[-2:] == shape[:2])
    if not array.size:
        return None
    if fits and step is None:
        batched = bool(_batch_shape(array, shape))
        checked = [images.in_byte_range(picture) for picture in (array if batched else [array])]
        return join([np.array(checked, np.float32)]), batched
    grey = array.ndim == 2 and min(array.shape) > 4 and array.shape[1] != schema.size
    if not grey and not (array.ndim in (3, 4) and array.shape[-1] in (1, 3, 4)):
        _batch_shape(array, shape)  # refuses every shape but one with a needless last axis
        array = array[..., 0]
    batch = array if array.ndim == 4 else [array]
    prepared = [images.prepare(picture, shape, step) for picture in batch]
    return join([np.array(prepared, np.float32)]), array.ndim == 4


def _batch_shape(part: np.ndarray, shape: Shape) -> Shape:
    """A last axis of one channel may be left out or added."""
    other = shape[:-1] if shape[-1:] == (1,) else (*shape, 1)
    for sample in (shape, other):
        if part.shape == sample:
            return ()
        if part.ndim and part.shape[1:] == sample:
            return part.shape[:1]
    raise InputError(f"the model takes a sample of shape {shape} or a batch of them, not shape {part.shape}")


def _numeric(x: Any, schema: Schema) -> np.ndarray:
    columns = schema.columns
    has_text = any(column.categories is not None for column in columns)
    if isinstance(x, dict):
        x = [x[key] if key is not None else 0 for key in _by_name(list(x), columns)]
    elif hasattr(x, "iloc"):
        x = _from_pandas(x, columns)
    elif _has_mask(x):
        x = _unmasked(x)
    elif hasattr(x, "toarray"):
        raise InputError("sparse matrices are not taken, since libraries differ on their zeros; pass an array")
    try:
        # In an array of numbers, text columns already hold their codes.
        array = np.asarray(x, dtype=object if has_text and not isinstance(x, np.ndarray) else None)
        if array.dtype.kind in "OU" and array.shape[-1:] == (len(columns),):
            array = _encode_columns(array, schema)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float32 if array.dtype.type is np.float32 else np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the input is not an array of numbers: {error}") from None


def _has_mask(x: object) -> bool:
    """Asked without importing numpy.ma, which takes longer than a first answer."""
    return hasattr(x, "filled") or (isinstance(x, list | tuple) and bool(x) and _has_mask(x[0]))


def _unmasked(x: object) -> np.ndarray:
    masked: np.ma.MaskedArray = np.ma.asarray(x)
    data = masked.data.astype(object) if masked.dtype.kind in "US" else masked.data  # or NaN would become text
    return np.where(np.ma.getmaskarray(masked), np.nan, data)


def _encode_columns(cells: np.ndarray, schema: Schema) -> np.ndarray:
    """A category in another spelling is a new one, as it is to scikit-learn, unless the dialect says otherwise."""
    from edgekit.inputs.hooks import dialect_of  # not needed to load a bundle

    forgiving = dialect_of(schema).loose_categories
    values = np.zeros(cells.shape)
    for i, column in enumerate(schema.columns):
        if column.unused:
            continue
        if column.categories is None:
            values[..., i] = cells[..., i].astype(float)
        else:
            values[..., i] = encode(cells[..., i], column.categories, forgiving)
    return values


def _by_name(given: list[Hashable], columns: Sequence[Column]) -> list[Hashable]:
    """The caller's name for each column; None for one that is unused."""
    if not columns or not columns[0].name:
        raise InputError("this model has no column names; pass its values in order")
    order = match_labels([column.name for column in columns], given).tolist()
    counts = Counter(given)
    used = [(c.name, at) for c, at in zip(columns, order, strict=True) if not c.unused]
    if repeated := [name for name, at in used if at >= 0 and counts[given[at]] > 1]:
        raise InputError(f"the input has several columns called {listing(repeated)}; keep one")
    if missing := [name for name, at in used if at < 0]:
        raise InputError(f"the input lacks the column(s) {listing(missing)}")
    return [None if c.unused else given[at] for c, at in zip(columns, order, strict=True)]


def _positions(given: list[Hashable], columns: Sequence[Column]) -> list[int | None] | None:
    """Where each column is among a frame's; None for one that is absent. No list at all if they go by order."""
    if not (columns and columns[0].name and any(isinstance(name, str) for name in given)):
        return None
    named = _by_name(given, columns)
    found = [column.name if name is None else name for name, column in zip(named, columns, strict=True)]
    return [given.index(name) if name in given else None for name in found]


def _from_pandas(x: "pd.DataFrame | pd.Series", columns: Sequence[Column]) -> np.ndarray:
    if order := _positions(list(x.columns if x.ndim == 2 else x.index), columns):
        order = [None if column.unused else at for at, column in zip(order, columns, strict=True)]
        filler = next(at for at in order if at is not None)
        x = x.take([filler if at is None else at for at in order], axis=x.ndim - 1)
    array = x.to_numpy(object if any(column.categories is not None for column in columns) else None)
    return np.where(x.isna(), np.nan, array) if array.dtype == object else array


def as_fitted(frame: "pd.DataFrame", columns: Sequence[Column]) -> "pd.DataFrame":
    """A DataFrame with the model's columns in the model's order, their values and types unchanged."""
    if not (order := _positions(list(frame.columns), columns)):
        return frame
    taken = frame.take([at or 0 for at in order], axis=1).set_axis([column.name for column in columns], axis=1)
    return taken.assign(**{c.name: 0.0 for c, at in zip(columns, order, strict=True) if at is None})


def narrow_columns(x: Any, columns: Sequence[Column], rules: Sequence[TypeRule]) -> np.ndarray | None:
    """Which columns of a DataFrame the source computes in float32; None where the type of the rows tells it."""
    if not rules or not hasattr(x, "columns") or not any(dtype == np.float32 for dtype in x.dtypes):
        return None
    dtypes = list(as_fitted(x[:0], columns).dtypes)
    narrow = np.zeros(len(dtypes), bool)
    for group in {group for rule in rules for group in rule}:
        types = {dtypes[i] for i in group}
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
            narrow[list(group)] |= np.result_type(*types) == np.float32
    return narrow


def encode(cells: np.ndarray, categories: Sequence[str], forgiving: bool) -> np.ndarray:
    """Category codes: NaN for a missing value and UNSEEN for a new one. If `forgiving`, blank text is missing."""
    values = cells.ravel().tolist()
    found = list(dict.fromkeys(values))
    codes: dict[Hashable, float] = {}
    for cell, code in zip(found, match_labels(found, categories, forgiving).tolist(), strict=True):
        is_missing = cell is None or cell != cell or (forgiving and not str(cell).strip())
        if code >= 0:
            codes[cell] = code
        else:
            codes[cell] = np.nan if is_missing else UNSEEN
    return np.array([codes[cell] for cell in values], dtype=float).reshape(cells.shape)
