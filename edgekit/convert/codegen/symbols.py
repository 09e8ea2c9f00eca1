"""Give constants and buffers their names in C, and keep the text that defines them."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgekit.convert.codegen import syntax
from edgekit.convert.codegen.memory import Buffer
from edgekit.convert.codegen.schedule import Argument, Call, Element, Fields, Pointer, Results, Struct, Table
from edgekit.convert.codegen.syntax import C_TYPES, render

_MOST_LITERALS = 1 << 20  # a compiler takes over 100 bytes for each, so a larger table is written as a string


class Symbols:
    """Every external symbol starts with `prefix`, so that several models link together."""

    def __init__(self, prefix: str, on_board: bool, buffers: Sequence[Buffer]) -> None:
        self.prefix, self.on_board = prefix, on_board
        self.definitions: list[str] = []  # for the model's own file
        self.files: dict[str, str] = {}
        self.table_bytes = 0
        self._names: Counter[str] = Counter()
        self._tables: dict[tuple[str, str, bytes], str] = {}
        self._structs: dict[Struct, str] = {}
        self.buffers = {buffer: self.name("at", buffer.name) for buffer in buffers}

    def name(self, kind: str, text: str) -> str:
        """A new identifier. The kind keeps users' names apart from C's and the kernels' own."""
        stem = f"{kind}_{syntax.identifier(text)}".rstrip("_")
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}__{self._names[stem]}"

    def _define(self, unit: str, header: str, declaration: str, initializer: str) -> None:
        text = self.files.get(f"{unit}.c") or render("tables.c", on_board=self.on_board)
        if f'#include "{header}"' not in text:
            text += f'#include "{header}"\n'
        self.files[f"{unit}.c"] = f"{text}\n{declaration} EK_ALIGNED = {{\n{initializer}\n}};\n"
        self.definitions.append(f"extern {declaration};")

    def _new_table(self, table: Table, values: np.ndarray) -> str:
        symbol, c_type = self.name(f"{self.prefix}_{table.unit}", table.name), C_TYPES[values.dtype.name]
        if table.record:
            rows = [table.record.initializer % tuple(row) for row in values.tolist()]
            declaration = f"const {table.record.c_type} {symbol}[{len(rows)}]"
            self._define(table.unit, table.record.header, declaration, syntax.wrapped(rows))
        elif values.size > _MOST_LITERALS and not self.on_board:
            declaration = f"const union {{ char bytes[{values.nbytes + 1}]; {c_type} values[{values.size}]; }} {symbol}"
            self._define(self.name(table.unit, "large"), "ek_base.h", declaration, syntax.string_of(values))
            return f"{symbol}.values"
        else:
            items = syntax.literals(values) or ["0"]
            self._define(table.unit, "ek_base.h", f"const {c_type} {symbol}[{len(items)}]", syntax.wrapped(items))
        return symbol

    def table(self, table: Table) -> str:
        """Equal tables are stored once."""
        values = np.ascontiguousarray(table.values)
        key = (
            table.unit,
            table.record.c_type if table.record else values.dtype.name,
            hashlib.sha256(values.data).digest(),
        )
        if key not in self._tables:
            self._tables[key] = self._new_table(table, values)
            self.table_bytes += values.nbytes
        return self._tables[key]

    def _initializer(self, fields: Fields, indent: str = "") -> str:
        inner, lines = indent + "    ", []
        for name, value in fields.items():
            text = self._initializer(value, inner) if isinstance(value, dict) else self.argument(value)
            lines.append(f"{inner}.{name} = {text},\n")
        return "{\n" + "".join(lines) + indent + "}"

    def _struct(self, struct: Struct) -> str:
        if struct not in self._structs:
            self._structs[struct] = symbol = self.name("layer", struct.name)
            self.definitions.append(f"static const {struct.c_type} {symbol} = {self._initializer(struct.fields)};")
        return f"&{self._structs[struct]}"

    def _pointer(self, pointer: Pointer) -> str:
        if isinstance(pointer.base, Table):
            text = self.table(pointer.base)
        else:
            text = f"v + {self.buffers[pointer.base]}"
            text = text if pointer.dtype == "float32" else f"({C_TYPES[pointer.dtype]} *)({text})"
        return f"{text} + {pointer.start}" if pointer.start else text

    def argument(self, value: Argument) -> str:
        match value:
            case None:
                return "NULL"
            case str():
                return value
            case float():
                return syntax.literal(value)
            case Table():
                return self.table(value)
            case Struct():
                return self._struct(value)
            case Pointer():
                return self._pointer(value)
            case Element():
                return f"(float)*({self._pointer(value.pointer)})"
            case Results():
                return f"y + {value.start}" if value.start else "y"
        return str(int(value))

    def call(self, call: Call) -> str:
        return f"{call.function}({', '.join(map(self.argument, call.arguments))})"
