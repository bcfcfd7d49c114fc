"""One ONNX Runtime session, for a helper process to hold, because some models end the process that runs them.

The helper loads this file alone, so it imports nothing of eqsat.
"""

import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

CPU = "CPUExecutionProvider"


def plain_options(ort: Any, threads: int = 0) -> Any:
    """With ONNX Runtime's own optimizer off, so that a graph runs as it is written."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.graph_optimization_level, options.enable_cpu_mem_arena = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load(ort: Any, model: str | bytes, options: Any, provider: str = CPU) -> Any:
    # Its fallback would print to the standard output, and try the same provider again.
    return ort.InferenceSession(model, options, [*dict.fromkeys([provider, CPU])], enable_fallback=False)


class Server:
    def __init__(self) -> None:
        self.session: Any = None

    def load(self, model: str | bytes, fused: bool) -> list[str]:
        import onnxruntime as ort

        options = plain_options(ort)
        if fused:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.session = load(ort, model, options)
        return [output.name for output in self.session.get_outputs()]

    def footprint(self, path: str, feeds: Mapping[str, Any], threads: int, provider: str) -> tuple[float, float | None]:
        import onnxruntime as ort

        options, start = ort.SessionOptions(), time.perf_counter()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        session, seconds = load(ort, path, options, provider), time.perf_counter() - start
        session.run(None, feeds)
        # The portable `ru_maxrss` starts from the parent's peak.
        status = Path("/proc/self/status")
        peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
        return seconds, int(peak[1]) / 1024 if peak else None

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
