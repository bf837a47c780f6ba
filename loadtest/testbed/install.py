"""Installs the real servers and tools that tests and benchmarks run, under `.tools/`.

From a shell: `python -m loadtest.testbed.install triton grpcurl`. From Python: `install("grpcurl")`
returns the program's path. Nothing needs root, and a second call installs nothing.
"""

import asyncio
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS_DIR = (ROOT / ".tools").resolve()  # a link lets several checkouts share one
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class InstallError(RuntimeError):
    pass


def run(*command, **options):
    """Runs a command to its end and returns its output, which a failure quotes."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
    except FileNotFoundError:
        raise InstallError(f"{words[0]} is not installed") from None
    if done.returncode:
        raise InstallError(f"`{shlex.join(words)}` exited {done.returncode}:\n{done.stdout}")
    return done.stdout


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", *arguments, **options)


def site_packages(venv):
    return Path(venv) / "lib" / f"python{PYTHON_VERSION}" / "site-packages"


def triton_home(venv):
    return site_packages(venv) / "pytriton" / "tritonserver"


def _write_launcher(launcher, program, libraries):
    launcher.write_text(
        f"#!/bin/sh\nexport LD_LIBRARY_PATH={shlex.quote(str(libraries))}\n"
        f'exec {shlex.quote(str(program))} "$@"\n'
    )
    launcher.chmod(0o755)


@dataclass(frozen=True)
class Venv:
    """Python packages in an environment of their own, because the servers' needs clash."""

    requirements: tuple[str, ...]
    without_dependencies: tuple[str, ...] = ()

    def install(self, prefix):
        uv("venv", "--python", sys.executable, prefix)
        if self.without_dependencies:
            uv("pip", "install", "--python", prefix, "--no-deps", *self.without_dependencies)
        if self.requirements:
            uv("pip", "install", "--compile-bytecode", "--python", prefix, *self.requirements)


@dataclass(frozen=True)
class CondaForge:
    package: str

    def install(self, prefix):
        if shutil.which("micromamba"):
            channel = ("--override-channels", "--channel", "conda-forge")
            run("micromamba", "create", "--yes", "--prefix", prefix, *channel, self.package)
        else:
            asyncio.run(self._install_with_rattler(prefix))

    async def _install_with_rattler(self, prefix):
        import rattler

        records = await rattler.solve(
            ["conda-forge"], [self.package], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)


@dataclass(frozen=True)
class CondaAndPyPI:
    """A Python package from conda-forge, with packages from PyPI in the same environment."""

    base: CondaForge
    requirements: tuple[str, ...]

    def install(self, prefix):
        self.base.install(prefix)
        uv("pip", "install", "--python", prefix, *self.requirements)


@dataclass(frozen=True)
class Apt:
    """A Debian package and the libraries that the system lacks, unpacked rather than installed."""

    package: str
    program: str
    """Its path within the package."""

    def install(self, prefix):
        state, root = prefix / "apt", prefix / "root"
        for folder in (state / "lists/partial", state / "archives/partial", prefix / "bin"):
            folder.mkdir(parents=True)
        apt_get = (
            *("apt-get", "--yes", "--no-install-recommends", "-o", "Debug::NoLocking=true"),
            *("-o", f"Dir::State::Lists={state / 'lists'}", "-o", f"Dir::Cache={state}"),
        )
        run(*apt_get, "update")
        run(*apt_get, "install", "--download-only", "--reinstall", self.package)
        for archive in (state / "archives").glob("*.deb"):
            run("dpkg-deb", "--extract", archive, root)
        shutil.rmtree(state)

        libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
        program = root / self.program
        _write_launcher(prefix / "bin" / program.name, program, libraries)


@dataclass(frozen=True)
class Tool:
    source: Venv | CondaForge | CondaAndPyPI | Apt
    program: str | None = None
    """Taken from PATH if it is there. A tool without one is an environment."""
    finish: Callable[[Path], None] | None = None


def _place_triton_stub(venv):
    """The python backend runs models through a stub built for one version of Python."""
    stubs = triton_home(venv) / "python_backend_stubs"
    stub = stubs / PYTHON_VERSION / "triton_python_backend_stub"
    if not stub.exists():
        versions = ", ".join(sorted(folder.name for folder in stubs.iterdir()))
        raise InstallError(
            f"this Triton runs on Python {versions}, not {PYTHON_VERSION}: "
            "remove .venv and run `make test PYTHON=python3.11`"
        )
    Path(shutil.copy(stub, triton_home(venv) / "backends" / "python")).chmod(0o755)


def triton_with(*requirements):
    """Real Triton, with further packages for its python-backend models."""
    # Under numpy 2 every output is zero bytes long, with status OK.
    source = Venv(("numpy<2", *requirements), without_dependencies=("nvidia-pytriton==0.7.0",))
    return Tool(source, finish=_place_triton_stub)


def _launch_perf_analyzer(venv):
    """Its wheel lacks two libraries that Triton's wheel carries, under hashed names."""
    binary = venv / "bin" / "perf_analyzer"
    binary = binary.rename(binary.with_suffix(".bin"))
    libraries = venv / "lib" / "perf_analyzer"
    libraries.mkdir()
    carried = site_packages(install("triton")) / "nvidia_pytriton.libs"
    for stem, name in (("libb64", "libb64.so.0d"), ("libcudart", "libcudart.so.12")):
        shutil.copy(next(carried.glob(f"{stem}*")), libraries / name)
    _write_launcher(venv / "bin" / "perf_analyzer", binary, libraries)


TOOLS = {
    "triton": triton_with(),
    "mlserver": Tool(Venv(("mlserver==1.7.1",))),
    "mlserver-sklearn": Tool(Venv(("mlserver==1.7.1", "mlserver-sklearn==1.7.1"))),
    "kserve": Tool(Venv(("kserve==0.21.0",))),
    "mosec": Tool(Venv(("mosec==0.9.8", "msgpack"))),
    "bentoml": Tool(Venv(("bentoml==1.4.40",))),
    "ollama": Tool(CondaForge("ollama=0.24.0=cpu*")),
    # PyPI's torch brings gigabytes of CUDA. TorchServe imports PyYAML without declaring it.
    "torchserve": Tool(
        CondaAndPyPI(
            CondaForge("pytorch=2.13.0=cpu_generic_py311*"), ("torchserve==0.12.0", "pyyaml")
        )
    ),
    # The versions that the wheel is tried on, beside the one that runs the tests.
    "python3.13": Tool(CondaForge("python=3.13")),
    "python3.14": Tool(CondaForge("python=3.14")),
    # The stand-in for the image's base is made of this Python and of what mmdebstrap installs.
    "python3.12": Tool(CondaForge("python=3.12")),
    "mmdebstrap": Tool(Apt("mmdebstrap", "usr/bin/mmdebstrap"), program="mmdebstrap"),
    "buildah": Tool(CondaForge("buildah"), program="buildah"),
    # buildah does not start without it, though the tests give it no network to set up.
    "netavark": Tool(Apt("netavark", "usr/lib/podman/netavark"), program="netavark"),
    "java": Tool(CondaForge("openjdk=17"), program="java"),
    # PyPI's own perf-analyzer needs glibc 2.38; the one in this wheel runs on older systems.
    "perf_analyzer": Tool(
        Venv((), without_dependencies=("tritonclient==2.51.0",)),
        program="perf_analyzer",
        finish=_launch_perf_analyzer,
    ),
    "grpcurl": Tool(CondaForge("grpcurl"), program="grpcurl"),
    "redis": Tool(CondaForge("redis-server"), program="redis-server"),
    "memcached": Tool(Apt("memcached", "usr/bin/memcached"), program="memcached"),
    "kustomize": Tool(CondaForge("kustomize"), program="kustomize"),
    "helm": Tool(CondaForge("kubernetes-helm"), program="helm"),
    # conda-forge's prometheus lacks it.
    "promtool": Tool(Apt("prometheus", "usr/bin/promtool"), program="promtool"),
    "etcd": Tool(CondaForge("etcd"), program="etcd"),
    # The oldest version that deploy/ supports, so never from PATH.
    "kubernetes-server": Tool(CondaForge("kubernetes-server=1.30")),
    "kubernetes-client": Tool(CondaForge("kubernetes-client=1.30")),
    # For load by hand: no test or benchmark needs it.
    "h2load": Tool(Apt("nghttp2-client", "usr/bin/h2load"), program="h2load"),
    "haproxy": Tool(Apt("haproxy", "usr/sbin/haproxy"), program="haproxy"),
    "nginx": Tool(Apt("nginx", "usr/sbin/nginx"), program="nginx"),
    "smg": Tool(Venv(("smg==1.13.0",)), program="smg"),
    "nghttp2": Tool(CondaForge("libnghttp2")),
    "llama": Tool(CondaForge("llama.cpp=*=cpu*"), program="llama-server"),
    "gguf": Tool(Venv(("gguf>=0.19,<1", "huggingface-hub", "safetensors"))),
}


def install(name, tool=None):
    """Returns the path of the program, or of the environment, installing it first if need be.

    `tool` describes one that is not in `TOOLS`, such as `triton_with("onnxruntime")`.
    """
    if tool is None and name not in TOOLS:
        raise InstallError(f"unknown tool {name!r}: choose from {', '.join(TOOLS)}")
    tool = tool or TOOLS[name]
    if tool.program and (found := shutil.which(tool.program)):
        return Path(found)

    prefix = TOOLS_DIR / name
    receipt = prefix / ".installed"
    # Environments hold absolute paths, so a moved checkout installs again.
    recipe = f"{tool.source!r} in {prefix} for Python {PYTHON_VERSION} at {sys.base_prefix}\n"
    TOOLS_DIR.mkdir(exist_ok=True)
    with open(TOOLS_DIR / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not receipt.exists() or receipt.read_text() != recipe:
            print(f"Installing {name} into {os.path.relpath(prefix)}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                tool.source.install(prefix)
            except InstallError as error:
                hint = f"\nOr put {tool.program} on PATH yourself." if tool.program else ""
                raise InstallError(f"cannot install {name}: {error}{hint}") from None
            if tool.finish:
                tool.finish(prefix)
            receipt.write_text(recipe)
    return prefix / "bin" / tool.program if tool.program else prefix


def main(names):
    usage = f"usage: python -m loadtest.testbed.install NAME... (any of {', '.join(TOOLS)})"
    if not names:
        sys.exit(usage)
    if "--help" in names:
        print(usage)
        sys.exit()
    try:
        for name in names:
            print(f"{name}: {install(name)}")
    except InstallError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
