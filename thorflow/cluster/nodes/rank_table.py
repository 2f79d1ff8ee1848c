"""HCCL's rank table, version 1.0: which devices take part, and their network addresses."""

import json
from collections import Counter
from typing import Any

from pydantic import BaseModel, Field, IPvAnyAddress, ValidationError

from thorflow.errors import InputError
from thorflow.settings import HOST, Section
from thorflow.storage.urls import locate

MAX_BYTES = 4 * 2**20


class Server(Section):
    id: str
    devices: tuple[tuple[int, str], ...]
    """Each one's number on the server and its address, in the order of the ranks."""


class RankTable(Section):
    servers: tuple[Server, ...]

    @property
    def ranks(self) -> int:
        return sum(len(server.devices) for server in self.servers)

    def as_json(self) -> dict[str, Any]:
        ranks = map(str, range(self.ranks))
        servers = [
            {
                "server_id": server.id,
                "device": [
                    {"device_id": str(number), "device_ip": address, "rank_id": next(ranks)}
                    for number, address in server.devices
                ],
                "host_nic_ip": "reserve",
            }
            for server in self.servers
        ]
        counted = {"server_count": str(len(servers)), "server_list": servers}
        return {"version": "1.0", **counted, "status": "completed"}


class _Device(BaseModel):
    device_id: int = Field(ge=0, le=63)
    device_ip: IPvAnyAddress
    rank_id: int


class _Server(BaseModel):
    server_id: str = Field(pattern=HOST)
    device: list[_Device] = Field(min_length=1)


class _File(BaseModel):
    version: str | float = "1.0"
    status: str = "completed"
    server_count: int
    server_list: list[_Server] = Field(min_length=1)


def read_rank_table(url: str) -> RankTable:
    filesystem, path = locate(url)
    try:
        with filesystem.open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"Can't read the rank table {url}: {error.strerror or 'no such file'}."
        ) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"The rank table {url} is larger than the limit of 4 MiB.")
    try:
        return check_rank_table(json.loads(data), f"The rank table {url}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"The rank table {url} is not JSON: {error}.") from error


def check_rank_table(content: Any, title: str) -> RankTable:
    try:
        file = _File.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise InputError(f"{title}: {where}: {first['msg']}.") from error
    if fault := _fault(file):
        raise InputError(f"{title}: {fault}. `thorflow rank-table` writes a sound one.")
    return RankTable(
        servers=tuple(
            Server(id=s.server_id, devices=tuple((d.device_id, str(d.device_ip)) for d in s.device))
            for s in file.server_list
        )
    )


def _fault(file: _File) -> str | None:
    servers = file.server_list
    devices = [device for server in servers for device in server.device]
    if (str(file.version), file.status) != ("1.0", "completed"):
        return f"it has version {file.version} and status {file.status}, not 1.0 and completed"
    if file.server_count != len(servers):
        return f"server_count is {file.server_count}, but it lists {len(servers)}"
    for names in ([s.server_id for s in servers], [str(d.device_ip) for d in devices]):
        name, times = Counter(names).most_common(1)[0]
        if times > 1:
            return f"it has {name} {times} times"
    for rank, device in enumerate(devices):
        if device.rank_id != rank:
            return f"{device.device_ip} has rank_id {device.rank_id}, but {rank} is next"
    for server in servers:
        numbers = [device.device_id for device in server.device]
        if numbers != sorted(set(numbers)):
            return f"the device_ids of {server.server_id} must rise, but are {numbers}"
        if len(numbers) != len(servers[0].device):
            return f"{server.server_id} has another number of devices than {servers[0].server_id}"
    return None
