"""--calibration gives the same bytes however the work is done."""

import pytest

from tests.support import oracle
from tests.support.model_folder import fingerprint, read_folder
from tests.support.samples import awkward_weight
from tests.support.statistics import write_many_spans, write_statistics
from tests.support.tensor import assert_same_tensor
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import MISUSE, by_name, parse_strictly, read_report

JOBS = [
    "--scale row",
    "--scale tensor",
    "--layout fp8",
    "--format e3m2 --scale block:7x9",
    "--format e4m7",
    "--format mxfp4 --layout native",
    "--format nvfp4 --layout native",
]


@pytest.fixture(scope="module")
def files(module_tool):
    return write_many_spans(module_tool.cwd, {"odd.weight": awkward_weight("F16")})


@pytest.fixture(scope="module", params=JOBS)
def job(request, module_tool, files):
    """The options, and the bytes and the report that they give by default."""
    options = [*request.param.split(), "--calibration", files[1]]
    output = module_tool.quantize(files[0], *options, "-f", "--device=cpu")
    return options, output.read_bytes(), by_name(read_report(output))


def check(tool, job, *arguments, stdin=b""):
    options, expected, entries = job
    found = tool.pipe(stdin, "quantize", *options, *arguments, "-o", "-", "--report", "report")
    assert bool(found == expected)
    report = parse_strictly((tool.cwd / "report").read_text())
    for name, entry in by_name(report).items():
        assert entry["output_rel_l2"] == pytest.approx(entries[name]["output_rel_l2"], rel=1e-5)
    return report


@pytest.mark.parametrize("level", ["scalar", "portable", "avx2", "avx512"])
def test_instruction_sets(tool, job, files, level):
    tool = tool.using("--device=cpu", FP8CONV_CPU=level)
    probe = tool.attempt("quantize", TINY_LLAMA, "-o", "probe")
    if probe.returncode == MISUSE and level.startswith("avx"):
        pytest.skip(f"this CPU has no {level}")
    check(tool, job, files[0])


@pytest.mark.parametrize("settings", ["--threads 1", "--threads 7", "--threads 2 --memory 64K"])
def test_threads_memory_and_pipes(tool, job, files, settings):
    output = tool.quantize(files[0], *job[0], *settings.split())
    assert bool(output.read_bytes() == job[1])
    check(tool, job, *settings.split(), stdin=files[0].read_bytes())


def test_the_stand_in_gpu(tool, job, files):
    driver = tool.executable.parent / "tests/kernels/fake_gpu"
    if not (driver / "libcuda.so.1").exists():
        pytest.skip("the stand-in driver is not built")
    tool = tool.using("--device=cuda", LD_LIBRARY_PATH=str(driver))
    if "without CUDA" in tool.attempt("quantize", TINY_LLAMA, "-o", "probe").stderr:
        pytest.skip("built without CUDA")
    assert check(tool, job, files[0])["device"]["gpu_share"] == 1


@pytest.mark.parametrize("options", ["--format=nvfp4", "--layout=fp8", "--scale=tensor"])
def test_a_weight_that_is_larger_than_a_buffer(tool, options):
    source, stats = write_many_spans(tool.cwd, {}, [(2100, 2080, 64)])
    whole, in_chunks = (
        tool.quantize(source, options, "--calibration", stats, "-f", *settings).read_bytes()
        for settings in (["--threads=1", "--memory=64M"], ["--threads=2", "--memory=16M"])
    )
    assert bool(whole == in_chunks)


def write_llama_statistics(path, seed=0):
    tensors = read_folder(TINY_LLAMA)
    return write_statistics(path, {n: tensors[n] for n in oracle.projections(tensors)}, seed=seed)


@pytest.fixture
def llama(tool):
    stats = write_llama_statistics(tool.cwd / "stats")
    return TINY_LLAMA, "--format=nvfp4", "--calibration", stats


def test_parts_and_resume(tool, llama):
    expected = tool.quantize(*llama, to="whole")
    for part in "1/2", "2/2":
        tool.quantize(*llama, "--part", part)
    output = tool.quantize(*llama, "--resume")
    assert fingerprint(output) == fingerprint(expected)
    report = read_report(output)
    assert report["inputs"][0]["shards_resumed"] == 3
    wanted = read_report(expected)["calibration"]
    assert report["calibration"]["output_rel_l2"] == pytest.approx(wanted["output_rel_l2"])


@pytest.mark.parametrize("change", ["rewritten", "dropped", "added"])
def test_other_statistics_void_finished_shards(tool, llama, change):
    searched = *llama[:2], "--search"
    tool.quantize(*(searched if change == "added" else llama), "--part=1/1")
    if change == "rewritten":
        write_llama_statistics(llama[-1], seed=99)
    arguments = searched if change == "dropped" else llama
    output = tool.quantize(*arguments, "--resume")
    assert read_report(output)["inputs"][0].get("shards_resumed", 0) == 0
    assert fingerprint(output) == fingerprint(tool.quantize(*arguments, to="fresh"))


def test_keep_above(tool, llama):
    whole = tool.quantize(*llama, to="whole")
    errors = sorted(e["rel_l2"] for e in read_report(whole)["tensors"] if "rel_l2" in e)
    limit = (errors[-1] + errors[-2]) / 2
    output = tool.quantize(*llama, "--keep-above", limit)
    assert 0 < sum("rel_l2" in e for e in read_report(output)["tensors"]) < len(errors)
    assert all(entry.get("rel_l2", 0) <= limit for entry in read_report(output)["tensors"])
    expected = read_folder(TINY_LLAMA) | read_folder(whole)
    for name, tensor in read_folder(output).items():
        assert_same_tensor(tensor, expected[name], name)
