"""A mosec service that doubles numbers. It runs in mosec's environment, with mosec's own flags."""

from mosec import Server, Worker


class Double(Worker):
    def forward(self, data):
        return {"y": [2 * each for each in data["x"]]}


if __name__ == "__main__":
    server = Server()
    server.append_worker(Double)
    server.run()
