"""The functions do what the commands do, and fail as Python does."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fp8conv
from tests.support.hub_server import COMMIT, Hub
from tests.support.model_folder import fingerprint
from tests.support.safetensors_file import header_for
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import HANG_SECONDS, ROOT, by_name, read_report

pytestmark = pytest.mark.usefixtures("python_package")

VALUES = np.linspace(-3, 3, 4 * 64, dtype=np.float32).reshape(4, 64)


def test_keywords_give_the_commands_bytes_and_report(tool):
    globs = ["*.q_proj*", "*.k_proj*", "*.v_proj*"]
    report = fp8conv.quantize(
        TINY_LLAMA,
        output=Path("out"),
        format="nvfp4",
        for_=["vllm", "sglang"],
        exclude=globs,
        search=True,
        force=False,
        seed=None,
        max_error=0.5,
    )
    options = ["--format", "nvfp4", "--for", "vllm,sglang", "--search"]
    expected = tool.quantize(TINY_LLAMA, *options, *(f"--exclude={glob}" for glob in globs))
    assert fingerprint(tool.cwd / "out") == fingerprint(expected)
    assert report == read_report(tool.cwd / "out")


def test_each_command_has_its_function(tool):
    np.save("x.npy", VALUES)
    VALUES.tofile("x.bin")
    reports = [
        fp8conv.quantize("x.npy", "q.safetensors"),
        fp8conv.dequantize(b"q.safetensors", "back.npy", select=range(1, 3)),
        fp8conv.convert("x.bin", "half.npy", to="f16", dtype="f32", shape=(4, 64)),
        fp8conv.swiglu("x.npy", "s.npy", split="last"),
        fp8conv.inspect("q.safetensors"),
        fp8conv.verify(["q.safetensors", Path("x.npy")]),
        fp8conv.compare("x.npy", "half.npy"),
    ]
    names = ["quantize", "dequantize", "convert", "swiglu", "inspect", "verify", "compare"]
    assert [(r["command"], r["status"]) for r in reports] == [(name, "ok") for name in names]
    np.testing.assert_allclose(np.load("back.npy"), VALUES[1:3], rtol=2**-4)
    np.testing.assert_array_equal(np.load("half.npy"), VALUES.astype(np.float16))
    assert np.load("s.npy").shape == (4, 32)


@pytest.mark.parametrize(("source", "output"), [("--force", "-f"), ("-", "-o"), ("-h", "-")])
def test_names_with_a_dash_are_names(tool, source, output):
    shutil.copytree(TINY_LLAMA, source)
    fp8conv.quantize(source, output)
    assert fingerprint(tool.cwd / output) == fingerprint(tool.quantize(TINY_LLAMA))


def test_options_of_any_name_reach_the_executable(tool, monkeypatch):
    script = tool.cwd / "other"
    script.write_text('#!/bin/sh\nprintf "%s\\n" "$@" >words\necho \'{"warnings": []}\'\n')
    script.chmod(0o755)
    monkeypatch.setenv("FP8CONV", str(script))
    assert fp8conv.executable() == script
    fp8conv.quantize("m", kv_cache="fp8", recipe={"*.a": "keep", "*.b": "e4m3,row"}, part=(1, 4))
    words = (tool.cwd / "words").read_text().split()
    assert words[3:] == [
        *("--kv-cache=fp8", "--recipe=*.a=keep", "--recipe=*.b=e4m3,row", "--part=1/4"),
        *("--", "m"),
    ]


def test_a_missing_executable_is_named(monkeypatch):
    monkeypatch.setenv("FP8CONV", "./absent")
    with pytest.raises(fp8conv.FailedError, match=r"FP8CONV names \./absent"):
        fp8conv.inspect(TINY_LLAMA)


def test_a_failure_carries_its_report():
    with pytest.raises(fp8conv.FailedError, match=r"absent\.safetensors: cannot open") as caught:
        fp8conv.quantize("absent.safetensors")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, copy.report["errors"][0]["file"]) == (1, "absent.safetensors")


def test_a_failed_check_carries_its_figures(tool):
    with pytest.raises(fp8conv.CheckFailedError) as caught:
        fp8conv.quantize(TINY_LLAMA, "out", max_error=1e-6)
    assert by_name(caught.value.report)["model.layers.0.mlp.up_proj.weight"]["rel_l2"] > 1e-6
    assert not (tool.cwd / "out").exists()


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (TINY_LLAMA, {"formt": "e4m3"}, "did you mean --format"),
        (TINY_LLAMA, {"format": "nvfp4", "scale": "row"}, "fixes its own scales"),
        (TINY_LLAMA, {"only": []}, "only is empty"),
        ([], {}, "needs an input"),
    ],
)
def test_misuse(tool, inputs, options, message):
    with pytest.raises(fp8conv.UsageError, match=message):
        fp8conv.quantize(inputs, "out", **options)
    assert not (tool.cwd / "out").exists()


def test_warnings_point_at_the_caller():
    np.save("x.npy", np.where(VALUES > 2, np.inf, VALUES))
    with pytest.warns(fp8conv.Fp8convWarning, match="NaN or Inf") as caught:
        report = fp8conv.quantize("x.npy", "q.safetensors", nonfinite="saturate")
    assert [(str(w.message), w.filename) for w in caught] == [(report["warnings"][0], __file__)]


# The job runs, but Popen waits for the caller to be interrupted before it returns.
SLOW_TO_START = """
import subprocess, threading
interrupted = threading.Event()
def interrupt(*arguments):
    interrupted.set()
    signal.default_int_handler(*arguments)
def start_slowly(*arguments, start=subprocess.Popen.__init__, **options):
    start(*arguments, **options)
    interrupted.wait(5)
signal.signal(signal.SIGINT, interrupt)
subprocess.Popen.__init__ = start_slowly
"""
# Another thread takes the signal, so the main thread's wait is not broken.
TAKEN_ELSEWHERE = """
import threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
"""
PREAMBLES = {"running": "", "starting": SLOW_TO_START, "other-thread": TAKEN_ELSEWHERE}


@pytest.mark.parametrize("moment", PREAMBLES)
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["notebook", "terminal"])
def test_an_interrupt_leaves_nothing_unfinished(tool, send, moment):
    os.mkfifo("stalled")
    program = f"""
import fp8conv, os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
{PREAMBLES[moment]}
try:
    fp8conv.quantize("stalled", "out.safetensors", no_report=True)
except KeyboardInterrupt:
    print(*os.listdir())
"""
    with contextlib.ExitStack() as stack:
        pipe = stack.enter_context(Path("stalled").open("r+b", buffering=0))
        pipe.write(header_for({"a.weight": ("F32", (1024, 1024))}) + bytes(4096))
        python = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-c", program],
                env={**os.environ, "PYTHONPATH": str(ROOT / "src/python")},
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        stack.callback(pipe.close)
        while not (tool.cwd / ".out.safetensors.partial").exists():
            assert python.poll() is None
            time.sleep(0.01)
        send(python.pid, signal.SIGINT)
        assert python.communicate(timeout=HANG_SECONDS)[0] == "stalled\n"


def test_a_job_runs_where_no_thread_can_start(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    expected = fp8conv.inspect(TINY_LLAMA)["tensors"]
    monkeypatch.setattr("_thread.start_new_thread", refuse)
    assert fp8conv.inspect(TINY_LLAMA)["tensors"] == expected


def test_a_failure_to_start_reaches_the_caller():
    with pytest.raises(OSError, match="Argument list too long"):
        fp8conv.inspect("x" * (4 << 20))


@pytest.mark.parametrize("kind", [str, Path])
def test_a_hub_address_is_passed_on(tool, monkeypatch, kind):
    with contextlib.closing(Hub({"acme/tiny": TINY_LLAMA})) as hub:
        for key, value in hub.variables(tool.cwd / "home").items():
            monkeypatch.setenv(key, value)
        report = fp8conv.quantize(kind("hf://acme/tiny"))
    assert report["inputs"][0]["commit"] == COMMIT
    assert fingerprint(tool.cwd / "tiny-fp8") == fingerprint(tool.quantize(TINY_LLAMA))
