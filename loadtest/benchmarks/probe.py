"""Times one small call after another, for `stalls.py`: `probe ADDRESS`.

For each line on its input, it prints the seconds of the longest call since the last. It is a
process of its own, so that nothing else that the benchmark does can hold it up.
"""

import gc
import select
import sys

import grpc

from loadtest.payloads import MODEL_INFER, PAYLOADS
from loadtest.report import timed

_PAUSE = 0.001


def main(address):
    gc.disable()
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        infer, request = channel.unary_unary(MODEL_INFER), PAYLOADS["string"].frame[5:]
        longest = 0.0
        while True:
            longest = max(longest, timed(infer, request)[0])
            if select.select([sys.stdin], [], [], _PAUSE)[0]:
                if not sys.stdin.readline():
                    return
                print(longest, flush=True)
                longest = 0.0


if __name__ == "__main__":
    main(sys.argv[1])
