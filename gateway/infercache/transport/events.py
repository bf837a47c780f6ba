"""The HTTP/2 events of every call, as constants: compiled code looks other names up at each use."""

from typing import Final

import ngh2

REQUEST_RECEIVED: Final = ngh2.RequestReceived
RESPONSE_RECEIVED: Final = ngh2.ResponseReceived
DATA_RECEIVED: Final = ngh2.DataReceived
TRAILERS_RECEIVED: Final = ngh2.TrailersReceived
STREAM_CLOSED: Final = ngh2.StreamClosed
