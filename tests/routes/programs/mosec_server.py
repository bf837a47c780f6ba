"""mosec with a JSON route, a msgpack route, a random one and an event stream.

It runs in mosec's environment, with mosec's own flags. The file `weight` is the model's weight, and
each inference adds a byte to the file `calls`.
"""

import random
from pathlib import Path

from mosec import Runtime, Server, SSEWorker, ValidationError, Worker
from mosec.mixin import MsgpackMixin


class Scale(Worker):
    def forward(self, data):
        with Path("calls").open("ab") as calls:
            calls.write(b".")
        if "x" not in data:
            raise ValidationError("x is missing")
        weight = int(Path("weight").read_text())
        return {"y": [weight * each for each in data["x"]], "keys": list(data)}


class Packed(MsgpackMixin, Scale):
    pass


class Dice(Worker):
    def forward(self, data):
        return {"y": random.random() * 1e6}


class Words(SSEWorker):
    def forward(self, data):
        for word in data["words"]:
            self.send_stream_event(word)
        return data


if __name__ == "__main__":
    server = Server()
    workers = {"/inference": Scale, "/packed": Packed, "/dice": Dice, "/words": Words}
    server.register_runtime({path: [Runtime(worker)] for path, worker in workers.items()})
    server.run()
