"""These tests need PyTorch, which the extra `test` does not bring."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]
