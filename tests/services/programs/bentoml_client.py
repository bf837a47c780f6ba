"""Calls a service with BentoML's own client, and prints each answer as a line of JSON.

It runs in BentoML's environment, as `bentoml_client.py URL FILE TIMES`.
"""

import json
import sys
from pathlib import Path

import bentoml

if __name__ == "__main__":
    url, file, times = sys.argv[1:]
    with bentoml.SyncHTTPClient(url) as client:
        for _ in range(int(times)):
            print(json.dumps(client.classify(image=Path(file))))
