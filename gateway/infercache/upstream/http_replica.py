"""A replica's HTTP port, to which an inference is the POST that it stands for."""

from infercache.config.settings import Settings
from infercache.protocol.status import Metadata, Reply
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.http import HttpClient, HttpRequest, HttpResponse, NotSentError
from infercache.upstream.posting import Room, post
from infercache.upstream.replica import Replica


class HttpReplica(Replica):
    """One address of one of an upstream's `urls`."""

    def __init__(
        self, client: HttpClient, url: str, address: str, room: Room, settings: Settings
    ) -> None:
        super().__init__(address)
        self.url = url
        self.problem = ""
        """Why it is not reachable."""
        self._client = client
        self._room = room
        self._ignored = settings.ignored_response_headers

    async def call(
        self,
        message: bytes,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        *,
        repeatable: bool = False,
    ) -> Reply:
        how = timeout, repeatable, self._room, self._ignored
        return await post(self.open, message, metadata, *how)

    async def open(self, request: HttpRequest) -> HttpResponse:
        """Raises NotSentError or RpcError."""
        self.in_flight += 1
        self.unanswered += 1
        try:
            response = await self._client.open(self.url, self.address, request, self._end_call)
        except BaseException as error:
            self._end_call()
            if isinstance(error, NotSentError):
                self.reachable, self.problem = False, str(error)
            raise
        self.unanswered = 0
        return response

    def _end_call(self) -> None:
        self.in_flight -= 1
