"""What a rank is asked to import. The command reads this without MindSpore."""

from thorflow.settings import Architecture, Section


class ImportJob(Section):
    """`file` and `output` are on this machine. Messages call the file `origin`."""

    file: str
    origin: str
    architecture: Architecture
    output: str
