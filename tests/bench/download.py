"""Fetches a repository's files over 16 connections, in equal shares, and keeps nothing."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

CONNECTIONS = 16


def download(endpoint: str, repository: str) -> None:
    get = build_opener(ProxyHandler({})).open
    files = json.load(get(f"{endpoint}/api/models/{repository}/tree/main"))

    def fetch_share(number: int) -> None:
        buffer = bytearray(1 << 20)
        for file in files:
            first, end = (file["size"] * n // CONNECTIONS for n in (number, number + 1))
            url = f"{endpoint}/{repository}/resolve/main/{file['path']}"
            with get(Request(url, headers={"Range": f"bytes={first}-{end - 1}"})) as response:
                assert sum(iter(lambda: response.readinto(buffer), 0)) == end - first

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(fetch_share, range(CONNECTIONS)))


if __name__ == "__main__":
    start = time.monotonic()
    download(*sys.argv[1:])
    print(f"{time.monotonic() - start:.3f} s after imports")
