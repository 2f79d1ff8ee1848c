"""Images' labels that are numbers, as people write them."""

import pytest

from tests.data.test_by_products import photo
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.targets.number import NumberTarget
from thorflow.errors import InputError


def values(write, store, cells):
    rows = [f"{n}.png;{cells[n % len(cells)]}" for n in range(24)]
    files = {f"{n}.png": photo(str(n)) for n in range(24)}
    source = write(files | {"labels.csv": "\n".join(["file;label", *rows])})
    dataset = PreparedDataset(store, prepare(source, store, NumberTarget).fingerprint)
    return set(dataset.samples("train").targets.tolist())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.250", "2.5", "-3"], {1.25, 2.5, -3}),
        (["1,250", "2,5", "1 000,5"], {1.25, 2.5, 1000.5}),
        (["1.250", "2.500"], {1.25, 2.5}),
        (["1,250.5", "1e2"], {1250.5, 100}),
    ],
)
def test_either_decimal_mark_is_read(write, store, cells, expected):
    assert values(write, store, cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["980", "1.250"], "line 3: the label '1.250' could have a thousands mark"),
        (["980", "1,250"], "line 3: the label '1,250' could have a thousands mark"),
        (["2,5", "1.250"], "line 3: the label '1.250' could have a thousands mark"),
        (["2", "3 kg"], "line 3: the label '3 kg' is no plain number"),
    ],
)
def test_a_doubtful_label_is_refused(write, store, cells, message):
    with pytest.raises(InputError, match=message):
        values(write, store, cells)
