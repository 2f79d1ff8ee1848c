"""A kind of target that Thorflow does not know, added by this file alone: an image's age."""

import numpy as np
from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.sources.samples import Sample, is_image
from thorflow.data.targets.images import ImageTarget


class Age(ImageTarget):
    """From a text file beside each image."""

    name = "age"

    def samples(self):
        source = self.source
        source.open()
        images = list(filter(is_image, source.walk(source.top)))
        texts = (source.child(source.top, f"{image.name}.txt") for image in images)
        self.ages = np.float32([float(source.read(text)) for text in texts])
        return (Sample("train", image, "all") for image in images)

    def classes(self, images):
        return ["all"]

    def digest(self, position, class_name):
        return self.ages[position].tobytes()

    def columns(self, images, labels):
        return {"age": self.ages[[image.position for image in images]]}


def test_it_is_held_out_stored_fingerprinted_and_recalled(tmp_path, caplog):
    (source := tmp_path / "faces").mkdir()
    store = str(tmp_path / "store")
    for age, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 8, 8, 3))):
        pixels[0, 0] = age
        Image.fromarray(np.uint8(pixels)).save(source / f"{age}.png")
        (source / f"{age}.png.txt").write_text(str(age))
    (source / "5.png").write_bytes(b"broken")

    data = prepare(str(source), store, Age)
    assert (data.train_samples, data.val_samples, len(data.skipped)) == (26, 3, 1)
    dataset = PreparedDataset(store, data.fingerprint)
    for name in ("train", "val"):
        split = dataset.split(name)
        shown = [split.pixels(position)[0, 0, 0] for position in range(len(split))]
        assert dataset.index(name, ["age"])["age"].tolist() == shown

    with caplog.at_level("INFO"):
        assert prepare(str(source), store, Age) == data
    assert "unchanged" in caplog.text
    (source / "7.png.txt").write_text("70")
    assert prepare(str(source), store, Age).fingerprint != data.fingerprint
