"""The private descriptor pools, and the message classes made from the gateway's own.

tritonclient, KServe and MLServer each put `inference.*` in protobuf's default pool, where a second
definition is an error. Ours stay out of it, so any of them can share a process with the gateway.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _load(name: str) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    serialized = files("infercache_protos").joinpath(name).read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


POOL = _load("descriptors.binpb")
REFLECTED = _load("reflected.binpb")
"""The same with ModelConfig whole. Only to describe: a config parsed by it has other digests."""


def exports(file_name: str) -> dict[str, Any]:
    """The names that protoc's own module for this file would hold."""
    file = POOL.FindFileByName(file_name)
    names: dict[str, Any] = {}
    for dependency in file.public_dependencies:
        names |= exports(dependency.name)
    for name, enum in file.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names |= {value.name: value.number for value in enum.values}
    for name, message in file.message_types_by_name.items():
        names[name] = _message_class(message)
    return names | {"DESCRIPTOR": file}


def _message_class(descriptor: Any) -> type:
    message_class = message_factory.GetMessageClass(descriptor)
    for nested in descriptor.nested_types:
        setattr(message_class, nested.name, _message_class(nested))
    return message_class
