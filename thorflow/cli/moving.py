"""What a command does around a move of an alias. Prefect is imported only if it is needed."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from thorflow.storage.folder import Folder


@contextlib.contextmanager
def moving(store: str, names: Iterable[str]) -> Iterator[None]:
    """It takes the models' locks in single-writer mode, and then updates their pages in the UI."""
    folder = Folder(store)
    names = sorted(names)
    with contextlib.ExitStack() as held:
        if not folder.is_exclusive:
            from thorflow.cli.server import prefect_api

            held.enter_context(prefect_api(verbose=False))()
            from thorflow.tasks.referee import moving_aliases

            for name in names:
                held.enter_context(moving_aliases(folder.url, name, "of a command"))
        yield
    if os.environ.get("PREFECT_API_URL"):
        from thorflow.tasks.model_page import refresh_model_pages

        refresh_model_pages(folder.url)
