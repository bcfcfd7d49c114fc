"""The program of a process that holds one ONNX Runtime session for eqsat. See `process.py` for the other end.

It runs as a script, and imports nothing of eqsat so as to start quickly. Each request on the standard input is a
pickled method name with its arguments. Each reply is a pickled pair of an exception or None, and a result.
"""

import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

IDLE_SECONDS = 5  # without a session, after which the process ends


def plain_options(ort: Any, threads: int = 0) -> Any:
    """With ONNX Runtime's own optimizer off, so that a graph runs as it is written."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.graph_optimization_level, options.enable_cpu_mem_arena = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load(ort: Any, model: str | bytes, options: Any) -> Any:
    # Its fallback would print to the standard output, and try the same provider again.
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class Server:
    def __init__(self) -> None:
        self.session: Any = None
        self.farewell: threading.Timer | None = None

    def reserve(self, path: Sequence[str]) -> None:
        if self.farewell:
            self.farewell.cancel()
            self.farewell.join()  # if it is ending the process already, it does so before the reply
        sys.path[:] = path

    def load(self, model: str | bytes, fused: bool) -> list[str]:
        import onnxruntime as ort

        options = plain_options(ort)
        if fused:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.session = load(ort, model, options)
        return [output.name for output in self.session.get_outputs()]

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> list[Any]:
        import onnxruntime as ort

        options = ort.RunOptions()
        timer = threading.Timer(seconds, setattr, (options, "terminate", True)) if seconds else None
        if timer:
            timer.start()
        try:
            return list(self.session.run(None, feeds, options))
        except Exception:
            if options.terminate:
                raise TimeoutError(f"a run with a Loop did not end in {seconds:.0f} s") from None
            raise
        finally:
            if timer:
                timer.cancel()

    def release(self) -> None:
        self.session = None
        self.farewell = threading.Timer(IDLE_SECONDS, os._exit, [0])
        self.farewell.start()


def serve() -> None:
    server, replies = Server(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the runtime prints must not get among the replies
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply: tuple[Exception | None, Any] = None, getattr(server, method)(*arguments)
        except (TimeoutError, MemoryError) as error:
            reply = error, None
        except Exception as error:  # the other end could not unpickle the runtime's own classes without importing it
            reply = RuntimeError(str(error)), None
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del reply, arguments


if __name__ == "__main__":
    try:
        serve()
    finally:  # eqsat has closed the pipe
        os._exit(0)
