"""The `.cu` files compile for real GPUs. That takes NVRTC, and no driver."""

import re
from pathlib import Path

import pytest
from cupy.cuda import compiler, nvrtc

from one_embedding.kernels import backend, codes
from one_embedding.kernels.cuda import launch, tables, update
from one_embedding.kernels.cuda.launch import Variant, source_of

from .emulation.kernels import CUPY_OPTIONS

FILES = sorted(path.name for path in Path(launch.__file__).parent.glob("*.cu"))
VARIANTS = {
    "bags.cu": [Variant(), Variant(wide=4)],
    "cache.cu": [Variant(), Variant(wide=4)],
    "dropout.cu": [Variant(), Variant(wide=4), Variant("double"), Variant("double", 2)],
    "gather.cu": [Variant(), Variant(wide=4)],
    "initial.cu": [Variant(), Variant(wide=4)],
    "interaction.cu": [Variant(), Variant("double")],
    "linear.cu": [Variant(), Variant(wide=4), Variant("double"), Variant("double", 2)],
    "pairs.cu": [Variant(), Variant("double")],
    "update.cu": [Variant(), *(Variant(wide=4, rule=rule) for rule in range(7))],
    "dense.cu": [Variant(), Variant("double", 2, codes.FTRL), *(Variant(wide=4, rule=rule) for rule in range(6))],
}
pytestmark = pytest.mark.cuda


def test_these_checks_use_the_options_that_cupy_adds(monkeypatch):
    class Reached(Exception):
        pass

    def stop(program, options=(), log_stream=None):
        raise Reached(options)

    monkeypatch.setattr(compiler, "_preprocess", lambda *args: "")
    monkeypatch.setattr(compiler, "_empty_file_preprocess_cache", {})
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda arch: ("-arch=sm_90", "cubin"))
    monkeypatch.setattr(compiler.function, "Module", lambda: None)  # it would need a driver
    monkeypatch.setattr(compiler._NVRTCProgram, "compile", stop)
    with pytest.raises(Reached) as reached:
        compiler._compile_with_cache_cuda("", (), "90", cache_in_memory=True)
    assert [option for option in reached.value.args[0] if not option.startswith("-arch")] == list(CUPY_OPTIONS)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_nvrtc_compiles_each_file_without_warnings_or_spills(file, architecture):
    for variant in VARIANTS.get(file, [Variant()]):
        program = compiler._NVRTCProgram(source_of(file), file, method="cubin")
        options = *variant.options, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=--warn-on-spills"
        cubin, _ = program.compile(options)
        assert cubin.startswith(b"\x7fELF")
        assert nvrtc.getProgramLog(program.ptr).strip("\0\n ") == ""


@pytest.mark.parametrize("file", ["gather.cu", "initial.cu", "update.cu", "index.cu"])
def test_rows_and_entries_move_sixteen_bytes_at_a_time(file):
    options = (*Variant(wide=4).options, *CUPY_OPTIONS, "-arch=compute_90")
    ptx, _ = compiler._NVRTCProgram(source_of(file), file, method="ptx").compile(options)
    assert re.search(rb"ld\.global(\.nc)?\.(v4\.[fub]32|v2\.[ub]64)", ptx)


def test_both_languages_have_the_same_codes():
    declared = dict(re.findall(r"(\w+) = (\d+)", source_of("codes.cuh")))
    assert len(declared) > 30
    assert declared == {name: str(getattr(codes, name)) for name in declared}
    assert f"const int TILE = {update._TILE};" in source_of("update.cu")
    assert f"const int CHUNK = {tables._CHUNK};" in source_of("dedup.cu")
    assert f"const int THREADS = {launch.BLOCK}," in source_of("dedup.cu")


def test_both_back_ends_offer_the_same_calls():
    host_only = {"hash_texts", "record_checksums", "trim_fields", "read_scattered"}
    host_only |= {"encode_records", "decode_records", "pool_keys", "reduce_bag_gradients"}
    host_only |= {"standardise", "standardise_backward", "classify_values", "find_blank_records", "requote"}
    host_only |= {"encode_columns", "find_prefixed_texts", "find_buckets", "read_mapped_rows", "keep_best"}
    host_only |= {"has_bfloat16_products", "substitute_keys"}
    assert set(backend("cuda").__all__) == set(backend("cpu").__all__) - host_only
