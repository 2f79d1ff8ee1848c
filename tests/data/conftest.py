import pytest

from thorflow.storage.folder import Folder


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def write(tmp_path):
    def source_of(files, url=str(tmp_path / "source")):
        for name, data in files.items():
            content = data.encode() if isinstance(data, str) else data
            Folder(url).write(name.replace("./", ""), content)
        return f"{url}/{name}" if len(files) == 1 else url

    return source_of
