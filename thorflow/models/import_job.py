"""What a rank is asked to import. The command reads this without MindSpore."""

from thorflow.settings import ModelSettings, Section


class ImportJob(Section):
    """`file` and the outputs are on this machine. Messages call the file `origin`."""

    file: str
    origin: str
    model: ModelSettings
    image_size: int
    output: str
    graph_output: str
    """Only for a network of the user's."""
