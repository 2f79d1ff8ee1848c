"""An S3 server with the habits of Huawei's OBS, in front of moto.

It takes buckets only by host name, ignores If-None-Match, and refuses the newer checksums.
"""

import contextlib
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server

HOST = "obs.localhost"


class Obs:
    def __init__(self):
        self._moto = create_backend_app("s3")
        self.answers_to_conditions = []
        """Each is a status and an error's code, for one conditional write, as other stores give."""

    def __call__(self, request, respond):
        bucket = request["HTTP_HOST"].partition(f"{HOST}:")[0].rstrip(".")
        fault = None if bucket else ("403 Forbidden", "VirtualHostDomainRequired")
        if "HTTP_X_AMZ_SDK_CHECKSUM_ALGORITHM" in request:
            fault = "400 Bad Request", "XAmzContentSHA256Mismatch"
        if request.pop("HTTP_IF_NONE_MATCH", None) and self.answers_to_conditions:
            fault = self.answers_to_conditions.pop(0)
        if fault:
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(fault[0], [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault[1]}</Code><Message>No.</Message></Error>".encode()]
        request["HTTP_HOST"] = "127.0.0.1"
        for key in ("PATH_INFO", "RAW_URI", "REQUEST_URI"):
            request[key] = f"/{bucket}{request[key]}"
        return self._moto(request, respond)

    @contextlib.contextmanager
    def serving(self):
        """Yields its endpoint."""
        server = make_server("127.0.0.1", 0, self, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.port}"
        finally:
            server.shutdown()
