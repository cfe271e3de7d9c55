"""What the benchmark times, and the target of each row."""

from dataclasses import dataclass, replace
from enum import Enum


@dataclass(frozen=True)
class Job:
    """A command line. timing.py fills the {fields}; one with {shard} runs on all at once."""

    label: str
    model: str
    command: str
    needs: str = ""  # "gpu", "earlier", "llama-quantize" or a Python module, separated by spaces
    slow: bool = False  # a rival that --slow-runs governs
    cold: bool = False  # its input is dropped from the page cache first


class Ratio(Enum):
    TIME = "time"  # the job's time over its fastest rival's: the target is a ceiling
    RATE = "rate"  # the job's input bytes a second over its fastest rival's: a floor
    SECONDS = "seconds"  # no rival: a ceiling


@dataclass(frozen=True)
class Row:
    name: str
    job: Job
    ratio: Ratio
    target: float
    rivals: tuple[Job, ...] = ()


@dataclass(frozen=True)
class Stage:
    """Rows whose jobs take turns, so that a change in the machine's mood hits them all."""

    name: str
    title: str
    rows: tuple[Row, ...]
    repeats: int = 1  # times the number of runs, for jobs that take milliseconds


def quantize(label: str, model: str, options: str = "", device: str = "{device}") -> Job:
    command = f"{{fp8conv}} quantize {{input}} -o {{output}} -q --device {device} {options}"
    return Job(f"fp8conv {label}", model, command.strip(), "gpu" if device == "cuda" else "")


def on_two_cores(job: Job) -> Job:
    return replace(job, command="taskset -c {two_cores} " + job.command)


def on_four_cores(job: Job) -> Job:
    label = f"{job.label}, 4 cores"
    return replace(job, label=label, command="taskset -c {four_cores} " + job.command)


def on_each_device(model: str) -> tuple[Job, ...]:
    return tuple(quantize(f"--device {d}", model, device=d) for d in ("auto", "cpu", "cuda"))


def auto_row(model: str) -> Row:
    auto, *others = on_each_device(model)
    return Row(f"auto-{model}", auto, Ratio.TIME, 1.1, tuple(others))


def format_row(name: str, options: str) -> Row:
    return Row(name, quantize(options, "dense", options), Ratio.TIME, 1.3, (PER_ROW,))


def search_row(name: str, plain: Job) -> Row:
    searched = replace(plain, label=f"{plain.label} --search", command=f"{plain.command} --search")
    return Row(name, searched, Ratio.TIME, 1.25, (plain,))


def llama_row(form: str, theirs: str) -> Row:
    """Both give groups of 32 a 16-bit scale, with no search, and leave the two ends wide."""
    ours = quantize(form, "1gb", f"--format {form} --scale group:32 --scale-type f16", device="cpu")
    options = "--pure --token-embedding-type bf16 --output-tensor-type bf16"
    command = f"llama-quantize {options} {{gguf}} {{output}} {theirs} 2>&1 | cat"
    rival = Job(f"llama-quantize {theirs}", "1gb", command, "llama-quantize")
    return Row(f"llama-{form}", ours, Ratio.TIME, 1, (rival,))


def hub_row(name: str, label: str, options: str = "") -> Row:
    local = quantize(f"{label} from the Hub", "1gb", options)
    job = replace(
        local, command="env {hub_variables} " + local.command.replace("{input}", "hf://bench/1gb")
    )
    command = "{python} -m tests.bench.download {hub} bench/1gb"
    return Row(name, job, Ratio.TIME, 1.1, (Job("the download alone", "1gb", command, slow=True),))


def lora_row(name: str, plain: Job) -> Row:
    merged = replace(
        plain, label=f"{plain.label} --lora", command=plain.command + " --lora {adapter}"
    )
    return Row(name, merged, Ratio.TIME, 1.5, (plain,))


def earlier_row(name: str, job: Job) -> Row:
    earlier = replace(
        job,
        label=f"earlier {job.label}",
        command=job.command.replace("{fp8conv}", "{earlier}"),
        needs=f"earlier {job.needs}",
    )
    return Row(f"earlier-{name}", job, Ratio.TIME, 1.05, (earlier,))


AUTO, _, CUDA = on_each_device("dense")
PER_ROW = quantize("per-row FP8", "dense")
NVFP4 = format_row("nvfp4", "--format nvfp4")
QWEN3_MOE = quantize("per-row FP8", "qwen3-moe")
CP = Job("cp, shards side by side", "dense", "cp {shard} {scratch}")
BARE = Job(
    "bare reads and writes",
    "dense",
    "{python} -m tests.bench.bare_copy {input} {output}",
    slow=True,
)
CP_FILE = Job("cp", "dense-file", "cp {input} {scratch}")
TORCH = "{python} {baseline} {input} {output}"
TORCH_GPU = Job("PyTorch script", "dense", TORCH + " {torch_device} 4", "torch", slow=True)
TORCH_CPU = Job("PyTorch script", "1gb", TORCH + " cpu 1", "torch", slow=True)
MODEL_FREE = Job(
    "llm-compressor model_free_ptq",
    "dense",
    "{python} -m tests.bench.model_free_rival {input} {output} {torch_device} 4",
    "llmcompressor",
    slow=True,
)
DEQUANTIZE = Job(
    "fp8conv dequantize",
    "dense-fp8",
    "{fp8conv} dequantize {input} -o {output} --to bf16 -q --device {device}",
)
COLD = replace(quantize("from a cold cache", "dense"), cold=True)
DISK = Job(
    "dd iflag=direct, shards side by side",
    "dense",
    "dd if={shard} of=/dev/null bs=16M iflag=direct status=none",
    slow=True,
)
CAT = Job("cat | cat", "dense-file", "cat {input} | cat >/dev/null")
PIPED = "cat {input} | {fp8conv} quantize -q --device {device} "
PIPE_IN = Job("cat | fp8conv", "dense-file", PIPED + "-o {output}")
PIPE_THROUGH = Job("cat | fp8conv | cat", "dense-file", PIPED + "| cat >/dev/null")
TWO_CORES = on_two_cores(quantize("--device cpu", "1gb", device="cpu"))
MANY, FEWER = quantize("100,000 tensors", "100k-tensors"), quantize("10,000 tensors", "10k-tensors")
INSPECT = Job("fp8conv inspect", "100k-tensors", "{fp8conv} inspect {input}")

CALIBRATED = replace(
    quantize("calibrated NVFP4", "dense", "--format nvfp4 --calibration {statistics}"),
    needs="transformers",
)
CALIBRATING = "{python} -m tests.bench.calibrating %s {input} {output} {fp8conv}"
OWN_WAY = Job("fp8conv-calibrate, then quantize", "dense", CALIBRATING % "fp8conv", "torch", True)
GPTQ = Job("llm-compressor GPTQ", "dense", CALIBRATING % "gptq", "gpu llmcompressor", True)

STAGES = (
    Stage(
        "dense",
        "Quantizing the dense model, warm cache",
        (
            Row("cuda", CUDA, Ratio.TIME, 0.45, (CP,)),
            Row("auto", AUTO, Ratio.TIME, 0.35, (CP,)),
            Row("bare", BARE, Ratio.TIME, 0.35, (CP,)),
            auto_row("dense"),
            Row("torch", AUTO, Ratio.RATE, 5, (TORCH_GPU,)),
            Row("model-free", AUTO, Ratio.RATE, 10, (MODEL_FREE,)),
        ),
    ),
    Stage(
        "four-cores",
        "The same on four cores",
        (
            Row("four-auto", on_four_cores(AUTO), Ratio.TIME, 0.7, (on_four_cores(CP),)),
            Row("four-bare", on_four_cores(BARE), Ratio.TIME, 0.7, (on_four_cores(CP),)),
        ),
    ),
    Stage(
        "integers",
        "Beside llama.cpp, on the CPU",
        (llama_row("int8", "Q8_0"), llama_row("int4", "Q4_0")),
    ),
    Stage(
        "formats",
        "Other formats, and scale search",
        (
            format_row("block", "--scale block"),
            format_row("tensor", "--scale tensor"),
            format_row("mxfp4", "--format mxfp4"),
            NVFP4,
            search_row("search", PER_ROW),
            search_row("search-nvfp4", NVFP4.job),
            search_row("search-cuda", CUDA),
        ),
    ),
    Stage(
        "calibrated",
        "Calibrated rounding",
        (
            Row("calibrated-nvfp4", CALIBRATED, Ratio.TIME, 2, (CP,)),
            Row("gptq", OWN_WAY, Ratio.RATE, 10, (GPTQ,)),
        ),
    ),
    Stage(
        "adapters",
        "Merging an adapter of rank 64",
        (lora_row("lora", AUTO), lora_row("lora-cuda", CUDA), lora_row("lora-nvfp4", NVFP4.job)),
    ),
    Stage("back", "Dequantizing to bf16", (Row("dequantize", DEQUANTIZE, Ratio.TIME, 0.8, (CP,)),)),
    Stage(
        "sizes",
        "The choice of device, by size",
        (
            Row("start", on_each_device("1mb")[0], Ratio.SECONDS, 0.02),
            *map(auto_row, ("1mb", "16mb", "128mb")),
        ),
        repeats=2,
    ),
    Stage("middle", "The choice of device, larger sizes", (auto_row("1.6gb"), auto_row("4gb"))),
    Stage(
        "single",
        "The dense model as one file",
        (
            Row("one-file", quantize("per-row FP8", "dense-file"), Ratio.TIME, 0.25, (CP_FILE,)),
            Row("pipe-in", PIPE_IN, Ratio.RATE, 0.9, (CAT,)),
            Row("pipe", PIPE_THROUGH, Ratio.RATE, 0.9, (CAT,)),
        ),
    ),
    Stage(
        "experts",
        "MoE models: experts of a published size, and 50,000 small ones",
        (
            Row("qwen3-moe", QWEN3_MOE, Ratio.RATE, 0.9, (PER_ROW,)),
            Row("moe", quantize("per-row FP8", "moe"), Ratio.RATE, 0.7, (PER_ROW,)),
            Row("moe-cuda", on_each_device("moe")[2], Ratio.RATE, 0.7, (CUDA,)),
        ),
    ),
    Stage(
        "earlier",
        "Against the build that --against names",
        (
            earlier_row("auto", AUTO),
            earlier_row("cuda", CUDA),
            earlier_row("nvfp4", NVFP4.job),
            earlier_row("moe", QWEN3_MOE),
            earlier_row("search", quantize("--search on the CPU", "dense", "--search", "cpu")),
            earlier_row("dequantize", DEQUANTIZE),
        ),
    ),
    Stage(
        "counts",
        "Many tiny tensors",
        (
            Row("tensor-count", MANY, Ratio.TIME, 15, (FEWER,)),
            Row("inspect", INSPECT, Ratio.SECONDS, 2),
        ),
    ),
    Stage(
        "cpu",
        "Two cores",
        (Row("two-cores", TWO_CORES, Ratio.RATE, 10, (on_two_cores(TORCH_CPU),)),),
    ),
    Stage(
        "hub",
        "From a local server that gives each connection 8 MB/s",
        (hub_row("hub-fp8", "per-row FP8"), hub_row("hub-nvfp4", "NVFP4", "--format nvfp4")),
    ),
    Stage("disk", "From the disk", (Row("cold", COLD, Ratio.RATE, 0.9, (DISK,)),)),
)

# The smallest model shows what the CUDA driver takes by itself.
MEMORY_JOBS = tuple(job for model in ("1mb", "1.6gb", "dense") for job in on_each_device(model))
