"""Certificate authorities made for one test, as files and as a client's credentials."""

import grpc
import trustme

from tests.support.harness import AsyncClient

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
]


class Authority:
    """Writes its certificate, and one identity for 127.0.0.1, over whatever is in `folder`."""

    def __init__(self, folder, name="models.test"):
        folder.mkdir(exist_ok=True)
        authority = trustme.CA()
        identity = authority.issue_cert("127.0.0.1", name)
        self.ca, self.key = authority.cert_pem.bytes(), identity.private_key_pem.bytes()
        self.cert = identity.cert_chain_pems[0].bytes()
        self.ca_file, self.cert_file, self.key_file = (folder / n for n in ("ca", "crt", "key"))
        files = {self.ca_file: self.ca, self.cert_file: self.cert, self.key_file: self.key}
        for path, content in files.items():
            (folder / "new").write_bytes(content)
            (folder / "new").replace(path)
        self.identity = {"cert_file": str(self.cert_file), "key_file": str(self.key_file)}
        self.listener_tls = {**self.identity, "client_ca_file": str(self.ca_file)}
        self.upstream_tls = {**self.identity, "ca_file": str(self.ca_file)}

    def credentials(self, identity=None):
        """Trusts this authority, and presents the certificate of `identity`, if there is one."""
        presented = (identity.key, identity.cert) if identity else ()
        return grpc.ssl_channel_credentials(self.ca, *presented)


class TlsClient(AsyncClient):
    def __init__(self, address, credentials):
        self.channel = grpc.aio.secure_channel(address, credentials, CHANNEL_OPTIONS)
