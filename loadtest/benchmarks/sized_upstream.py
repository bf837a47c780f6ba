"""The cheap upstream, with a reply of a chosen size.

Usage: python -m loadtest.sized_upstream HOST:PORT MODEL REPLY_BYTES
"""

import sys

import uvloop

from loadtest.benchmarks import cheap_upstream

if __name__ == "__main__":
    address, model, reply_bytes = sys.argv[1:]
    cheap_upstream.REPLY_FLOATS = int(reply_bytes) // 4
    uvloop.run(cheap_upstream.serve(address, model))
