"""Builds and runs images with buildah, which needs no container engine and no image registry.

The Dockerfile's base image comes from a registry, so a stand-in takes its place: a minimal Debian
with conda-forge's Python. buildah's chroot isolation shares this machine's network.
"""

import ast
import json
import os
import platform
import resource
import shutil
import ssl

from loadtest.testbed.install import ROOT, install, run

STAND_IN = "localhost/stand-in"
PYTHON = "python3.12"
"""The tool that gives the stand-in the same version of Python as the Dockerfile's base image."""

APT_SOURCES = "/etc/apt/sources.list"
APT_SETTINGS = "/etc/apt/apt.conf.d/99mirror"
PIP_SETTINGS = "/etc/pip.conf"
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
MIRROR_FILES = (APT_SOURCES, APT_SETTINGS, PIP_SETTINGS, AUTHORITIES)
"""Where a build finds this machine's settings for its mirrors. They are mounted, never copied."""

_PIP_OPTIONS = ("index-url", "proxy", "trusted-host", "timeout", "retries")
# buildah needs a signature policy even for local images. This one refuses every other image.
_POLICY = {
    "default": [{"type": "reject"}],
    "transports": {"containers-storage": {"": [{"type": "insecureAcceptAnything"}]}},
}


class Buildah:
    """The buildah program, with its images, containers and settings in one scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        settings = folder / "containers.conf"
        settings.write_text(_buildah_settings(folder))
        self.command = ["env", f"CONTAINERS_CONF={settings}", f"TMPDIR={folder}"]
        self.command += [install("buildah"), "--storage-driver", "vfs"]
        self.command += ["--root", folder / "storage", "--runroot", folder / "run"]
        (folder / "policy.json").write_text(json.dumps(_POLICY))
        self._policy = "--signature-policy", folder / "policy.json"

    def __call__(self, *arguments):
        return run(*self.command, *arguments)

    def new_container(self, image):
        name = f"of-{image.rpartition('/')[2]}"
        self("from", *self._policy, "--pull-never", "--name", name, image)
        return name

    def inspect(self, image):
        """Returns the image's user, entry point, environment and other settings."""
        return json.loads(self("inspect", "--type", "image", image))["OCIv1"]["config"]

    def build(self, image, **arguments):
        """Builds deploy/Dockerfile on a new stand-in base, with these build arguments."""
        mirror_files = _write_mirror_files(self.folder / "mirror")
        self._make_stand_in(mirror_files)
        arguments["BASE_IMAGE"] = STAND_IN
        self(
            *("build", *self._policy, "--pull-never", "--isolation", "chroot", "--tag", image),
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            *(f"--volume={file}:{path}:ro" for path, file in mirror_files.items()),
            *("--file", ROOT / "deploy/Dockerfile", ROOT),
        )

    def _make_stand_in(self, mirror_files):
        debian, python = self.folder / "debian.tar", self.folder / "python"
        # mmdebstrap would leave this machine's settings in these files.
        leftovers = f"{APT_SOURCES} /etc/apt/apt.conf.d/99mmdebstrap /etc/resolv.conf /etc/hostname"
        run(
            *(install("mmdebstrap"), "--variant=apt", "--skip=output/dev"),
            f"--aptopt={mirror_files[APT_SETTINGS]}",
            f'--customize-hook=chroot "$1" rm -f {leftovers}',
            *(_debian_release(), debian, mirror_files[APT_SOURCES]),
        )
        # Like the real base image, the stand-in has no bytecode.
        bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(install(PYTHON), python, symlinks=True, ignore=bytecode)
        container = self.new_container("scratch")
        self("add", container, debian, "/")
        self("copy", container, python, "/opt/python")
        self("config", "--env", "PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self("commit", *self._policy, "--rm", container, STAND_IN)

    def remove_everything(self):
        """Only buildah can remove the files of a container's users, unless root runs the tests."""
        self("rm", "--all")
        self("rmi", "--all", "--force")
        shutil.rmtree(self.folder)


def _buildah_settings(folder):
    # As root, buildah would raise these limits, which a root in a container or sandbox may not do.
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    limits = ["{}={}:{}".format(name, *resource.getrlimit(kind)) for name, kind in kinds.items()]
    return f"""
[containers]
default_ulimits = {json.dumps(limits)}
[engine]
helper_binaries_dir = [{json.dumps(str(install("netavark").parent))}]
[network]
network_config_dir = {json.dumps(str(folder / "networks"))}
"""


def _debian_release():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def _pip_settings():
    """Returns pip's settings on this machine, where its variables win over its files."""
    listed = run(install(PYTHON) / "bin/python", "-m", "pip", "config", "list").splitlines()
    pairs = [line.split("=", 1) for line in listed]
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for name, value in pairs
        if name.startswith(section)
    }


def _write_mirror_files(folder):
    """Writes this machine's settings for apt and pip, and returns the file for each path."""
    folder.mkdir()
    files = {path: folder / os.path.basename(path) for path in MIRROR_FILES}
    listing = "--no-release-info", "--format", "deb $(REPO_URI) $(RELEASE) main"
    sources = run("apt-get", "indextargets", *listing, f"Release: {_debian_release()}")
    files[APT_SOURCES].write_text(sources.splitlines()[0] + "\n")
    files[APT_SETTINGS].write_text(run("apt-config", "dump", "--no-empty", "Acquire"))

    pip = _pip_settings()
    shutil.copy(pip.get("cert") or ssl.get_default_verify_paths().cafile, files[AUTHORITIES])
    options = {name: pip[name] for name in _PIP_OPTIONS if name in pip} | {"cert": AUTHORITIES}
    lines = [f"{name} = {' '.join(value.split())}\n" for name, value in options.items()]
    files[PIP_SETTINGS].write_text("".join(["[global]\n", *lines]))
    return files
