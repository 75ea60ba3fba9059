import pytest

from trt_converters._onnx import ops, rules  # noqa: F401  (the built-in rules must be in the copy)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(rules, "RULES", {key: list(found) for key, found in rules.RULES.items()})
