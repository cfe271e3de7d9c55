"""Files of torch.save, named alone."""

import argparse
import gzip
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest

from tests.support.llama import random_tensors
from tests.support.safetensors_file import from_bytes, read_file, read_metadata
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import FAILED, MISUSE, assert_mentions, by_name, read_report
from tests.support.torch_file import (
    Call,
    Global,
    Storage,
    legacy,
    members_of,
    module,
    state_dict,
    view,
    whole,
    zip_of,
    zipped,
)

WEIGHTS = random_tensors({"a.bias": (8,), "a.weight": (8, 32), "b.weight": (4, 64)})
GRID = np.arange(600 * 1100, dtype="<i4").reshape(600, 1100)
ONE = whole(WEIGHTS["a.bias"])
OPTIMIZER = {"state": {0: {"exp_avg": ONE}}, "param_groups": [{"lr": 0.1}]}
FORMS = {
    "zip": zipped,
    "legacy": legacy,
    "deflated": lambda root: zip_of(members_of(root), zipfile.ZIP_DEFLATED),
    "big-endian": lambda root: zip_of(members_of(root, big_endian=True)),
    "gzip": lambda root: gzip.compress(legacy(root), 1),
}


def save(tool, content, name="model.pt"):
    (tool.cwd / name).write_bytes(content)
    return tool.cwd / name


def read(tool, root):
    return read_file(tool.convert(save(tool, zipped(root))))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", [zipped, legacy])
def test_the_same_bytes_as_from_safetensors(tool, form, protocol):
    source = save(tool, form(state_dict(WEIGHTS), protocol))
    expected = tool.quantize(tool.write(WEIGHTS), "--format", "nvfp4", to="expected")
    output = tool.quantize(source, "--format", "nvfp4")
    assert output.read_bytes() == expected.read_bytes()
    assert read_metadata(output)["format"] == "pt"
    report = read_report(output)
    assert (report["inputs"][0]["container"], report["left_out"]) == ("pytorch", [])


@pytest.mark.parametrize("form", FORMS)
def test_views_of_one_storage_from_a_file_and_a_pipe(tool, form):
    storage = Storage(Tensor("I32", GRID))
    arrays = {
        "all": GRID,
        "again": GRID,
        "rows": GRID[7:9],
        "transposed": GRID.T,
        "columns": GRID[:, 5:1000:3],
        "column": GRID[:, 9],
        "expanded": np.broadcast_to(GRID[3], (5, 1100)),
        "channels_last": GRID.reshape(20, 30, 11, 100).transpose(0, 3, 1, 2),
        "scalar": GRID[4, 4, ...],
    }
    root = {
        name: view(storage, int(a.flat[0]), a.shape, [s // 4 for s in a.strides])
        for name, a in arrays.items()
    }
    content = FORMS[form](root)
    expected = {name: Tensor("I32", a.copy()) for name, a in arrays.items()}
    assert_same_tensors(read_file(tool.convert(save(tool, content))), expected)
    assert_same_tensors(from_bytes(tool.pipe(content, "convert")), expected)
    listed = by_name(tool.json("inspect", "model.pt"))
    assert {name: tuple(row["shape"]) for name, row in listed.items()} == {
        name: a.shape for name, a in arrays.items()
    }


def test_only_what_is_strided_needs_a_temporary_file(tool):
    tool = tool.using(TMPDIR=str(tool.cwd / "absent"))
    storage = Storage(Tensor("I32", GRID))
    assert read(tool, {"rows": view(storage, 2200, (3, 1, 1100), (1100, 7, 1))})
    strided = save(tool, zipped({"t": view(storage, 0, (1100, 600), (1, 1100))}))
    assert_mentions(tool.refuse("convert", strided), "temporary")
    tool.run("inspect", strided)


def test_python_2(tool):
    """Its strings are bytes, its large integers text, and an OrderedDict is made from a list."""
    tensor = b"ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nIntStorage\nU\1kU\3cpuK\3tQ"
    tensor += b"I1\n\x8a\1\2\x85K\1\x85tR"
    pairs = b"](](T\1\0\0\0w" + tensor + b"e](U\4args(c__main__\nOld\no}bee"
    members = {"data.pkl": b"\x80\2ccollections\nOrderedDict\n" + pairs + b"\x85R."}
    source = save(tool, zip_of(members | {"data/k": GRID[0, :3].tobytes()}))
    assert_same_tensors(read_file(tool.convert(source)), {"w": Tensor("I32", GRID[0, 1:3])})


def test_a_long_pickle_in_the_old_form(tool):
    source = save(tool, legacy({"notes": bytes(1_200_000)} | state_dict(WEIGHTS)))
    assert_same_tensors(read_file(tool.convert(source)), WEIGHTS)


@pytest.mark.parametrize("key", ["state_dict", "model", "module", "model_state_dict"])
def test_a_training_checkpoint(tool, key):
    cycle: list[object] = []
    cycle.append(cycle)
    root = {
        "epoch": 3,
        "ema": {"a.bias": ONE},
        key: state_dict(WEIGHTS),
        "optimizer_states": [OPTIMIZER],
        "args": argparse.Namespace(cycle=cycle, betas={0.9}, mean=np.ones(3)),
        "callbacks": {Global("lightning.ModelCheckpoint"): Call("os.system", "touch ran")},
    }
    source = save(tool, zipped(root), "last.ckpt")
    warning = tool.run("convert", source).stderr
    assert_mentions(warning, f"its entry {key};", "ema (with tensors)", "epoch", "callbacks")
    output = tool.cwd / "last.converted.safetensors"
    assert_same_tensors(read_file(output), WEIGHTS)
    left_out = {entry["file"] for entry in read_report(output)["left_out"]}
    assert left_out == {f"{source}[{name}]" for name in root.keys() - {key}}
    assert not (tool.cwd / "ran").exists()


def test_other_nestings_keep_every_tensor(tool):
    root = {"G": {"up": [ONE, {7: ONE}], "note": "x"}, "D": OrderedDict(w=ONE), "opt": OPTIMIZER}
    assert read(tool, root).keys() == {"G.up.0", "G.up.1.7", "D.w"}
    warnings = read_report(tool.cwd / "converted.safetensors")["warnings"]
    assert_mentions(str(warnings), "opt (with tensors)", "G.note")


def test_a_scheduler_holds_no_weights(tool):
    scheduler = Call("torch.optim.lr_scheduler.StepLR", state={"optimizer": OPTIMIZER})
    assert read(tool, {"G": {"w": ONE}, "scheduler": scheduler}).keys() == {"G.w"}


@pytest.mark.parametrize(
    "pattern", ["consolidated.0{}.pth", "mp_rank_0{}_model_states.pt", "mp_rank_00_00{}/model.pt"]
)
def test_one_part_of_several(tool, pattern):
    names = [pattern.format(i) for i in (0, 1)]
    for name, other in zip(names, [None, names[0]], strict=True):
        (tool.cwd / name).parent.mkdir(exist_ok=True)
        warning = tool.run("convert", save(tool, zipped({"w": ONE}), name)).stderr
        assert ("merge the parts" in warning) == bool(other)
    assert_mentions(tool.run("convert", names[0], "-f").stderr, "merge the parts", names[1])


class Attributes(dict):
    pass


def test_a_dict_with_attributes(tool):
    root = Attributes(w=ONE, steps=1000)
    vars(root).update(root)
    assert read(tool, root).keys() == {"w"}
    root.hidden = ONE
    assert_mentions(tool.refuse("convert", save(tool, zipped(root))), "Attributes")


def test_a_whole_module(tool):
    layer = module(
        {"weight": Call("torch._utils._rebuild_parameter", ONE, True, {}), "bias": None},
        _buffers={"mean": ONE, "cache": ONE},
        _non_persistent_buffers_set={"cache"},
        anchors=ONE,
    )
    root = {"model": module({}, _modules={"0": layer, "1": module({})})}
    assert read(tool, root).keys() == {"0.weight", "0.mean"}
    left_out = read_report(tool.cwd / "converted.safetensors")["left_out"]
    assert [e["file"].split("[")[1] for e in left_out] == ["model.0.cache]", "model.0.anchors]"]


def test_a_bare_tensor(tool):
    assert_same_tensors(read(tool, ONE), {"tensor": WEIGHTS["a.bias"]})


def test_tied_weights_keep_every_name_and_stay_alike(tool):
    shared = whole(WEIGHTS["a.weight"])
    root = {"tok.weight": shared, "out.weight": shared, "b.weight": whole(WEIGHTS["b.weight"])}
    tensors = read_file(tool.quantize(save(tool, zipped(root))))
    assert [tensors[name].dtype for name in root] == ["BF16", "BF16", "F8_E4M3"]


@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("pytorch_model.bin", ["convert"], "pytorch_model.converted.safetensors"),
        ("m.PTH", ["quantize"], "m.fp8.safetensors"),
        ("m.pth.tar", ["convert", "--to", "f16"], "m.f16.safetensors"),
        ("m.dat", ["convert"], "m.dat.converted.safetensors"),
        ("m.pt", ["convert", "-o", "out/"], "out/m.safetensors"),
    ],
)
def test_default_names(tool, name, arguments, output):
    tool.run(*arguments, save(tool, zipped(state_dict(WEIGHTS)), name))
    assert read_file(tool.cwd / output).keys() >= WEIGHTS.keys()


def test_two_inputs_with_one_default_name(tool):
    inputs = [save(tool, zipped(ONE), name) for name in ("m.bin", "m.pt")]
    assert_mentions(tool.refuse("convert", *inputs, "-f", status=MISUSE), "m.converted.safetensors")


def test_it_is_not_written_and_not_retyped(tool):
    source = save(tool, zipped(ONE))
    assert_mentions(tool.refuse("convert", source, "--container=pytorch", status=MISUSE), "npz")
    assert_mentions(tool.refuse("convert", source, "--dtype=u8", status=MISUSE), "--to")


def test_dtype_still_makes_the_old_form_raw(tool):
    content = legacy(ONE)
    result = tool.run("convert", save(tool, content, "m.bin"), "--dtype", "u8")
    assert (tool.cwd / "m.converted.bin").read_bytes() == content
    assert_mentions(result.stderr, "PyTorch", "--dtype")


def nested(depth, width):
    value: object = ONE
    for _ in range(depth):
        value = [value] * width
    return value


def beside(value):
    return zipped({"fine": ONE, "odd": value})


def changed(**members):
    return zip_of(members_of({"w": ONE}) | members)


def with_pickle(body):
    return zip_of({"data.pkl": b"\x80\2" + body})


SMALL = Storage(WEIGHTS["a.bias"])
LARGE = Storage(Tensor("I32", GRID[:200]))
REFUSALS = {
    "quantized": (beside(Call("torch._utils._rebuild_qtensor", SMALL)), "odd", "quantized"),
    "sparse": (beside(Call("torch._utils._rebuild_sparse_tensor", ONE)), "odd", "sparse"),
    "meta": (beside(Call("torch._utils._rebuild_meta_tensor_no_storage")), "odd", "no values"),
    "subclass": (
        beside(Call("torch._tensor._rebuild_from_type_v2", None, Global("ao.Packed"), (), {})),
        "odd",
        "ao.Packed",
    ),
    "storage": (beside(SMALL), "odd", "storage"),
    "object": (beside(Call("my.Box", state={"w": ONE})), "odd", "my.Box"),
    "flag": (beside(view(SMALL, 0, (8,), (1,), {"new": True})), "odd", '"new"'),
    "past the end": (beside(view(SMALL, 1, (8,), (1,))), "odd", "past the end"),
    "negative stride": (beside(view(SMALL, 7, (8,), (-1,))), "odd", "damaged"),
    "rank": (beside(view(SMALL, 0, (1,) * 13, (1,) * 13)), "odd", "limit of 12"),
    "expanded": (beside(view(SMALL, 0, (1 << 30, 8), (0, 1))), "limit", "64 times"),
    "scattered": (beside(view(LARGE, 0, (4,) * 10, range(1100, 12100, 1100))), "limit of reads"),
    "ZeRO-3": (
        zipped({"module": {"w": view(SMALL, 0, (0,), (1,))}, "param_shapes": [{"w": (8,)}]}),
        "zero_to_fp32.py",
    ),
    "deep": (beside(nested(70, 1)), "limit of 64"),
    "repeated": (beside(nested(40, 2)), "limit", "steps"),
    "one name twice": (zipped({"a.b": ONE, "a": {"b": ONE}}), "a.b", "two tensors"),
    "key": (zipped({(1, 2): ONE}), "key"),
    "key with a NUL": (zipped({"a\0b": ONE}), "key"),
    "optimizer": (zipped(OPTIMIZER), "no weights", "optimizer"),
    "arguments": (zipped(argparse.Namespace(lr=1)), "no weights", "argparse.Namespace"),
    "TorchScript": (changed(**{"constants.pkl": b""}), "TorchScript"),
    "byte order": (changed(byteorder=b"middle"), "byteorder"),
    "short storage": (changed(**{"data/0": bytes(14)}), "storage 0", "damaged"),
    "wrong count": (legacy(ONE).replace(b"\x08" + bytes(7), b"\x09" + bytes(7)), "another size"),
    "flipped bit": (zipped({"name": ONE}).replace(b"name", b"nbme"), "CRC"),
    "opcode": (with_pickle(b"\x82\1."), "0x82"),
    "empty stack": (with_pickle(b"(R."), "malformed"),
    "memo": (with_pickle(b"Nr\xff\xff\xff\x7f."), "malformed"),
    "opcodes": (with_pickle(b"(1" * 2_000_001), "limit of 4000000"),
    "plain pickle": (pickle.dumps({"a": np.ones(3)}), "pickle", "torch.save"),
    "tar": (bytes(257) + b"ustar" + bytes(250), "tar archive"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(tool, case):
    content, *facts = REFUSALS[case]
    assert_mentions(tool.refuse("convert", save(tool, content)), "model.pt", *facts)
    assert not list(tool.cwd.glob("*.safetensors"))


@pytest.mark.parametrize("form", [zipped, legacy])
def test_a_cut_file(tool, form):
    content = form(state_dict(WEIGHTS))
    for size in 40, 300, len(content) // 2, len(content) - 1:
        assert_mentions(tool.refuse("inspect", save(tool, content[:size])), "truncated")
        assert b"truncated" in tool.pipe(content[:size], "convert", status=FAILED)
