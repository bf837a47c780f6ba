"""Builds infercache_protos from the .proto files beside this script.

Each NAME.proto becomes the module infercache_protos.NAME, with a stub, and a part of two
descriptor sets: the whole one that reflection serves, and the gateway's own, whose ModelConfig is
trimmed. With --check nothing is written, and a stale file is an error.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import MutableSequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet

SOURCES = Path(__file__).resolve().parent
PACKAGE = SOURCES / "infercache_protos"
DESCRIPTORS = "descriptors.binpb"
REFLECTED = "reflected.binpb"

# All that the gateway declares of model_config.proto. A model's fingerprint counts declared and
# unknown fields differently, so any change here makes stored answers miss.
PARSED_CONFIG = {
    "ModelConfig": """name platform backend version_policy parameters instance_group max_batch_size
        input output dynamic_batching sequence_batching ensemble_scheduling
        model_transaction_policy response_cache""",
    "ModelDynamicBatching": "preferred_batch_size max_queue_delay_microseconds",
    "ModelEnsembling": "step",
    "ModelEnsembling.Step": "model_name model_version input_map output_map model_namespace",
    "ModelInput": "name data_type dims reshape is_shape_tensor allow_ragged_batch optional",
    "ModelInstanceGroup": "name count gpus",
    "ModelOutput": "name data_type dims label_filename reshape is_shape_tensor",
    "ModelParameter": "string_value",
    "ModelResponseCache": "enable",
    "ModelSequenceBatching": "max_sequence_idle_microseconds",
    "ModelTensorReshape": "shape",
    "ModelTransactionPolicy": "decoupled",
    "ModelVersionPolicy": "latest all specific",
    "ModelVersionPolicy.All": "",
    "ModelVersionPolicy.Latest": "num_versions",
    "ModelVersionPolicy.Specific": "versions",
}

MODULE = '''"""The messages of {name}.proto. Written by protos/generate.py."""

from infercache_protos.pool import exports

globals().update(exports("{name}.proto"))
'''
STUB_HEADER = "# Written by protos/generate.py.\n# mypy: ignore-errors\n"


def build() -> dict[str, bytes]:
    """Every generated file's content, by its name in the package."""
    sources = sorted(SOURCES.glob("*.proto"))
    names = [source.name for source in sources]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        whole, own = out / REFLECTED, out / DESCRIPTORS
        _protoc(f"-I{SOURCES}", "--include_imports", f"--descriptor_set_out={whole}", *names)
        own.write_bytes(_with_config_trimmed(whole.read_bytes()))
        # From the trimmed set, so that mypy refuses a field that the gateway does not parse.
        _protoc(f"--descriptor_set_in={own}", f"--pyi_out={out}", *names)
        files = {REFLECTED: whole.read_bytes(), DESCRIPTORS: own.read_bytes()}
        for source in sources:
            stub = (out / f"{source.stem}_pb2.pyi").read_text()
            files[f"{source.stem}.pyi"] = (STUB_HEADER + _import_from_package(stub)).encode()
            files[f"{source.stem}.py"] = MODULE.format(name=source.stem).encode()
    return files


def _protoc(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments]).returncode:
        sys.exit("protoc failed; its messages are above")


def _with_config_trimmed(serialized: bytes) -> bytes:
    descriptors = FileDescriptorSet.FromString(serialized)
    [config] = (file for file in descriptors.file if file.name == "model_config.proto")
    _trim(config.message_type, "", set())
    return descriptors.SerializeToString()


def _trim(messages: MutableSequence[DescriptorProto], scope: str, used: set[str]) -> None:
    """Leaves what PARSED_CONFIG names, and the map entries among the `used` types."""
    for message in list(messages):
        name = scope + message.name
        if name in PARSED_CONFIG:
            _keep_fields(message, PARSED_CONFIG[name].split())
            types = {field.type_name.removeprefix(".inference.") for field in message.field}
            _trim(message.nested_type, f"{name}.", types)
            for enum in list(message.enum_type):
                if f"{name}.{enum.name}" not in types:
                    message.enum_type.remove(enum)
        elif not (message.options.map_entry and name in used):
            messages.remove(message)


def _keep_fields(message: DescriptorProto, names: list[str]) -> None:
    for field in list(message.field):
        if field.name not in names:
            message.field.remove(field)
    # A oneof may not be empty, and its fields know it by position.
    members = [field for field in message.field if field.HasField("oneof_index")]
    kept = sorted({field.oneof_index for field in members})
    for index in reversed(range(len(message.oneof_decl))):
        if index not in kept:
            del message.oneof_decl[index]
    for field in members:
        field.oneof_index = kept.index(field.oneof_index)


def _import_from_package(stub: str) -> str:
    """protoc expects its neighbours to be top-level NAME_pb2 modules."""
    stub = re.sub(r"(?m)^import (\w+)_pb2 as", r"from infercache_protos import \1 as", stub)
    return re.sub(r"(?m)^from (\w+)_pb2 import", r"from infercache_protos.\1 import", stub)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a generated file is stale")
    check = parser.parse_args().check
    stale = {
        PACKAGE / name: content
        for name, content in build().items()
        if not (PACKAGE / name).exists() or (PACKAGE / name).read_bytes() != content
    }
    if check and stale:
        sys.exit(f"stale: {', '.join(path.name for path in stale)}; run protos/generate.py")
    for path, content in stale.items():
        path.write_bytes(content)


if __name__ == "__main__":
    main()
