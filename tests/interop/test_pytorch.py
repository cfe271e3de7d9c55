"""What torch.save writes comes out as torch.load gives it, and loads where the original did."""

import argparse
import json
import random
import shutil

import diffusers
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file

from tests.interop.architectures import DECODER
from tests.interop.loading import load
from tests.support import torch_file
from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, write_json
from tests.support.tool import ROOT, assert_mentions

TYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64"
NEWER_TYPES = (
    "uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn_x2"
)


def saved(tool, root, zipped=True, **options):
    torch.save(root, tool.cwd / "model.pt", _use_new_zipfile_serialization=zipped, **options)
    return tool.cwd / "model.pt"


def assert_converts_to(tool, source, tensors):
    """To the very file that comes of them by way of safetensors' own writer."""
    plain = {
        name: t.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
        for name, t in tensors.items()
    }
    save_file(plain, twin := tool.cwd / "twin.safetensors", {"format": "pt"})
    assert tool.convert(source).read_bytes() == tool.convert(twin, to="expected").read_bytes()


def random_view(draw, base):
    rank = draw.randint(1, 5)
    shape = [draw.choice([1, 2, 3, 7, 16, 33, 130, 700, 2500]) for _ in range(rank)]
    while torch.Size(shape).numel() > len(base) // 2:
        shape[draw.randrange(rank)] = draw.randint(1, 4)
    start = draw.randrange(len(base) // 2)
    view = base[start : start + torch.Size(shape).numel()].view(shape)
    for _ in range(draw.randint(0, 4)):
        axis = draw.randrange(view.dim())
        size = view.shape[axis]
        match draw.randrange(5):
            case 0 | 1:
                view = view.permute(draw.sample(range(view.dim()), view.dim()))
            case 2:
                cut = slice(draw.randrange(size), None, draw.randint(1, 3))
                view = view[(slice(None),) * axis + (cut,)]
            case 3:
                view = view.unsqueeze(axis).expand(*view.shape[:axis], 2, *view.shape[axis:])
            case 4:
                view = view.unfold(axis, min(size, 2), 1)
    return view


@pytest.mark.parametrize("seed", range(8))
def test_random_views(tool, seed):
    draw = random.Random(seed)
    dtype = [torch.uint8, torch.int16, torch.int32, torch.int64][seed % 4]
    noise = torch.frombuffer(bytearray(draw.randbytes(3_000_000 * dtype.itemsize)), dtype=dtype)
    views = {f"v{i}": random_view(draw, noise) for i in range(25)}
    views["wide"] = noise[: 1300 * 2100].view(1300, 2100).T
    source = saved(tool, views, zipped=seed < 4, pickle_protocol=2 + seed % 4)
    assert_converts_to(tool, source, torch.load(source, weights_only=False))


@pytest.mark.parametrize("zipped", [True, False])
def test_every_type_and_kind_of_plain_tensor(tool, zipped):
    noise = torch.randint(2, (6, 64), dtype=torch.uint8, generator=torch.manual_seed(0))
    tensors = {}
    for name in f"{TYPES} {NEWER_TYPES}".split():
        typed = noise.clone().view(getattr(torch, name))
        tensors |= {name: typed, f"{name}.part": typed[1:, 2:6]}
    marked, parameter = torch.randn(3), torch.nn.Parameter(torch.randn(3))
    marked.note = parameter.note = "an attribute"
    phases = torch.randn(2, 3, dtype=torch.complex64)
    tensors |= {
        "größe": torch.nn.Parameter(torch.randn(2, 2)),
        "marked": marked,
        "marked parameter": parameter,
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        "convolution": torch.randn(8, 5, 3, 3).to(memory_format=torch.channels_last),
        "conjugate": phases.conj(),
        "negative": torch._neg_view(torch.randn(4).half()),
        "both": torch._neg_view(phases.conj()).T,
    }
    assert_converts_to(tool, saved(tool, tensors, zipped), tensors)


def test_without_checksums(tool):
    tensors = {"w": torch.randn(4)}
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        source = saved(tool, tensors)
    assert_converts_to(tool, source, tensors)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("whole", [True, False])
def test_a_training_checkpoint(tool, whole, zipped, protocol):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU(), nn.BatchNorm1d(4), nn.LSTM(4, 2))
    model.register_buffer("cache", torch.ones(2), persistent=False)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4))[0].sum().backward()
    optimizer.step()
    root = {
        "model": model if whole else model.state_dict(),
        "optimizer": optimizer if whole else optimizer.state_dict(),
        "args": argparse.Namespace(device=torch.device("cpu"), mean=torch.ones(2).numpy()),
        "random": (random.getstate(), torch.get_rng_state(), torch.eye(2).to_sparse()),
    }
    source = saved(tool, root, zipped, pickle_protocol=protocol)
    assert_converts_to(tool, source, model.state_dict())


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "fact"),
    [
        (lambda t: t.to_sparse(), "sparse"),
        (lambda t: torch.quantize_per_tensor(t, 0.1, 0, torch.qint8), "quantized"),
        (lambda t: t.to("meta"), "meta"),
        (lambda t: t.as_subclass(Subclass), "test_pytorch.Subclass"),
        (lambda t: t.to(torch.complex128), "ComplexDouble"),
        (lambda t: torch.nested.nested_tensor([t, t]), "nested"),
    ],
)
def test_other_tensors_are_refused_by_name(tool, make, fact):
    source = saved(tool, {"fine": torch.eye(2), "odd": make(torch.eye(2))})
    assert_mentions(tool.refuse("convert", source), "odd", fact)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(tool):
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(tool.cwd / "script.pt")
    assert_mentions(tool.refuse("convert", "script.pt"), "TorchScript")


@pytest.mark.parametrize("form", ["zipped", "legacy", "big-endian"])
def test_torch_reads_the_stand_ins_of_the_quick_tests(tool, form):
    root = torch_file.state_dict(random_tensors({"a": (4, 8), "b": (3,)}))
    (source := tool.cwd / "model.pt").write_bytes(
        torch_file.zip_of(torch_file.members_of(root, big_endian=True))
        if form == "big-endian"
        else getattr(torch_file, form)(root)
    )
    assert_converts_to(tool, source, torch.load(source))


@pytest.mark.parametrize("name", ["burn_bfloat16.pt", "burn_simple_legacy.pt"])
def test_files_of_other_projects(tool, name):
    if not (source := ROOT.parent / "shared" / "public_files" / name).exists():
        pytest.skip("../shared/public_files is absent")
    assert_converts_to(tool, source, torch.load(source))


BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64}
T5 = {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2, "vocab_size": 64}
BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 64}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
MODELS = {
    "LlamaForCausalLM": DECODER,
    "GPTNeoXForCausalLM": BERT,
    "GPT2LMHeadModel": {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 64},
    "BertForMaskedLM": BERT,
    "RobertaForMaskedLM": BERT,
    "AlbertForMaskedLM": BERT,
    "ElectraForMaskedLM": BERT,
    "DistilBertForMaskedLM": {"dim": 32, "n_layers": 1, "n_heads": 2, "vocab_size": 64},
    "T5ForConditionalGeneration": T5,
    "BartForConditionalGeneration": BART,
    "WhisperForConditionalGeneration": BART | {"pad_token_id": 0},
}


def save_both_ways(tool, name, tie):
    model_class = getattr(hf, name)
    stated = {} if tie is None else {"tie_word_embeddings": tie}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**MODELS[name] | stated))
    pickled, twin = tool.cwd / "pickled", tool.cwd / "twin"
    model.save_pretrained(twin, save_original_format=False)
    config = json.loads((twin / "config.json").read_text())
    config.pop("tie_word_embeddings", None)
    write_json(twin / "config.json", config | stated)
    shutil.copytree(twin, pickled, ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    return model, pickled, twin


@pytest.mark.parametrize("tie", [True, False, None])
@pytest.mark.parametrize("name", MODELS)
def test_a_folder_becomes_what_save_pretrained_writes(tool, name, tie):
    model, pickled, twin = save_both_ways(tool, name, tie)
    output = tool.convert(pickled)
    torch.testing.assert_close(load(output).state_dict(), model.state_dict(), rtol=0, atol=0)
    # transformers 4 takes T5's config at its word, and then needs the head.
    if (name, tie) != ("T5ForConditionalGeneration", False):
        assert fingerprint(output) == fingerprint(twin)


def test_the_types_that_are_taken_to_tie_by_default_do():
    source = (ROOT / "src/container/ties.c").read_text()
    listed = source.split("#define TIED_BY_DEFAULT")[1].split("\n\n")[0]
    model_types = listed.replace('"', " ").replace("\\", " ").split()
    assert "bert" in model_types
    assert not [t for t in model_types if not hf.AutoConfig.for_model(t).tie_word_embeddings]


def test_quantized_shards_load(tool):
    model, pickled, twin = save_both_ways(tool, "LlamaForCausalLM", True)
    (pickled / "pytorch_model.bin").unlink()
    state = model.state_dict()
    shards = {n: f"pytorch_model-0000{1 + ('mlp' in n)}-of-00002.bin" for n in state}
    for shard in set(shards.values()):
        torch.save({n: t for n, t in state.items() if shards[n] == shard}, pickled / shard)
    write_json(pickled / "pytorch_model.bin.index.json", {"metadata": {}, "weight_map": shards})
    load(pickled)
    ours, theirs = load(tool.quantize(pickled)), load(tool.quantize(twin, to="expected"))
    tokens = torch.arange(3, 19)[None]
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_a_diffusers_pipeline(tool, shard_size):
    unet = diffusers.UNet2DModel(
        block_out_channels=(32,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
    ).to(memory_format=torch.channels_last)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(tool.cwd / "p", safe_serialization=False, max_shard_size=shard_size)
    output = tool.convert(tool.cwd / "p")
    assert not list(output.rglob("*.bin*"))
    loaded = diffusers.DDPMPipeline.from_pretrained(output, use_safetensors=True)
    torch.testing.assert_close(loaded.unet.state_dict(), unet.state_dict(), rtol=0, atol=0)
