"""A real kube-apiserver and its etcd on loopback. With no controller or node, no pod runs."""

import json
import secrets
import ssl
import urllib.request

import trustme

from loadtest.testbed.install import install, run
from loadtest.testbed.process import ServerProcess, free_address, free_port, http_ok

HOST = "127.0.0.1"


class Etcd(ServerProcess):
    def __init__(self):
        super().__init__()
        self.url, self._peer_url = (f"http://{free_address()}" for _ in range(2))

    def command(self):
        return [
            install("etcd"),
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
        ]

    def is_ready(self):
        return http_ok(f"{self.url}/health")


class ApiServer(ServerProcess):
    """It enforces RBAC. `kubeconfig` is the file of its administrator."""

    stop_timeout = 0  # it has nothing to save

    def __init__(self, etcd):
        super().__init__()
        self.etcd, self.port = etcd, free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.ca_file, self.kubeconfig = self.directory / "ca.crt", self.directory / "kubeconfig"
        self._token = secrets.token_hex()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        identity = authority.issue_cert(HOST)
        identity.cert_chain_pems[0].write_to_path(self.directory / "tls.crt")
        identity.private_key_pem.write_to_path(self.directory / "tls.key")
        (self.directory / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def command(self):
        return [
            install("kubernetes-server") / "bin/kube-apiserver",
            f"--etcd-servers={self.etcd.url}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",  # it refuses a loopback address
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=tls.key",
            "--service-account-signing-key-file=tls.key",
        ]

    def is_ready(self):
        trust = ssl.create_default_context(cafile=self.ca_file)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        opener.addheaders = [("Authorization", f"Bearer {self._token}")]
        try:
            opener.open(f"{self.url}/readyz", timeout=10).close()
        except OSError:
            return False
        return True

    def kubectl(self, *arguments, **options):
        """A warning from the server is an error."""
        program = install("kubernetes-client") / "bin/kubectl"
        env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.directory)}
        return run(program, "--warnings-as-errors", *arguments, env=env, **options)
