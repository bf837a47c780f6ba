"""Presents a REST inference as an InferRequest, doing as little as a hit needs.

A hit builds no protobuf message, and does not parse a large array whose text was seen before.
"""

from typing import Final

from infercache.protocol.digest import Hash
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.response import with_id
from infercache.protocol.kserve.rest.elements import read_elements
from infercache.protocol.kserve.rest.skeleton import SplitBody
from infercache.protocol.kserve.rest.template import Template
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields

_MIN_MEMO_BYTES: Final = 512
_MAX_MEMO_BYTES: Final = 8 << 20
_MAX_MEMO_ELEMENTS: Final = 1 << 18
"""The most elements whose parsing is put off, as on a miss it then falls to the event loop."""
_ENTRIES_PER_HALF: Final = 1 << 15


class _DigestCache:
    """Maps the digest of a valid array's text to the digest of its raw tensor.

    Both are made with the keys' own hash, so a collision here is as unlikely as between keys.
    """

    def __init__(self) -> None:
        self._young: dict[bytes, bytes] = {}
        self._old: dict[bytes, bytes] = {}

    def get(self, text: bytes) -> bytes:
        digest = self._young.get(text)
        if digest is None and (digest := self._old.get(text)) is not None:
            self.put(text, digest)
        return digest or b""

    def put(self, text: bytes, digest: bytes) -> None:
        if len(self._young) >= _ENTRIES_PER_HALF:
            self._young, self._old = {}, self._young
        self._young[text] = digest


_digests_by_hash: Final[dict[Hash, _DigestCache]] = {}


class TranslatedRequest(InferRequest):
    """An InferRequest made from a REST body, whose message and tensors are built on demand.

    The constructor raises any UntranslatableError, so that no later use can.
    """

    def __init__(
        self, template: Template, split: SplitBody, body: bytes, end: int, hash_bytes: Hash | None
    ) -> None:
        super().__init__(b"", template.envelope, split.id or template.id, [], template.bypass)
        self._template = template
        self._arrays = split.arrays
        self._body = b""
        """The REST body, which is kept while any array is unparsed."""
        self._hash = hash_bytes
        self._digests: list[bytes] = []
        """The digest of each tensor, or empty bytes where it is not known."""
        if end > _MAX_MEMO_BYTES or template.json_elements > _MAX_MEMO_ELEMENTS:
            hash_bytes = None
        self.size = len(template.serialized) + len(self.id)
        for tensor in template.inputs:
            raw: bytes | memoryview = b""
            digest = b""
            if tensor.array < 0:
                raw = memoryview(body)[end : end + tensor.binary_size]
                end += tensor.binary_size
            else:
                array = split.arrays[tensor.array]
                is_long = tensor.width > 0 and array.end - array.start >= _MIN_MEMO_BYTES
                if hash_bytes is None or not is_long:
                    raw = read_elements(tensor, body, array)
                else:
                    known = _digests_by_hash.get(hash_bytes)
                    if known is None:
                        known = _digests_by_hash[hash_bytes] = _DigestCache()
                    text = hash_bytes(
                        tensor.kind + hash_bytes(memoryview(body)[array.start : array.end])
                    )
                    if digest := known.get(text):
                        self._body = body
                    else:
                        raw = read_elements(tensor, body, array)
                        known.put(text, digest := hash_bytes(raw))
            self._tensors.append(raw)
            self._digests.append(digest)
            self.size += tensor.count * tensor.width or len(raw)

    @property
    def message(self) -> bytes:
        if not self._message:
            start = with_id(self._template.serialized, self.id)
            self._message = with_fields(start, REQUEST_RAW_TAG, self.tensors)
        return self._message

    @property
    def tensors(self) -> list[bytes | memoryview]:
        if body := self._body:
            for index, tensor in enumerate(self._template.inputs):
                if self._digests[index] and not self._tensors[index]:
                    self._tensors[index] = read_elements(tensor, body, self._arrays[tensor.array])
            self._body = b""
        return self._tensors

    def hash_tensors(self, hash_bytes: Hash) -> bytes:
        if hash_bytes is not self._hash:
            return b"".join([hash_bytes(tensor) for tensor in self.tensors])
        digests = b""
        for index, digest in enumerate(self._digests):
            digests += digest or hash_bytes(self._tensors[index])
        return digests
