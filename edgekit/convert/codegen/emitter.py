"""Write a schedule as C."""

from dataclasses import dataclass, replace
from typing import Any

from edgekit.convert.codegen import columns, memory
from edgekit.convert.codegen.schedule import Ballot, Branches, Call, Prepare, Results, Schedule, Statement, Walk
from edgekit.convert.codegen.symbols import Symbols
from edgekit.convert.codegen.syntax import C_TYPES, kernel_headers, macros, render
from edgekit.formats import program
from edgekit.formats.program import Program
from edgekit.ir import ops, printer

_BLOCK_SCORES = 64  # at most, since a block of rows keeps its sums on the stack
_MOST_TOGETHER = 1 << 15  # floats in a context. Several larger ones would push each other out of the second cache


@dataclass(frozen=True)
class Code:
    files: dict[str, str]
    program: Program  # without libraries as yet
    schedule: Schedule

    @property
    def plain_files(self) -> dict[str, str]:
        """Without the part that only the Python runtime calls."""
        return {name: text for name, text in self.files.items() if name != "library.c"}


def _prepare(symbols: Symbols, schedule: Schedule, statement: Prepare) -> str:
    """The caller's sample is read in the type that it came in, since the source computes in that type."""
    text, y = macros("statements.c"), symbols.argument(statement.y)
    narrow = columns.function(symbols, statement, "float32")
    if not isinstance(statement.x, int):
        return text.refuse_if(f"{narrow}({symbols.argument(statement.x)}, {y})")
    if schedule.board:
        return text.prepare_floats(narrow, statement.x, y)
    wide = columns.function(symbols, statement, "float64")
    mixed = columns.mixed_function(symbols, statement, schedule.pipeline.type_rules)
    return text.prepare_any(symbols.prefix.upper(), narrow, wide, mixed, statement.x, y)


def _branches(symbols: Symbols, statement: Branches) -> str:
    from edgekit.convert.codegen.m2cgen_trees import branches

    name, x = f"{symbols.prefix}_{statement.unit}", statement.x
    code = branches(name, statement.trees, symbols.call(statement.link), symbols.on_board)
    symbols.files[f"{statement.unit}_m2cgen.c"] = code + "\n"
    symbols.definitions.append(f"void {name}(const {C_TYPES[x.dtype]} *x, float *y);")
    return symbols.call(Call(name, (x, statement.y))) + ";"


def _walk_parts(symbols: Symbols, walk: Walk) -> dict[str, Any]:
    keys, trees, link = list(map(symbols.call, walk.keys)), symbols.call(walk.trees), symbols.call(walk.link)
    return {"scores": walk.scores, "keys": keys, "trees": trees, "link": link}


def _statement(symbols: Symbols, schedule: Schedule, statement: Statement) -> str:
    text = macros("statements.c")
    match statement:
        case Call():
            return text.refuse_if(symbols.call(statement)) if statement.refuses else symbols.call(statement) + ";"
        case Prepare():
            return _prepare(symbols, schedule, statement)
        case Walk():
            return text.walk(**_walk_parts(symbols, statement))
        case Branches():
            return _branches(symbols, statement)
        case Ballot():
            return text.ballot(symbols.prefix.upper(), symbols.call(statement.cast), statement)


def _block_walk(symbols: Symbols, schedule: Schedule) -> dict[str, Any] | None:
    """Where a pipeline is nothing but features and trees, a batch walks them in blocks of rows."""
    if schedule.board or len(schedule.operations) != 2 or schedule.networks:
        return None
    walk = schedule.operations[1].statements[0]
    if not isinstance(walk, Walk) or walk.scores > _BLOCK_SCORES:
        return None
    into_results = replace(walk.link, arguments=(*walk.link.arguments[:-1], Results()))
    return _walk_parts(symbols, replace(walk, link=into_results))


def _together(symbols: Symbols, schedule: Schedule) -> dict[int, str]:
    """By operation, the calls in which the samples of a batch share the weights."""
    if len(schedule.pipeline.members) > 1 or memory.extent(schedule.offsets) > _MOST_TOGETHER:
        return {}
    return {i: symbols.call(each.together) for i, each in enumerate(schedule.operations) if each.together}


def _program(schedule: Schedule, operations: list[program.Operation]) -> Program:
    pipeline = schedule.pipeline
    return Program(
        context_bytes=4 * memory.extent(schedule.offsets),
        libraries=(),
        networks=schedule.networks,
        native=not pipeline.graph.ops_of(ops.External),
        operations=tuple(operations),
        members=len(pipeline.members),
        voters=next((vote.names for vote in pipeline.graph.ops_of(ops.Vote)), ()),
        stops_early=len(pipeline.members) > 1,
        takes_float64=not schedule.board,
        type_rules=() if schedule.board else pipeline.type_rules,
    )


def emit(schedule: Schedule, prefix: str = "model") -> Code:
    """`prefix` starts every external symbol, and names the header and the main file."""
    symbols, bodies, operations = Symbols(prefix, bool(schedule.board), list(schedule.offsets)), [], []
    for operation in schedule.operations:
        before = symbols.table_bytes
        bodies.append("\n".join(_statement(symbols, schedule, each).strip() for each in operation.statements))
        operations.append(program.Operation(operation.title, operation.stage, symbols.table_bytes - before))
    values = {
        "name": prefix,
        "NAME": prefix.upper(),
        "schedule": schedule,
        "symbols": symbols,
        "bodies": bodies,
        "steps": range(2 * len(schedule.networks) + 1),
        "walk": _block_walk(symbols, schedule),
        "together": _together(symbols, schedule),
        "program": (described := _program(schedule, operations)),
        "schema": schedule.pipeline.schema,
        "task": schedule.pipeline.task,
        "stages": printer.stages(schedule.pipeline),
        "c_types": C_TYPES,
    }
    templates = {f"{prefix}.h": "model.h", f"{prefix}.c": "model.c", "library.c": "library.c"}
    files = {name: render(template, **values).rstrip() + "\n" for name, template in templates.items()} | symbols.files
    return Code(files | kernel_headers(list(files.values())), described, schedule)
