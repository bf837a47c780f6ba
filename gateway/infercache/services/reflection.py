"""gRPC server reflection of the .proto files, whole. v1 and v1alpha have the same messages."""

from collections.abc import Sequence

from google.protobuf.descriptor import FileDescriptor

from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply
from infercache.services.handlers import RpcHandlers, Stream, parse
from infercache_protos import reflection
from infercache_protos.pool import REFLECTED

_Response = reflection.ServerReflectionResponse
_SERVICES = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")


class Reflection:
    """Serves gRPC reflection for these services, so that grpcurl needs no .proto files."""

    def __init__(self, services: Sequence[str]) -> None:
        self._services = [*services, *_SERVICES]

    def add_to(self, methods: RpcHandlers) -> None:
        for service in _SERVICES:
            methods.streams[f"/{service}/ServerReflectionInfo"] = self._serve

    async def _serve(self, _call: Call, stream: Stream) -> Reply:
        while (message := await stream.receive()) is not None:
            request = parse(reflection.ServerReflectionRequest, message)
            await stream.send(self._answer(request).SerializeToString())
        return Reply()

    def _answer(self, request: reflection.ServerReflectionRequest) -> _Response:
        """Answers one reflection request. What is not found is an error inside the response."""
        response = _Response(valid_host=request.host, original_request=request)
        try:
            match request.WhichOneof("message_request"):
                case "list_services":
                    for name in self._services:
                        response.list_services_response.service.add(name=name)
                case "file_by_filename":
                    _add_file(response, REFLECTED.FindFileByName(request.file_by_filename))
                case "file_containing_symbol":
                    _add_file(response, _file_of(request.file_containing_symbol))
                case "all_extension_numbers_of_type":
                    base = REFLECTED.FindMessageTypeByName(request.all_extension_numbers_of_type)
                    response.all_extension_numbers_response.base_type_name = base.full_name
                case _:
                    raise KeyError
        except KeyError:
            response.error_response.error_code = Code.NOT_FOUND
            response.error_response.error_message = "no such file, symbol or extension"
        return response


def _file_of(symbol: str) -> FileDescriptor:
    """Returns the file that defines a symbol or a method. Raises KeyError if there is none."""
    file: FileDescriptor
    try:
        file = REFLECTED.FindFileContainingSymbol(symbol)
    except KeyError:
        file = REFLECTED.FindMethodByName(symbol).containing_service.file
    return file


def _add_file(response: _Response, file: FileDescriptor) -> None:
    """Adds a file to a response, with all that it imports."""
    response.file_descriptor_response.file_descriptor_proto.append(file.serialized_pb)
    for dependency in file.dependencies:
        _add_file(response, dependency)
