"""docs/settings.md is the reference of today's settings."""

import re

from scripts.settings_page import PAGE, page
from thorflow.recipes.keys import by_key
from thorflow.settings import Settings


def test_the_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: python scripts/settings_page.py"


def test_every_setting_has_one_row():
    assert sorted(re.findall(r"^\| `(\S+)` \|", page(), re.M)) == sorted(by_key(Settings()))


def test_a_row_gives_the_range_and_the_default():
    assert "| `data.validation_share` | number > 0 and < 1 | `0.1` | Share of each" in page()
    assert "| `cluster.ranks` | integer ≥ 1 and ≤ 4,096 | `null` |" in page()
    assert "| `cluster.cache.access` | `mapped`, `memory`, `disk` | `mapped` |" in page()


def test_every_setting_says_what_it_means():
    assert re.findall(r"^\| `(\S+)` \|.*\| +\|$", page(), re.M) == []
