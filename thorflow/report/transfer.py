"""What a plan and a report say of the networks that were compared, and of the frozen start."""

from thorflow.records.transfer import HeadCheck, Search
from thorflow.workloads.report_parts import Table


def describe_search(search: Search) -> str:
    tried = "; ".join(
        f"{each.weights} has a loss of {each.loss:.3f} and a {search.score_title.lower()} of "
        f"{each.score:.3f}"
        for each in search.candidates
    )
    chosen = search.candidates[search.chosen].weights
    return f"With frozen features, {tried}. It takes {chosen}. {search.reason}"


def search_table(search: Search) -> Table:
    rows = [
        (
            each.weights,
            f"{each.samples:,}",
            f"{each.loss:.3f}",
            f"{each.score:.3f}",
            search.reason if index == search.chosen else "No",
        )
        for index, each in enumerate(search.candidates)
    ]
    head = ("Weights", "Images", "Loss", search.score_title, "Chosen")
    return Table(f"The frozen networks that were compared, in {search.seconds:.0f} s", head, rows)


def describe_check(check: HeadCheck) -> str:
    kept = "frozen start" if check.kept_frozen else "trained network"
    return (
        f"the {kept}. On {check.samples:,} training images that neither learnt, "
        f"{check.score_title.lower()} was {check.frozen:.3f} frozen and {check.trained:.3f} trained"
    )
