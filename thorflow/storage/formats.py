"""Every stored format: its name, its record, and the migrations that lead to today's version.

To change one, append a migration. A setting's new name needs one for RUN and one for MODEL.
"""

from typing import TypeVar

from thorflow.records.dataset import (
    BuiltinMark,
    CopyLinks,
    DatasetRecord,
    HoldoutEntry,
    JournalEntry,
    KnownImages,
    ListingRecord,
    SidesByName,
)
from thorflow.records.model import ModelRecord
from thorflow.records.record import Record
from thorflow.records.registry import (
    Claim,
    ClaimIndex,
    Heartbeat,
    LastMove,
    LeaseRecord,
    LockRecord,
    Move,
)
from thorflow.records.run import CheckpointRecord, RunMark, RunRecord, Trained
from thorflow.records.transfer import FeatureChunk
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.document import DocumentFormat
from thorflow.storage.migrations import (
    checkpoint_from_1,
    holder_from_3,
    model_from_1,
    model_from_3,
    only_new_fields,
    relative_by_layout,
    run_from_1,
    run_from_3,
    stage_from_1,
    stage_from_2,
)

Result = TypeVar("Result", bound=Record)

DATASET = BundleFormat("dataset", DatasetRecord, only_new_fields, only_new_fields)
LISTING = DocumentFormat("listing", ListingRecord, relative_by_layout, only_new_fields)
JOURNAL_ENTRY = DocumentFormat("source", JournalEntry, only_new_fields)
HOLDOUT_ENTRY = DocumentFormat("holdout", HoldoutEntry)
SIDES_BY_NAME = DocumentFormat("sides", SidesByName)
KNOWN_IMAGES = DocumentFormat("known-images", KnownImages)
COPY_LINKS = DocumentFormat("copy-links", CopyLinks)
FEATURES = BundleFormat("features", FeatureChunk)
BUILTIN = DocumentFormat("builtin", BuiltinMark)

RUN = DocumentFormat("run", RunRecord, run_from_1, only_new_fields, run_from_3)
RUN_MARK = DocumentFormat("run-mark", RunMark)
CHECKPOINT = BundleFormat(
    "checkpoint", CheckpointRecord, checkpoint_from_1, only_new_fields, holder_from_3
)
CHECKPOINT_PART = BundleFormat("checkpoint-part", Record)
BEST_EPOCH = BundleFormat("best-epoch", Record)
TRAINED = BundleFormat("trained", Trained, only_new_fields, only_new_fields)
OUTPUTS = BundleFormat("outputs", Record)

MODEL = BundleFormat("model", ModelRecord, model_from_1, only_new_fields, model_from_3)
CLAIM = DocumentFormat("version-claim", Claim)
CLAIM_INDEX = DocumentFormat("version-claim-index", ClaimIndex)
MOVE = DocumentFormat("alias-move", Move, only_new_fields)
LAST_MOVE = DocumentFormat("alias-last-move", LastMove)

LOCK = DocumentFormat("turn", LockRecord)
HEARTBEAT = DocumentFormat("turn-beat", Heartbeat)
LEASE = DocumentFormat("lease", LeaseRecord)

DOCUMENT_FOLDERS = ("copies", "holdout", "leases", "listings", "sides", "sources", "turns")
"""Of a store. They hold only documents, and it can do without any one of them."""


def stage_format(result: type[Result]) -> DocumentFormat[Result]:
    """Each stage has its own kind of result."""
    return DocumentFormat("stage", result, stage_from_1, stage_from_2, holder_from_3)
