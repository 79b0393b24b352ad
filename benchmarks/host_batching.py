"""The throughput of `/v1/embeddings` with 16 clients, with and without dynamic batching.

python -m benchmarks.host_batching [MODEL]

MODEL is all-MiniLM-L6-v2 or an optimized copy. Each request is one short text. The clients share
the server's cores. The `openai` client first checks the embeddings against sentence-transformers'.
"""

import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
from sentence_transformers import SentenceTransformer

from benchmarks.commands import BILLHOOK

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
CLIENT_COUNT, ROUND_COUNT, ROUND_SECONDS = 16, 5, 1.0
TEXTS = (
    "cheap flights to Lisbon",
    "how to boil an egg",
    "weather tomorrow",
    "best running shoes for flat feet",
    "python sort a dictionary",
)


@contextlib.contextmanager
def run_host(model: str, *options: str):
    with tempfile.TemporaryDirectory() as directory:
        command = [BILLHOOK, "host", model, "--name=m", "--port=0", "--home", directory, "--json"]
        with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as server:
            try:
                yield json.loads(server.stdout.readline())
            finally:
                server.terminate()


def measure_throughput(startup: dict, client_count: int) -> float:
    """Return the requests per second of one round."""
    headers, start = {"Authorization": f"Bearer {startup['token']}"}, time.perf_counter()

    def send_requests(client_index: int) -> int:
        connection, count = http.client.HTTPConnection(startup["url"].removeprefix("http://")), 0
        while time.perf_counter() - start < ROUND_SECONDS:
            text = TEXTS[(client_index + count) % len(TEXTS)]
            body = json.dumps({"model": "m", "input": text, "encoding_format": "base64"}).encode()
            connection.request("POST", "/v1/embeddings", body, headers)
            response = connection.getresponse()
            assert response.read() and response.status == 200
            count += 1
        connection.close()
        return count

    with ThreadPoolExecutor(client_count) as pool:
        return sum(pool.map(send_requests, range(client_count))) / (time.perf_counter() - start)


def main(model: str = f"hf://{REPOSITORY}") -> None:
    with run_host(model) as batched, run_host(model, "--max-batch-size=1") as unbatched:
        client = openai.OpenAI(base_url=f"{batched['url']}/v1", api_key=batched["token"])
        actual = [item.embedding for item in client.embeddings.create(model="m", input=TEXTS).data]
        difference = np.abs(SentenceTransformer(REPOSITORY).encode(list(TEXTS)) - actual).max()
        print(f"Largest difference from sentence-transformers: {difference:.1g}")
        cases = {
            "1 client": (batched, 1),
            f"{CLIENT_COUNT} clients, not batched": (unbatched, CLIENT_COUNT),
            f"{CLIENT_COUNT} clients, batched": (batched, CLIENT_COUNT),
        }
        rounds = [
            [measure_throughput(*case) for case in cases.values()] for _ in range(1 + ROUND_COUNT)
        ]
        for name, rates in zip(cases, zip(*rounds[1:], strict=True), strict=True):
            print(f"{name:26} {statistics.median(rates):6.0f} requests/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
