"""Run with a MindRecord file and a folder. Writes its images end to end, and a line for each."""

import json
import sys
from pathlib import Path

import numpy as np
from mindspore.mindrecord import FileReader

_IMAGE = ("image", "data", "img", "img_data")
_LABEL = ("label", "fine_label", "class")


def unpack(file: str, folder: Path) -> None:
    reader = FileReader([file], num_consumer=1)
    with (folder / "images").open("wb") as images, (folder / "records").open("w") as records:
        for record in reader.get_next():
            image, label = (
                next((n for n in names if n in record), None) for names in (_IMAGE, _LABEL)
            )
            if image is None or label is None:
                raise ValueError(
                    f"it needs the fields image and label, and has {', '.join(record)}."
                )
            size = images.write(bytes(record[image]))
            print(json.dumps([size, str(np.asarray(record[label]).item())]), file=records)
    reader.close()


if __name__ == "__main__":
    try:
        unpack(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        print(str(error).strip().splitlines()[0])
        sys.exit(1)
