"""Our descriptors agree with tritonclient's and with the .proto files, and stay private."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import model_config_pb2, service_pb2

from infercache_protos import inference, model_config, reflection, reflection_v1alpha
from infercache_protos.pool import POOL, REFLECTED

PROTOS = Path(__file__).parents[2] / "protos"


def facts(file):
    """Everything in a file that shows on the wire or in JSON, whatever its order."""
    found = set()

    def visit(message):
        found.add(message.full_name)
        for field in message.fields:
            kind, oneof = field.message_type or field.enum_type, field.containing_oneof
            shape = (field.type, kind and kind.full_name, field.is_repeated, oneof and oneof.name)
            encoding = (field.is_packed, field.has_presence)
            found.add((field.full_name, field.number, field.json_name, *shape, *encoding))
        for enum in message.enum_types:
            found.update((enum.full_name, value.name, value.number) for value in enum.values)
        for nested in message.nested_types:
            visit(nested)

    for message in file.message_types_by_name.values():
        visit(message)
    for enum in file.enum_types_by_name.values():
        found.update((enum.full_name, value.name, value.number) for value in enum.values)
    for service in file.services_by_name.values():
        proto = descriptor_pb2.ServiceDescriptorProto()
        service.CopyToProto(proto)
        for method in proto.method:
            streams = (method.client_streaming, method.server_streaming)
            found.add(
                (service.full_name, method.name, method.input_type, method.output_type, streams)
            )
    return found


@pytest.mark.parametrize(
    ("ours", "theirs"), [(inference, service_pb2), (model_config, model_config_pb2)]
)
def test_all_that_we_declare_is_as_tritonclient_has_it(ours, theirs):
    assert len(facts(ours.DESCRIPTOR)) > 50
    assert facts(ours.DESCRIPTOR) - facts(theirs.DESCRIPTOR) == set()


@pytest.mark.parametrize(
    ("name", "theirs"), [("inference.proto", service_pb2), ("model_config.proto", model_config_pb2)]
)
def test_reflection_has_all_that_tritonclient_has_and_no_more(name, theirs):
    assert facts(REFLECTED.FindFileByName(name)) == facts(theirs.DESCRIPTOR)


def test_only_the_config_is_trimmed():
    trimmed = [
        name
        for name in (source.name for source in PROTOS.glob("*.proto"))
        if facts(POOL.FindFileByName(name)) != facts(REFLECTED.FindFileByName(name))
    ]
    assert trimmed == ["model_config.proto"]


def test_the_two_reflection_versions_differ_in_name_only():
    older = {repr(fact).replace("v1alpha", "v1") for fact in facts(reflection_v1alpha.DESCRIPTOR)}
    assert older == {repr(fact) for fact in facts(reflection.DESCRIPTOR)}


def test_the_default_pool_is_left_to_others():
    name = "inference.ModelInferRequest"
    assert inference.ModelInferRequest.DESCRIPTOR is POOL.FindMessageTypeByName(name)
    default = descriptor_pool.Default().FindMessageTypeByName(name)
    assert default is service_pb2.ModelInferRequest.DESCRIPTOR


def test_modules_hold_nested_and_imported_names():
    tensor = inference.ModelInferRequest.InferInputTensor(name="x", shape=[2])
    sent = inference.ModelInferRequest(inputs=[tensor]).SerializeToString()
    assert service_pb2.ModelInferRequest.FromString(sent).inputs[0].shape == [2]
    assert inference.ModelConfig is model_config.ModelConfig
    assert inference.DataType.Name(inference.TYPE_FP32) == "TYPE_FP32"


def generate(folder, *flags):
    command = [sys.executable, folder / "generate.py", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_generated_files_are_current():
    done = generate(PROTOS, "--check")
    assert done.returncode == 0, done.stderr


def test_a_new_proto_is_stale_until_generated(tmp_path):
    copy = shutil.copytree(PROTOS, tmp_path / "protos")
    (copy / "extra.proto").write_text('syntax = "proto3"; message Extra { int32 n = 1; }')
    stale = generate(copy, "--check")
    assert stale.returncode == 1
    assert "extra.pyi" in stale.stderr
    assert generate(copy).returncode == 0
    use = "from infercache_protos.extra import Extra; assert Extra(n=1).ByteSize() == 2"
    subprocess.run([sys.executable, "-c", use], cwd=copy, check=True)


def test_a_field_added_to_the_config_reaches_reflection_alone(tmp_path):
    copy = shutil.copytree(PROTOS, tmp_path / "protos")
    source, start = copy / "model_config.proto", "message ModelConfig {"
    added = "oneof choice { int32 one = 98; } map<string, string> more = 99;"
    source.write_text(source.read_text().replace(start, start + added))
    assert generate(copy, "--check").stderr.startswith("stale: reflected.binpb;")
