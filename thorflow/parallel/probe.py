"""The first job of a cluster, which shows that its ranks can talk and share the store."""

from typing import Any

import mindspore
from mindspore import communication, ops

from thorflow.errors import InputError
from thorflow.storage.folder import Folder


def probe(job: dict[str, Any]) -> dict[str, Any]:
    """Sum 1, 2, … over the ranks, on the device."""
    alone = not communication.GlobalComm.INITED
    rank = 0 if alone else communication.get_rank()
    if job.get("store") and not Folder(job["store"]).children():
        raise InputError(
            f"Rank {rank} finds nothing in the store {job['store']}. All nodes must share it: "
            "give a URL, such as s3://BUCKET, or mount it at the same path on each."
        )
    share = mindspore.Tensor([rank], mindspore.float32) + 1
    total = share if alone else ops.AllReduce()(share)
    return {"rank": rank, "sum": total.asnumpy().item()}
