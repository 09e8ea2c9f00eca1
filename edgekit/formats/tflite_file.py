"""Parse and write .tflite files. Parsing checks nothing, so LiteRT must have verified the file."""

from typing import Any


def schema() -> Any:
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


def parse(content: bytes) -> Any:
    return schema().ModelT.InitFromPackedBuf(content, 0)


def enum_name(enum: str, value: int) -> str:
    return next((name for name, member in vars(getattr(schema(), enum)).items() if member == value), str(value))


def operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return enum_name("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))


def operator_names(content: bytes) -> list[str]:
    """Each once, in the order of their first use."""
    model = parse(content)
    return list(dict.fromkeys(operator_name(model, op) for graph in model.subgraphs for op in graph.operators or ()))


def serialize(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
