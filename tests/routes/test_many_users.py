"""The head that each of many users repeats is parsed only once."""

from infercache.frontends.http.heads import HeadReader

OPENAI_CLIENT = [
    (b"Host", b"gateway:8100"),
    (b"Accept-Encoding", b"gzip, deflate"),
    (b"Connection", b"keep-alive"),
    (b"Accept", b"application/json"),
    (b"Content-Type", b"application/json"),
    (b"User-Agent", b"OpenAI/Python 2.0.0"),
    *[(b"X-Stainless-%d" % each, b"some value") for each in range(9)],
]


def test_the_heads_of_a_thousand_users_are_all_remembered():
    reader = HeadReader(())

    def read(user):
        headers = [*OPENAI_CLIENT, (b"Authorization", b"Bearer sk-%0160d" % user)]
        return reader.read(b"POST", b"/v1/embeddings", headers, [], None)

    first = [read(user) for user in range(1000)]
    assert all(read(user) is head for user, head in enumerate(first))
