"""--html: one self-contained page, on which names stay text."""

import re
from html.parser import HTMLParser

import numpy as np

from tests.support.llama import random_tensors
from tests.support.tensor import Tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import CHECK_FAILED, FAILED, assert_mentions, by_name, read_report

HOSTILE_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "' onmouseover='alert(3)",
    "</title></svg></style><!-- &amp; %s%n \\",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data

    def assert_is_inert(self):
        assert not {"script", "img", "iframe", "object", "embed"} & set(self.tags)
        assert not re.search(r"url\(|@import", self.source)
        for name, value in self.attributes:
            assert not name.startswith("on")
            assert name not in ("src", "href") or value.startswith(("#", "data:"))


def test_contents(tool):
    output = tool.quantize(TINY_LLAMA, "--html", "page.html")
    page = Page(tool.cwd / "page.html")
    page.assert_is_inert()
    worst = max(read_report(output)["tensors"], key=lambda entry: entry.get("rel_l2", 0))
    assert_mentions(
        page.text, worst["name"], "layer", "down_proj", "saturat", "underflow", "kernel"
    )
    assert "svg" in page.tags
    assert not re.search(r"\b(nan|inf|null)\b", page.text)


def test_names_stay_text(tool):
    names = [f"layers.{number}.{name}.weight" for number, name in enumerate(HOSTILE_NAMES)]
    names.append("control\x1b\x01\n\u2028.weight")
    source = tool.write(random_tensors(dict.fromkeys(names, (4, 8))), to="<img src=y>")
    output = tool.quantize(source, "--html", "page.html")
    assert list(by_name(read_report(output))) == names
    page = Page(tool.cwd / "page.html")
    page.assert_is_inert()
    assert_mentions(page.text, *HOSTILE_NAMES, "<img src=y>")
    assert "\x1b" not in page.source


def test_failed_runs_and_compare_have_pages(tool):
    bad = tool.write({"<b>.weight": Tensor.of("F32", [[np.nan]])})
    tool.run("quantize", bad, "--html=failed.html", status=FAILED)
    assert_mentions(Page(tool.cwd / "failed.html").text, "failed", "<b>.weight", "--nonfinite")
    arguments = ["compare", TINY_LLAMA, tool.quantize(TINY_LLAMA), "--max-error=0.001"]
    tool.run(*arguments, "--html=compared.html", status=CHECK_FAILED)
    assert_mentions(Page(tool.cwd / "compared.html").text, "budget", "q_proj")


def test_stays_small_at_100000_tensors(tool):
    easy, hard = Tensor.of("F32", [[448, 1.01]]), Tensor.of("F32", [[448, 272]])
    names = [f"model.layers.{n // 250}.mlp.experts.{n % 250}.w2.weight" for n in range(100_000)]
    tensors = dict.fromkeys(names, easy) | {names[77_777]: hard}
    tool.quantize(tool.write(tensors), "--no-report", "--html=page.html")
    page = Page(tool.cwd / "page.html")
    assert names[77_777] in page.text
    assert len(page.source) < 500_000
    assert page.tags.count("tr") < 500


def test_a_page_over_budget_opens_with_a_few_of_the_worst(tool):
    easy, hard = Tensor.of("F32", [[448, 1.01]]), Tensor.of("F32", [[448, 272]])
    tensors = {f"fc{number}.weight": easy for number in range(100)} | {"last.weight": hard}
    arguments = ["quantize", tool.write(tensors), "--max-error=0", "--html=page.html"]
    tool.run(*arguments, status=CHECK_FAILED)
    page = Page(tool.cwd / "page.html")
    offenders = re.findall(r"(\w+)\.weight: its relative L2 error", page.text)
    assert offenders[0] == "last"
    assert len(offenders) < 10
    assert_mentions(page.text, "over budget", "not written")
