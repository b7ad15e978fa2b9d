"""One run of a codec: a new QuickJS runtime each time, so that nothing outlives a frame."""

import re
import time
from functools import cache
from importlib.resources import files
from typing import Any, Final

import quickjs  # type: ignore[import-untyped]
from msgspec import Struct

MAX_MEMORY: Final = 32 << 20
MAX_ANSWER_LENGTH: Final = 1 << 20
_MAX_STACK: Final = 512 << 10
# Each costs time at every frame, so a codec gets only those that its text mentions.
_FACILITIES: Final = {
    "clock.js": re.compile(r"Date|recvTime"),
    "buffer.js": re.compile(r"Buffer\b|TextDecoder|require\b"),
}


class ScriptError(Exception):
    """The script threw, or is not JavaScript. The text is the engine's, with its stack."""


class LimitError(Exception):
    """The script was stopped. The text completes the sentence "it ..."."""


class Program(Struct, frozen=True):
    host: bytes  # bytecode
    codec: bytes


def compile_codec(source: str) -> Program:
    facilities = [name for name, mention in _FACILITIES.items() if mention.search(source)]
    try:
        return Program(_compile_host(*facilities, "entry.js"), _new_context().compile(source))
    except quickjs.JSException as error:
        raise ScriptError(str(error)) from None


def run(program: Program, frame: str, limit: float, *, decode: bool = True) -> str:
    """The host's answer to a frame, both in JSON. `limit` is in seconds of this thread's CPU.

    The engine counts the CPU of all our threads. When it was they that used up the limit, the
    script is run again with a longer one.
    """
    engine_limit = limit
    while True:
        began = time.thread_time()
        try:
            return _run_once(program, frame, engine_limit, decode)
        except quickjs.JSException as error:
            text = str(error)
        if text.startswith(("InternalError: out of memory", "InternalError: string too", "null\n")):
            raise LimitError(f"needed over {MAX_MEMORY >> 20} MiB of memory")
        if not text.startswith("InternalError: interrupted"):
            raise ScriptError(text)
        if time.thread_time() - began >= 0.9 * limit:
            raise LimitError(f"ran for over {limit * 1000:.0f} ms")
        engine_limit *= 2


def _run_once(program: Program, frame: str, limit: float, decode: bool) -> str:
    context = _new_context()
    context.set_time_limit(limit)
    context.set("frame", context.parse_json(frame))
    call = context.eval_bytecode(program.host)
    context.eval_bytecode(program.codec)
    answer = call(decode)
    if type(answer) is not str or len(answer) > MAX_ANSWER_LENGTH:
        raise LimitError(f"returned over {MAX_ANSWER_LENGTH >> 20} MiB")
    return answer


def _new_context() -> Any:
    context = quickjs.Context()
    context.set_memory_limit(MAX_MEMORY)
    context.set_max_stack_size(_MAX_STACK)
    return context


@cache
def _compile_host(*names: str) -> bytes:
    folder = files("waystation.firmware_profiles.javascript") / "host"
    bytecode: bytes = _new_context().compile("".join((folder / n).read_text() for n in names))
    return bytecode
