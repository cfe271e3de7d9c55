"""Several GPUs, and GPUs that fail, played by the stand-in driver of tests/kernels/fake_gpu."""

import pytest

from tests.cli.robustness.scene import shard, write_sparse_file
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
    source = write_sparse_file(gpu_tool.cwd / "in.safetensors", (1 << 13, 1 << 12))
    output = gpu_tool.quantize(source, "--device", f"cuda:{devices}", "--memory", "2M")
    assert working_devices(launches) == set(devices.split(","))
    assert read_report(output)["device"]["gpu_share"] == 1
    assert output.read_bytes() == gpu_tool.quantize(source, "--device", "cpu", to="c").read_bytes()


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


@pytest.mark.parametrize("failure", FAILURES)
def test_under_auto_the_cpu_finishes(gpu_tool, failure):
    variables, cause = FAILURES[failure]
    source = write_sparse_file(gpu_tool.cwd / "in.safetensors", (1 << 13, 1 << 12))
    # Slow enough on the CPU for a GPU to repay its start.
    slow = gpu_tool.using("--search", "--threads", "1", FP8CONV_CPU="scalar", **variables)
    output = slow.quantize(source)
    report = read_report(output)
    assert_mentions(" ".join([report["device"]["reason"], *report["warnings"]]), cause)
    expected = gpu_tool.quantize(source, "--search", "--device", "cpu", to="expected")
    assert output.read_bytes() == expected.read_bytes()
