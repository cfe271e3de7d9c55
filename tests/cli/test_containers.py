""".npy, .npz, raw and gzip, with NumPy and Python's own modules on the other side."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

from tests.support import oracle
from tests.support.casts import cast
from tests.support.llama import random_tensors
from tests.support.oracle import Recipe
from tests.support.safetensors_file import from_bytes, read_file, read_metadata
from tests.support.samples import linear_layers
from tests.support.tensor import Tensor, assert_same_tensor, assert_same_tensors
from tests.support.tool import FAILED, MISUSE, assert_mentions

MATRIX = np.arange(-7, 8, dtype="<f4").reshape(3, 5) / 4
ARRAYS = {
    "weight": MATRIX,
    "nested/name": MATRIX.T.astype(">f8"),
    "ids": np.arange(3, dtype=">i4"),
    "flag": np.array(True),
    "größe": np.zeros((0, 2), np.float16),
}


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_by_hand(header, data):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


class Unseekable(io.BytesIO):
    """Makes zipfile put each member's sizes after its data, as on a pipe."""

    def seek(self, *_):
        raise OSError


def read_both_ways(tool, content, *options):
    (tool.cwd / "input").write_bytes(content)
    output = tool.convert(tool.cwd / "input", "-f", *options)
    assert tool.pipe(content, "convert", "--container=safetensors", *options) == output.read_bytes()
    return read_file(output)


def assert_same_array(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype.newbyteorder("<"))
    assert (actual == expected).all()


def refusal(tool, *arguments):
    result = tool.attempt(*arguments)
    assert result.returncode in (FAILED, MISUSE), result.stderr
    return result.stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_npy_versions(tool, version):
    assert_same_array(read_both_ways(tool, npy_bytes(MATRIX, version))["tensor"].stored, MATRIX)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", ">f8", ">i8", "u1"])
def test_npy_byte_and_axis_orders(tool, dtype, order):
    array = (np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)).astype(dtype, order=order)
    assert_same_array(read_both_ways(tool, npy_bytes(array))["tensor"].stored, array)


def test_a_fortran_matrix_larger_than_the_budget(tool):
    array = np.asfortranarray(np.arange(701 * 523, dtype=">f4").reshape(701, 523))
    tensors = read_both_ways(tool, npy_bytes(array), "--memory=256K")
    assert_same_array(tensors["tensor"].stored, array)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (3L, 5L), }\n",
        '{"shape":(3,5),"fortran_order":False,"descr":"<f4"}',
        "{u'descr': u'=f4', u'fortran_order': False, u'shape': (3, 5,)}   \n",
    ],
)
def test_npy_header_spellings(tool, header):
    tensors = read_both_ways(tool, npy_by_hand(header, MATRIX.tobytes()))
    assert_same_array(tensors["tensor"].stored, MATRIX)


@pytest.mark.parametrize(
    ("descr", "name", "dtype"),
    [
        ("<V2", "bf16", "BF16"),
        ("|V2", "bfloat16", "BF16"),
        ("<u2", "bf16", "BF16"),
        ("<V1", "e4m3", "F8_E4M3"),
        ("|u1", "e5m2fnuz", "F8_E5M2FNUZ"),
        ("<f1", "e5m2", "F8_E5M2"),
    ],
)
def test_opaque_npy_types(tool, descr, name, dtype):
    tensor = Tensor.of(dtype, MATRIX)
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (3, 5), }}\n"
    content = npy_by_hand(header, tensor.stored.tobytes())
    assert_same_tensors(read_both_ways(tool, content, "--dtype", name), {"tensor": tensor})
    if "V" in descr:
        assert_mentions(refusal(tool, "convert", "input", "--to=f32"), "--dtype")


@pytest.mark.parametrize("dtype", ["c8", "U3", [("a", "f4")]], ids=str)
def test_npy_types_that_hold_no_real_numbers(tool, dtype):
    (tool.cwd / "x.npy").write_bytes(npy_bytes(np.zeros(2, dtype)))
    assert_mentions(tool.refuse("quantize", "x.npy"), "x.npy")


@pytest.mark.parametrize("shape", [(), (1,), (6,), (0, 3), (2, 1, 3)], ids=str)
def test_npy_output_loads_in_numpy(tool, shape):
    array = np.random.RandomState(0).standard_normal(shape)
    written = tool.pipe(npy_bytes(array), "convert", "--to=f16")
    assert_same_array(np.load(io.BytesIO(written)), array.astype(np.float16))


def test_fp8_in_npy_is_bytes(tool):
    written = tool.pipe(npy_bytes(MATRIX), "convert", "--to=e4m3")
    assert_same_array(np.load(io.BytesIO(written)), Tensor.of("F8_E4M3", MATRIX).stored)


@pytest.mark.parametrize("shape", [(9,), (3, 9), (2, 3, 9)], ids=str)
def test_a_lone_array_is_always_quantized(tool, shape):
    tensors = random_tensors({"tensor": shape}, "F32")
    quantized = tool.pipe(npy_bytes(tensors["tensor"].stored), "quantize")
    restored = np.load(io.BytesIO(tool.pipe(quantized, "dequantize", "--container=npy")))
    expected = oracle.round_trip(tensors, ["tensor"], Recipe("native"))["tensor"]
    assert_same_array(restored, expected.stored)


def test_the_default_output_of_a_quantized_npy_can_hold_scales(tool):
    np.save(tool.cwd / "w.npy", MATRIX)
    tool.run("quantize", "w.npy", "--no-report")
    (output,) = tool.cwd.glob("w.fp8.*")
    assert tool.json("compare", "w.npy", output)["totals"]["rel_l2"] < 0.05


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("quantize one.safetensors -o x.npy", "safetensors"),
        ("quantize one.safetensors -o x.raw", "safetensors"),
        ("convert one.safetensors --to bf16 -o x.npy", "safetensors"),
        ("convert one.safetensors --to bf16 -o x.npz", "safetensors"),
        ("convert two.safetensors -o x.npy", "--only"),
    ],
)
def test_a_container_that_cannot_hold_the_result(tool, line, remedy):
    tool.write(linear_layers([(2, 8)], "F32"), to="one")
    tool.write(linear_layers([(2, 8), (3, 8)], "F32"), to="two")
    assert_mentions(refusal(tool, *line.split()), remedy)
    assert not (tool.cwd / line.split()[-1]).exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("file_type", [io.BytesIO, Unseekable])
def test_npz_input(tool, save, file_type):
    file = file_type()
    save(file, **ARRAYS)
    tensors = read_both_ways(tool, file.getvalue())
    assert tensors.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert_same_array(tensors[name].stored, array)


def test_npz_output_loads_in_numpy(tool):
    np.savez(tool.cwd / "in.npz", **ARRAYS)
    output = tool.convert(tool.cwd / "in.npz", to="out.npz")
    assert tool.pipe((tool.cwd / "in.npz").read_bytes(), "convert") == output.read_bytes()
    assert zipfile.ZipFile(output).testzip() is None
    with np.load(output) as loaded:
        for name, array in ARRAYS.items():
            assert_same_array(loaded[name], array)


def test_npz_with_more_members_than_a_plain_zip_holds(tool):
    tensors = {f"t{number}": Tensor.of("U8", [number % 251]) for number in range(65_540)}
    output = tool.convert(tool.write(tensors), "--no-report", to="many.npz")
    with np.load(output) as loaded:
        assert loaded["t65539"] == 65_539 % 251
    assert read_file(tool.convert(output, "--no-report")).keys() == tensors.keys()


@pytest.mark.parametrize("name", ["e4m3", "e3m2", "nvfp4"])
def test_quantized_npz(tool, name):
    tensors, recipe = linear_layers([(3, 33), (5, 64)], "F32"), Recipe("native", format=name)
    source = tool.write(tensors, {"format": "pt", "author": "me"})
    output = tool.quantize(source, "--format", name, to="q.npz")
    with np.load(output) as loaded:
        assert all(loaded[key].size for key in loaded)
        for key, tensor in oracle.quantize(tensors, list(tensors), recipe).items():
            assert_same_array(loaded[key], tensor.stored)
    restored = tool.dequantize(output)
    assert_same_tensors(read_file(restored), oracle.round_trip(tensors, list(tensors), recipe))
    assert read_metadata(restored) == read_metadata(source)


def test_raw_with_a_shape(tool):
    tensor = Tensor.of("BF16", MATRIX)
    tensors = read_both_ways(tool, tensor.stored.tobytes(), "--dtype=bf16", "--shape=3x5")
    assert_same_tensors(tensors, {"tensor": tensor})
    output = tool.convert(tool.write(tensors), "--to=f32", to="out.bin")
    assert output.read_bytes() == MATRIX.tobytes()


def test_raw_without_a_shape_is_one_row(tool):
    quantized = tool.pipe(MATRIX.tobytes(), "quantize", "--dtype=f32")
    restored = from_bytes(tool.pipe(quantized, "dequantize"))["tensor"]
    expected = oracle.quantize_one(Tensor("F32", MATRIX.ravel()), Recipe("native")).values()
    assert restored.stored.ravel().tolist() == expected.tolist()


@pytest.mark.parametrize("options", [["--shape=4x5"], ["--shape=2x5"], ["--dtype=f64"]], ids=str)
def test_raw_of_the_wrong_size(tool, options):
    (tool.cwd / "x.raw").write_bytes(MATRIX.tobytes())
    arguments = ["convert", "--dtype=f32", *options, "--to=f16"]
    assert_mentions(refusal(tool, *arguments, "x.raw"), "x.raw", "60")
    tool.pipe(MATRIX.tobytes(), *arguments, status=FAILED)


@pytest.mark.parametrize("extension", ["safetensors", "npy", "npz", "raw"])
def test_gzip_around_each_container(tool, extension):
    ((name, tensor),) = linear_layers([(600, 700)], "F32").items()
    source = tool.write({name: tensor})
    plain = tool.convert(source, to=f"a.{extension}").read_bytes()
    zipped = tool.convert(source, "--threads=3", to=f"a.{extension}.gz").read_bytes()
    assert gzip.decompress(zipped) == plain
    assert len(zipped) < len(plain)
    options = ["--container", extension, "--gzip", "--threads=1", "--memory=256K"]
    assert tool.pipe(source.read_bytes(), "convert", *options) == zipped

    members = gzip.compress(plain[:1001], 1) + gzip.compress(plain[1001:], 1)
    raw_options = ["--dtype=f32", "--shape=600x700"] if extension == "raw" else []
    (restored,) = read_both_ways(tool, members, "--to=f16", *raw_options).values()
    assert_same_tensor(restored, cast(tensor, "F16"), name)


def test_content_decides_and_not_the_name(tool):
    (tool.cwd / "x.safetensors").write_bytes(gzip.compress(npy_bytes(MATRIX)))
    assert_mentions(tool.json("inspect", "x.safetensors")["inputs"][0]["container"], "npy")


@pytest.mark.parametrize("length", [640, 559_903])
def test_a_header_length_that_looks_like_a_magic_number(tool, length):
    header = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(length)
    assert read_both_ways(tool, struct.pack("<Q", length) + header + b"\7")["x"].stored == 7


@pytest.mark.parametrize(
    "start",
    [b"\x1f\x8b\x08\x00", bytes(8) + b'{"', b"\x93NUMPY\1\0", b"PK\3\4"],
    ids=["gzip", "safetensors", "npy", "npz"],
)
def test_raw_of_exactly_the_given_size_may_start_like_anything(tool, start):
    content = start + MATRIX.tobytes()[len(start) :]
    (tool.cwd / "input").write_bytes(content)
    output = tool.convert(tool.cwd / "input", "--dtype=f32", "--shape=3x5")
    expected = Tensor("F32", np.frombuffer(content, "<f4").reshape(3, 5))
    assert_same_tensors(read_file(output), {"tensor": expected})
