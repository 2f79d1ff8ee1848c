import json
from pathlib import Path

import pytest

from tests.browser import browser_page
from tests.data.sides import save
from tests.photos import made_up_photo
from tests.support import write_colours
from thorflow.data.prepare import prepare
from thorflow.report.dataset import report_dataset
from thorflow.workloads.classification.workload import Classification

NAMES = {"blue": "crème Кошка 猫 <b>", "green": "a_long_name" * 5, "red": "a_long_name" * 5 + "s"}
BROKEN_NUMBERS = """() => [...document.querySelectorAll("td")].filter(cell => {
    const text = document.createRange();
    text.selectNodeContents(cell);
    return /^[0-9,]+$/.test(cell.textContent) && text.getClientRects().length > 1;
}).length"""


@pytest.fixture(scope="module")
def second_report(tmp_path_factory):
    """The report after a second preparation, which found three broken files and nothing else."""
    source, store = tmp_path_factory.mktemp("pets"), str(tmp_path_factory.mktemp("store"))
    write_colours(source, train=147, val=12)
    for folder in list(source.glob("*/*")):
        folder.rename(folder.with_name(NAMES[folder.name]))
    first, _ = report_dataset(Classification(), store, prepare(str(source), store), str(source))
    for number in range(3):
        (source / "train" / NAMES["red"] / f"broken{number}.png").write_text("No image.")
    second, _ = report_dataset(Classification(), store, prepare(str(source), store), str(source))
    assert second == first
    return second


@pytest.fixture
def phone(second_report):
    with browser_page(viewport={"width": 390, "height": 844}) as page:
        page.goto(f"file://{second_report}")
        yield page


def test_it_names_its_source_and_counts_today_s_skipped_files(phone):
    assert phone.title().endswith("/pets0")
    assert phone.get_by_role("row", name="Skipped 3").count() == 1


def test_it_fits_a_phone_without_breaking_a_number(phone):
    assert phone.get_by_role("cell", name="147", exact=True).count() == 3
    assert phone.evaluate(BROKEN_NUMBERS) == 0
    for part in phone.locator("html, .table").all():
        assert part.evaluate("part => part.scrollWidth <= part.clientWidth")


def test_the_contact_sheet_s_captions_are_whole_and_are_text(phone):
    assert sorted(phone.locator("figcaption").all_inner_texts()) == sorted(NAMES.values())
    assert (
        phone.locator("figure img").evaluate_all("all => all.map(i => i.naturalWidth)") == [80] * 32
    )


def test_copies_are_shown_with_those_whose_labels_differ_first(tmp_path):
    source, store = tmp_path / "source", str(tmp_path / "store")
    save(source, {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n) for n in range(8)})
    save(source, {f"a/again{n}.jpg": made_up_photo(0).resize((99 + n, 75)) for n in range(6)})
    save(source, {"a/<b>wrong.jpg": made_up_photo(1)})
    url, _ = report_dataset(Classification(), store, prepare(str(source), store), str(source))
    listed = json.loads(Path(url).with_name("copies.json").read_text())
    assert [[each["label"] for each in group] for group in listed] == [["a", "b"], ["a"] * 7]
    with browser_page() as page:
        page.goto(f"file://{url}")
        assert page.locator("h2").all_inner_texts()[-2:] == ["Copies 1: labels differ", "Copies 2"]
        assert page.locator(".gallery small").all_inner_texts()[:2] == ["a/<b>wrong.jpg", "b/1.png"]
        assert (
            page.locator(".gallery img").evaluate_all("all => all.map(i => i.naturalWidth)")
            == [160] * 7
        )
