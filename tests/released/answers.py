import pytest


def assert_holds(now, before, where=""):
    """Today's answer may have more keys."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(before, list):
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(before, abs=1e-4) if type(before) is float else before), where
