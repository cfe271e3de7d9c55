"""A server that misbehaves costs another try or a clear error, and never a wrong byte."""

import json
import shutil
import signal
import socket
import threading

import pytest

from tests.cli.hub.scene import (
    SHARDS,
    TINY,
    assert_as_local,
    assert_fetched_once,
    is_data,
    meddle_once,
)
from tests.support.hub_server import Hub
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import FAILED, assert_mentions

TOKEN = "hf_madeUpForThisTest"


def test_a_dropped_connection_goes_on_where_it_stopped(tool, hub, large):
    hub.meddle = lambda exchange: is_data(exchange) and setattr(exchange, "cut_at", 200_001)
    assert_as_local(tool, "quantize", "hf://acme/large", large, "--format", "nvfp4")
    assert_fetched_once(hub)


@pytest.mark.parametrize("kind", ["tree", "bytes"])
def test_a_stalled_connection_is_replaced(tool, hub, kind):
    stalled = meddle_once(
        hub, lambda e: e.kind == kind, lambda e: vars(e).update(cut_at=9, stalls=True)
    )
    impatient = tool.using(HF_HUB_DOWNLOAD_TIMEOUT="0.5", HF_HUB_ETAG_TIMEOUT="0.5")
    assert_as_local(impatient, "quantize", TINY, TINY_LLAMA)
    assert stalled


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve", "bytes"])
@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_refusal_is_tried_again(tool, hub, kind, status):
    refused = meddle_once(
        hub, lambda e: e.kind == kind, lambda e: e.refuse(status, Retry_After="0")
    )
    assert_as_local(tool, "quantize", TINY, TINY_LLAMA)
    assert refused


def test_tries_come_to_an_end(tool, hub):
    hub.meddle = lambda exchange: exchange.refuse(429, Retry_After="0")
    assert_mentions(tool.refuse("inspect", TINY), "too many requests", "HF_TOKEN")
    assert len(hub.log) == 6


@pytest.mark.parametrize(
    ("applies", "change"),
    [
        (is_data, lambda e: vars(e).update(cut_at=0, stalls=True)),
        (is_data, lambda e: e.refuse(503, Retry_After="500")),
        (lambda e: e.kind == "tree", lambda e: vars(e).update(cut_at=0, stalls=True)),
        (lambda e: e.kind == "tree", lambda e: e.refuse(429, RateLimit='"api";r=0;t=500')),
    ],
)
def test_a_signal_ends_any_wait(tool, hub, applies, change):
    waiting = threading.Event()
    hub.meddle = lambda exchange: applies(exchange) and (change(exchange), waiting.set())
    patient = tool.using(HF_HUB_DOWNLOAD_TIMEOUT="500", HF_HUB_ETAG_TIMEOUT="1500000000")
    with patient.start("quantize", TINY, "-o", "out") as process:
        assert waiting.wait(30)
        process.terminate()
        assert_mentions(process.communicate(timeout=30)[1].decode(), "interrupted by SIGTERM")
    assert process.returncode == -signal.SIGTERM
    assert not (tool.cwd / "out").exists()


def test_a_host_that_does_not_listen(tool):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        site = f"127.0.0.1:{unused.getsockname()[1]}"
        message = tool.using(HF_ENDPOINT=f"http://me:secret@{site}/").refuse("inspect", TINY)
    assert_mentions(message, f"cannot read from {site}", "HF_ENDPOINT")
    assert "secret" not in message


def test_the_quota_sets_the_wait(tool, hub):
    """Retry-After would outlast the test."""
    headers = {"RateLimit": '"api";r=0;t=0', "Retry_After": "500"}
    refused = meddle_once(hub, lambda _: True, lambda e: e.refuse(429, **headers))
    tool.run("inspect", TINY)
    assert refused


def test_a_listing_of_many_pages(tool, hub):
    hub.page_size = 1
    assert_as_local(tool, "quantize", TINY, TINY_LLAMA)
    assert sum(exchange.kind == "tree" for exchange in hub.log) == len([*TINY_LLAMA.iterdir()])


def test_the_next_page_is_found_among_other_links(tool, hub):
    def add_link(exchange):
        exchange.headers = {"link": "</style.css>; rel=preload"} | exchange.headers

    hub.page_size, hub.meddle = 5, add_link
    assert_as_local(tool, "quantize", TINY, TINY_LLAMA)


def hide_length(exchange):
    exchange.headers["Content-Length"], exchange.cut_at = "", 1 << 30


def test_whole_files_of_no_stated_length(tool, hub):
    hub.honours_ranges, hub.meddle = False, hide_length
    assert_as_local(tool, "quantize", TINY, TINY_LLAMA)


def test_a_page_in_the_place_of_a_file_is_an_error(tool, hub):
    def send_page(exchange):
        exchange.refuse(200)
        exchange.body = b"<p>Log in</p>" * 2000
        hide_length(exchange)

    local = shutil.copytree(TINY_LLAMA, tool.cwd / "own", dirs_exist_ok=True)
    (local / "merges.txt").write_text("a b\n" * 20_000)
    meddle_once(hub, lambda exchange: exchange.name == "merges.txt", send_page)
    assert_mentions(tool.refuse("quantize", "hf://acme/own"), "merges.txt", "wrong length")


def test_a_server_that_ignores_ranges_is_asked_once_for_the_data(tool, hub, large):
    hub.honours_ranges = False
    assert_as_local(tool, "quantize", "hf://acme/large", large, "--format", "nvfp4")
    assert [len(hub.spans(name)) for name in SHARDS] == [2, 2, 2]


def test_a_signed_address_is_used_again_until_it_expires(tool, hub, large):
    expired = meddle_once(hub, is_data, lambda exchange: exchange.refuse(403))
    assert_as_local(tool, "quantize", "hf://acme/large", large)
    other = next(name for name in SHARDS if name != expired[0].name)
    assert sum(e.kind == "resolve" and e.name == other for e in hub.log) == 1


def shift(exchange):
    first, last = exchange.span[0] - 2, exchange.span[-1] - 2
    exchange.span = range(first, last + 1)
    exchange.headers["Content-Range"] = f"bytes {first}-{last}/{exchange.file.stat().st_size}"


def resize(exchange, change, is_stated):
    exchange.span = range(exchange.span.start - max(change, 0), exchange.span.stop + min(change, 0))
    if not is_stated:
        hide_length(exchange)


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        (shift, "another range"),
        (lambda e: e.headers.pop("Content-Range"), "another range"),
        (lambda e: e.headers.update({"Content-Range": e.headers["Content-Range"] + "0"}), "size"),
        (lambda e: setattr(e, "status", 200), "another range"),
        (lambda e: resize(e, -2, True), "wrong length"),
        (lambda e: resize(e, -2, False), "wrong length"),
        (lambda e: resize(e, 2, True), "wrong length"),
        (lambda e: resize(e, 2, False), "wrong length"),
        (lambda e: e.headers.update({"Content-Encoding": "gzip"}), "compressed"),
        (lambda e: e.headers.update({"ETag": '"new"'}), "changed"),
        (lambda e: e.headers.update({"X-Repo-Commit": "4" * 40}), "another commit"),
        (lambda e: e.headers.update({"X-Linked-Etag": "4" * 64}), "another file"),
    ],
)
def test_other_bytes_than_were_asked_for_are_an_error(tool, hub, change, fact):
    meddle_once(hub, lambda exchange: exchange.name == SHARDS[1] and is_data(exchange), change)
    assert_mentions(tool.refuse("quantize", TINY, "-o", "out"), f"{TINY}/{SHARDS[1]}", fact)
    assert not (tool.cwd / "out").exists()


def test_a_config_beside_a_file_is_not_passed_over_in_silence(tool, hub):
    hub.meddle = lambda exchange: exchange.name == "config.json" and exchange.refuse(403)
    assert_mentions(tool.refuse("quantize", f"{TINY}/{SHARDS[0]}"), "config.json", "403")


@pytest.mark.parametrize(
    "path", ["../out", "/out", "a/../../out", "a//b", "./a", "", "config.json", "config.json/a"]
)
def test_a_listing_cannot_lead_out_of_the_folder(tool, hub, path):
    def add(exchange):
        entry = {"type": "file", "path": path, "size": 1}
        exchange.body = json.dumps([*json.loads(exchange.body), entry]).encode()

    meddle_once(hub, lambda exchange: exchange.kind == "tree", add)
    assert_mentions(tool.refuse("quantize", TINY), "listing", path)
    assert [entry.name for entry in tool.cwd.iterdir()] == ["own"]


@pytest.mark.parametrize("kind", ["revision", "tree"])
@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"", b'{"sha": "../x"}', b"[{}]"])
def test_an_answer_that_is_no_listing(tool, hub, kind, body):
    hub.meddle = lambda exchange: exchange.kind == kind and setattr(exchange, "body", body)
    assert_mentions(tool.refuse("inspect", TINY), "no listing", "HF_ENDPOINT")


@pytest.mark.parametrize(("place", "fact"), [(None, "redirects"), ("ftp://127.0.0.1/x", "https")])
def test_a_redirect_that_leads_nowhere(tool, hub, place, fact):
    place = place and place.replace("127.0.0.1", hub.second_url.removeprefix("http://"))
    hub.meddle = lambda exchange: exchange.refuse(307, Location=place or exchange.target)
    assert_mentions(tool.refuse("inspect", TINY), fact)


@pytest.mark.parametrize(
    ("address", "facts"),
    [
        ("hf://acme/absent", ["no such repository", "private", "HF_TOKEN"]),
        (f"{TINY}@absent", ["no such branch"]),
        (f"{TINY}/absent", ["no such file"]),
        ("hf://acme/own", ["no such file"]),
    ],
)
def test_what_is_missing_is_named(tool, address, facts):
    assert_mentions(tool.refuse("verify", address), address, *facts)


@pytest.mark.parametrize(("token", "fact"), [("", "hf auth login"), (TOKEN, "no access")])
def test_a_gated_repository(tool, hub, token, fact):
    headers = {"X_Error_Code": "GatedRepo", "X_Error_Message": f"Not for {token or 'you'}"}
    hub.meddle = lambda exchange: exchange.kind == "resolve" and exchange.refuse(403, **headers)
    result = tool.using(HF_TOKEN=token).run("quantize", TINY, "--json", status=FAILED)
    assert_mentions(result.stderr, "gated", "accept the terms", fact)
    assert result.stderr.count("\n") == 1
    assert TOKEN not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({"HF_TOKEN": TOKEN, "HUGGING_FACE_HUB_TOKEN": "older"}, TOKEN),
        ({"HUGGING_FACE_HUB_TOKEN": "older"}, "older"),
        ({}, "saved"),
        ({"HF_TOKEN_PATH": "absent"}, None),
        ({"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"}, None),
    ],
)
def test_the_token_goes_to_the_endpoint_alone(tool, hub, variables, sent):
    (tool.cwd / "home").mkdir()
    (tool.cwd / "home/token").write_bytes(b"\xef\xbb\xbfsaved\r\n")

    def page_elsewhere(exchange):
        if link := exchange.headers.get("Link"):
            exchange.headers["Link"] = link.replace(hub.url, hub.second_url)

    hub.page_size, hub.meddle = 4, page_elsewhere
    result = tool.using(**variables).run("quantize", TINY, "--json")
    assert {(f"http://{e.asked['host']}", e.asked.get("authorization")) for e in hub.log} == {
        (hub.url, sent and f"Bearer {sent}"),
        (hub.second_url, None),
    }
    assert TOKEN not in result.stdout + result.stderr


def test_a_broken_token_is_refused_unseen(tool, hub):
    message = tool.using(HF_TOKEN=f"{TOKEN}\r\nX: y").refuse("inspect", TINY)
    assert_mentions(message, "token", "HF_TOKEN")
    assert TOKEN not in message
    assert not hub.log


@pytest.mark.parametrize("is_exempt", [False, True])
def test_a_proxy(tool, hub, is_exempt):
    proxy = Hub(hub.repositories)
    variables = {"http_proxy": proxy.url, "no_proxy": "127.0.0.1" if is_exempt else ""}
    try:
        assert_as_local(tool.using(**variables), "quantize", TINY, TINY_LLAMA)
    finally:
        proxy.close()
    assert (bool(hub.log), bool(proxy.log)) == (is_exempt, not is_exempt)
