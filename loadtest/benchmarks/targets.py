"""The speed targets: a bound on a section's ratio, for each payload or row that has one."""

import operator

_BOUNDS = {"at least": operator.ge, "at most": operator.le}

TARGETS = {
    # Triton's CPU for a hit, over ours.
    ("hits", "string"): ("at least", 2.3),
    ("hits", "embedding"): ("at least", 2.3),
    ("hits", "image"): ("at least", 3.0),
    ("hits", "large-image"): ("at least", 3.0),
    ("http", "features as JSON"): ("at least", 1.1),
    ("http", "embedding as JSON"): ("at least", 2.0),
    ("http", "embedding as binary"): ("at least", 1.3),
    ("http", "image as JSON"): ("at least", 3.0),
    ("http", "image as binary"): ("at least", 5.0),
    ("clients", "gRPC raw 3 KB, hit"): ("at least", 1.3),
    ("clients", "gRPC typed 3 KB, hit"): ("at least", 1.3),
    ("clients", "gRPC stream 3 KB, hit"): ("at least", 1.3),
    ("clients", "REST JSON 3 KB, hit"): ("at least", 2.0),
    ("clients", "REST JSON 3 KB with gzip, hit"): ("at least", 3.0),
    # Our CPU for a hit, over nginx's.
    ("routes", "string"): ("at most", 1.5),
    ("routes", "embedding"): ("at most", 1.5),
    # Our CPU for a call, over HAProxy's.
    ("misses", "embedding"): ("at most", 4.0),
    ("relayed", "embedding"): ("at most", 2.5),
    ("http-hop", "embedding relayed"): ("at most", 3.0),
    ("http-hop", "embedding missed"): ("at most", 4.5),
    ("http-hop", "embedding relayed with 200 events"): ("at most", 1.5),
    ("clients", "embeddings 1 as floats, hit"): ("at most", 2.0),
    ("clients", "embeddings 1 as floats, miss"): ("at most", 9.0),
    ("clients", "embeddings 32 as floats, miss"): ("at most", 12.0),
    # The plain server's CPU for a Redis hit, over ours.
    ("tiers", "string"): ("at least", 2.0),
    # Resident bytes for an entry, beyond its key and reply.
    ("overhead", "string"): ("at most", 400.0),
    # The peak growth of resident memory, over the budget.
    ("shifts", "string"): ("at most", 1.4),
    # The release's longest stall, over ours.
    ("stalls", "string"): ("at least", 30.0),
    # The growth of eight workers' memory, over the budget.
    ("workers-memory", "string"): ("at most", 1.0),
}


def missed(section, ratios):
    """A line for each target that a section's ratios, by payload, do not meet."""
    return [
        f"{section}, {payload}: {ratios[payload]:.2f}, and the target is {bound} {limit}"
        for (name, payload), (bound, limit) in TARGETS.items()
        if name == section and payload in ratios and not _BOUNDS[bound](ratios[payload], limit)
    ]
