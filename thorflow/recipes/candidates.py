"""The weights that a run could start from, and the choice among them."""

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.models.family import find_family
from thorflow.recipes.automatic import settle_for_data, settle_network, settle_workload
from thorflow.recipes.keys import FROM_SEARCH
from thorflow.recipes.load import with_values
from thorflow.records.preparation import Preparation
from thorflow.records.transfer import Search
from thorflow.registry.lineage import first_weights, named_parent
from thorflow.registry.versions import ALIASES
from thorflow.settings import Settings
from thorflow.training.jobs import DatasetRef, Entrant, SearchJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import workload_of


def candidate_settings(settings: Settings) -> list[Settings]:
    """One for each network that is still in question, with its weights in the store."""
    keys = settings.automatic.intersection(FROM_SEARCH)
    is_first_night = settings.train.start_from in ALIASES and first_weights(settings) is None
    if not ("train.start_from" in keys or (keys and is_first_night)):
        return [settle_network(with_values(settings, dict.fromkeys(keys)))]
    return [
        settle_network(with_values(settings, dict.fromkeys(keys, weights)))
        for weights in _weights_to_try(settings)
    ]


def choose_candidate(options: list[Settings], data: Preparation) -> tuple[Settings, Search | None]:
    """The best of them, with all its settings worked out."""
    options = [settle_workload(each, data) for each in options]
    settled = [settle_for_data(each, data.fingerprint) for each in options]
    if len(options) == 1:
        return settled[0], None
    search = _search(settled, data.fingerprint)
    option, chosen = options[search.chosen], settled[search.chosen]
    changes = workload_of(chosen).planner.for_poor_features(chosen) if search.fits_poorly else {}
    if changes and option.automatic.issuperset(changes):
        changed = settle_for_data(with_values(option, changes), data.fingerprint)
        if changed.train.epochs >= chosen.train.epochs:  # A budget may not reach that far.
            reason = f"{search.reason} Its frozen features fit poorly, so more of it is trained."
            return changed, search.model_copy(update={"reason": reason})
    return chosen, search


def _search(options: list[Settings], fingerprint: str) -> Search:
    first = options[0]
    entrants = []
    for each in options:
        parent = named_parent(each)
        assert parent is not None
        entrants.append(Entrant(title=first_weights(each), settings=each, model=parent.model))
    samples = PreparedDataset(first.store, fingerprint).record.splits["train"].samples
    most = workload_of(first).planner.most_to_compare(first, jobs.plan_run(first))
    dataset = DatasetRef(store=first.store, fingerprint=fingerprint)
    return jobs.search(SearchJob(entrants=entrants, dataset=dataset, most_samples=most or samples))


def _weights_to_try(settings: Settings) -> tuple[str, ...]:
    if "model.name" in settings.automatic:
        if not settings.train.candidates:
            raise InputError("The first weights are auto, but train.candidates names none.")
        return settings.train.candidates
    name = settings.model.name
    family = find_family(name)
    if family is None or name not in family.pretrained:
        raise InputError(f"Thorflow knows no pretrained weights for {name}. Set train.start_from.")
    return (family.pretrained[name],)
