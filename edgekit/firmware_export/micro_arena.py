"""Print the smallest arena in which TFLite Micro runs the model on standard input, or 0.

A program of its own, with a child for each try, because an arena that is too small can crash the interpreter.
"""

import os
import sys

_LARGEST = 1 << 27


def main() -> None:
    from tflite_micro.python.tflite_micro import runtime

    content = sys.stdin.buffer.read()

    def works(arena: int) -> bool:
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        status = 1
        try:
            runtime.Interpreter.from_bytes(content, arena_size=arena).invoke()
            status = 0
        finally:
            os._exit(status)

    low = 0
    high = _LARGEST if works(_LARGEST) else 0
    while high - low > 16:
        middle = (low + high) // 2
        low, high = (low, middle) if works(middle) else (middle, high)
    print(high)


if __name__ == "__main__":
    main()
