"""Several GPUs, and GPUs that fail, played by the stand-in driver of tests/kernels/fake_gpu."""

import numpy as np
import pytest

from tests.cli.robustness.scene import WEIGHT, shard, weights, write_sparse_file
from tests.support.adapters import exact_factors, write_peft
from tests.support.safetensors_file import write_file
from tests.support.statistics import write_many_spans
from tests.support.tensor import Tensor
from tests.support.tool import assert_mentions, read_report

FAILURES = {
    "no device": ({"FAKE_CUDA_DEVICES": "0"}, "no CUDA-capable device"),
    "out of memory": ({"FAKE_CUDA_MEMORY": "100000"}, "memory"),
    "at the start": ({"FAKE_CUDA_FAIL": "cuModuleLoadData:0"}, "failure"),
    "in a kernel": ({"FAKE_CUDA_FAIL": "cuLaunchKernel:3"}, "failure"),
    "in a copy": ({"FAKE_CUDA_FAIL": "cuMemcpyDtoHAsync:3"}, "failure"),
    "while waiting": ({"FAKE_CUDA_FAIL": "cuStreamSynchronize:3"}, "failure"),
}


@pytest.fixture
def launches(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu") / "launches"


@pytest.fixture
def gpu_tool(tool, launches):
    driver = tool.executable.parent / "tests/kernels/fake_gpu"
    if not (driver / "libcuda.so.1").exists():
        pytest.skip("the stand-in driver is not built")
    tool = tool.using(LD_LIBRARY_PATH=str(driver), FAKE_CUDA_LOG=str(launches))
    source = write_sparse_file(launches.with_name("probe.safetensors"), (2, 32))
    if "without CUDA" in tool.attempt("quantize", source, "--device", "cuda").stderr:
        pytest.skip("built without CUDA")
    launches.write_text("")
    return tool


def working_devices(launches):
    return {line.split()[0] for line in launches.read_text().splitlines()}


@pytest.mark.parametrize("devices", ["1", "0,1"])
def test_the_gpus_named_do_the_work(gpu_tool, launches, devices):
    source = write_sparse_file(gpu_tool.cwd / "in.safetensors", (1 << 11, 1 << 12))
    output = gpu_tool.quantize(source, "--device", f"cuda:{devices}", "--memory", "2M")
    assert working_devices(launches) == set(devices.split(","))
    assert read_report(output)["device"]["gpu_share"] == 1
    assert output.read_bytes() == gpu_tool.quantize(source, "--device", "cpu", to="c").read_bytes()


def test_each_gpu_gets_an_adapters_factors(gpu_tool, launches):
    source = write_sparse_file(gpu_tool.cwd / "in.safetensors", (1 << 10, 1 << 11))
    factors = {WEIGHT.removesuffix(".weight"): exact_factors(1 << 10, 1 << 11, 4)}
    options = "--format=nvfp4", "--memory=2M", "--lora", write_peft(gpu_tool.cwd / "lora", factors)
    output = gpu_tool.quantize(source, *options, "--device=cuda:0,1")
    assert "MERGE" in launches.read_text()
    assert (
        output.read_bytes()
        == gpu_tool.quantize(source, *options, "--device=cpu", to="c").read_bytes()
    )


def test_calibration_asks_for_more_work_queues(gpu_tool):
    source, statistics = write_many_spans(gpu_tool.cwd, {}, [(3, 33, 32)])
    on_gpu = gpu_tool.using("--device=cuda", "--force")
    on_gpu.using(FAKE_CUDA_CONNECTIONS="2").quantize(source)
    on_gpu.using(FAKE_CUDA_CONNECTIONS="8").quantize(source, "--calibration", statistics)
    on_gpu.using(FAKE_CUDA_CONNECTIONS="8").refuse("quantize", source)


def test_a_gpu_that_is_not_there(gpu_tool, scene):
    scene.assert_failed(gpu_tool.refuse(*scene.arguments, "--device", "cuda:0,7"), "7")


def test_a_batch_starts_cuda_once(gpu_tool, scene):
    once = gpu_tool.using("--device", "cuda:0", FAKE_CUDA_FAIL="cuModuleLoadData:1")
    once.run("quantize", *map(scene.input_shard, (1, 2, 3)), "-o", "batch")
    assert (gpu_tool.cwd / "batch" / shard(3)).exists()


@pytest.mark.parametrize("failure", FAILURES)
def test_a_gpu_that_was_asked_for_fails_the_run(gpu_tool, either_scene, failure):
    scene, (variables, cause) = either_scene, FAILURES[failure]
    failing = gpu_tool.using("--device", "cuda", "--memory", "1M", **variables)
    scene.assert_failed(failing.refuse(*scene.arguments), cause, "--device cpu")
    gpu_tool.run(*scene.arguments, "--device", "cpu", "--resume")
    scene.assert_published()


@pytest.fixture(scope="module")
def long_job(module_tool):
    """Options and an input with enough work for one thread that any CPU starts a GPU."""
    options = "--scale=group:128", "--search", "--threads=1", "--memory=1M"
    rows = np.tile(weights((64, 4096)).stored, (256, 1))
    source = write_file(module_tool.cwd / "in.safetensors", {WEIGHT: Tensor("BF16", rows)})
    return options, source, module_tool.quantize(source, *options, "--device", "cpu")


@pytest.mark.parametrize("failure", ["out of memory", "in a kernel", "in a copy"])
def test_under_auto_the_cpu_finishes(gpu_tool, long_job, failure):
    (variables, cause), (options, source, expected) = FAILURES[failure], long_job
    output = gpu_tool.using(**variables).quantize(source, *options)
    assert_mentions(" ".join(read_report(output)["warnings"]), cause)
    assert output.read_bytes() == expected.read_bytes()


def test_auto_waits_for_the_gpu_where_the_cpu_is_far_slower(gpu_tool, long_job):
    options, source, expected = long_job
    output = gpu_tool.using(FAKE_CUDA_START_MS="200").quantize(source, *options)
    assert read_report(output)["device"]["gpu_share"] == 1
    assert output.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("failure", ["no device", "at the start"])
def test_auto_stops_waiting_for_a_gpu_that_does_not_start(gpu_tool, long_job, failure):
    (variables, cause), (options, source, expected) = FAILURES[failure], long_job
    output = gpu_tool.using(FAKE_CUDA_START_MS="200", **variables).quantize(source, *options)
    report = read_report(output)
    assert (report["device"]["kind"], report["warnings"]) == ("cpu", [])
    assert_mentions(report["device"]["reason"], cause)
    assert output.read_bytes() == expected.read_bytes()


def test_auto_computes_plain_work_while_the_gpu_starts(gpu_tool):
    """Scalar kernels lose the trial that a job of this length is put to."""
    source = write_sparse_file(gpu_tool.cwd / "in.safetensors", (5 << 14, 1 << 12))
    slow = gpu_tool.using("--threads=1", FP8CONV_CPU="scalar", FAKE_CUDA_START_MS="300")
    output = slow.quantize(source, "--scale", "row", "--round", "stochastic")
    assert 0 < read_report(output)["device"]["gpu_share"] < 1
