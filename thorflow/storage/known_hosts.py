"""SFTP goes by `known_hosts`, as ssh does. fsspec would accept any server's key."""

from pathlib import Path

import paramiko

from thorflow.errors import InputError


class KnownHosts(paramiko.MissingHostKeyPolicy):
    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        known = paramiko.HostKeys()
        for file in (Path.home() / ".ssh/known_hosts", Path("/etc/ssh/ssh_known_hosts")):
            if file.exists():
                known.load(str(file))
        if known.check(hostname, key):
            return
        if key.get_name() in (known.lookup(hostname) or {}):
            raise InputError(
                f"The host key of {hostname} differs from that in ~/.ssh/known_hosts, so it may "
                "be another machine. If the change is meant, replace that line."
            )
        raise InputError(
            f"~/.ssh/known_hosts has no {key.get_name()} key of {hostname}. Log in once with ssh, "
            "and check its fingerprint."
        )
