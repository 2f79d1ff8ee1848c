import pytest

SCORES = ("top1", "top5", "auc", "loss")


def assert_holds(now, before, where=""):
    """Today's answer may have more keys."""
    if isinstance(before, dict):
        for key, value in before.items():
            if key in SCORES and key not in now:  # They have moved into `metrics`.
                metrics = now.get("metrics", now)
                absent = value if key == "top5" and "auc" in metrics else None
                assert_holds(metrics.get(key, absent), value, f"{where}.metrics.{key}")
            elif key == "model" and "columns" in before:
                assert_holds(now[key], {k: v for k, v in value.items() if k != "wide_deep"}, where)
                if before["columns"]:  # Its dimensions have moved into `signature`.
                    shape = {k: v for k, v in value["wide_deep"].items() if k != "tables"}
                    assert now["signature"] == shape, where
            elif key == "preprocessing" and before.get("columns"):
                assert now[key] is None, where
            else:
                assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(before, list):
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(before, abs=1e-4) if type(before) is float else before), where
