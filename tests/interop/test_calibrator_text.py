"""How fp8conv-calibrate reads --text."""

import gzip
import json
import os
import tracemalloc
from pathlib import Path

import pytest
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from fp8conv.calibrate import CalibrationError, CalibrationWarning
from fp8conv.calibrate.text import read_windows

CHAT = [{"role": "user", "content": "Grüße"}, {"role": "assistant", "content": "你好"}]
SHAREGPT = [{"from": "human", "value": "Grüße"}, {"from": "gpt", "value": "你好"}]
PARTS = [CHAT[0] | {"content": [{"type": "text", "text": "Grüße"}, {"type": "image"}]}, CHAT[1]]
RENDERED = "[user]Grüße[assistant]你好"


@pytest.fixture
def tokenizer():
    """A token for each byte."""
    symbols = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    core.decoder = decoders.ByteLevel()
    template = "<s>{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


@pytest.fixture
def read(tmp_path, tokenizer):
    def texts(data, name="samples", count=4, length=512):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return [
            tokenizer.decode(w) for w in read_windows(tmp_path / name, tokenizer, count, length)
        ]

    return texts


SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_text_and_records_as_people_save_them(read, save):
    assert read(save("Grüße\n\n你好")) == ["<s>Grüße\n\n你好"]
    records = [{"messages": CHAT}, {"conversations": SHAREGPT}, {"messages": PARTS}, {"text": "a"}]
    expected = [f"<s>{RENDERED}" * 3 + "a</s>"]
    lines = "\n" + "\n \n".join(json.dumps(record, ensure_ascii=False) for record in records)
    assert read(save(lines)) == expected
    assert read(save(json.dumps(records, indent=2))) == expected


def test_a_stray_byte_and_a_long_text_without_ascii_pass(read):
    assert read(b"word " * 50 + b"\xff") == ["<s>" + "word " * 50 + "\ufffd"]
    assert len(read("你好😀" * 99_999)) == 4


def test_a_pipe(tokenizer):
    reader, writer = os.pipe()
    os.write(writer, b"some text")
    os.close(writer)
    (window,) = read_windows(Path(f"/dev/fd/{reader}"), tokenizer, 4, 512)
    os.close(reader)
    assert tokenizer.decode(window) == "<s>some text"


@pytest.mark.parametrize("form", ["{:07} ", '{{"text": "{:07}"}}\n'])
def test_windows_come_from_all_over_a_file_that_is_not_held(tmp_path, tokenizer, form):
    path = tmp_path / "long"
    path.write_text("".join(form.format(i) for i in range(800_000)))
    tracemalloc.start()
    windows = read_windows(path, tokenizer, 8, 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert {len(window) for window in windows} == {64}
    starts = [int(tokenizer.decode(window[1:]).strip()[:7]) for window in windows]
    assert starts == pytest.approx(range(0, 800_000, 100_000), abs=2)


def test_a_short_text_is_used_once(read):
    text = "".join(f"{i:04} " for i in range(200))
    windows = read(text, count=64, length=101)
    assert sorted("".join(window.removeprefix("<s>") for window in windows)) == sorted(text)


def test_one_long_record_fills_many_windows(read):
    assert len(read(json.dumps({"text": "word " * 1000}), count=8, length=64)) == 8


def test_chats_without_a_template(read, tokenizer):
    tokenizer.chat_template = None
    with pytest.warns(CalibrationWarning, match="no chat template"):
        assert read(json.dumps({"messages": CHAT})) == ["<s>Grüße\n\n你好\n\n"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no text"),
        (" \r\n\r\n", "no text"),
        ('{"text": ""}\n{"messages": []}', "no text"),
        (b"PAR1\0\0", "neither text nor JSONL"),
        ('{"text": "a"}\n\n{"text": "b', "line 3: it is not JSON"),
        ('{"prompt": "a"}', 'line 1: it has no "messages"'),
        ('{"messages": [{"content": "a"}]}', 'line 1: a message has no "role"'),
        (gzip.compress(b"text")[:-6], "ended"),
        ("Grüße aus Köln".encode("latin-1"), "not in UTF-8"),
        ('[{"text": "你好"}]'.encode("gbk"), "not in UTF-8"),
        pytest.param(b"word " * 9999 + "你好".encode("gbk") * 9999, "not in UTF-8", id="late"),
    ],
)
def test_bad_text_is_refused(read, data, message):
    with pytest.raises(CalibrationError, match=f"samples: .*{message}"):
        read(data)
