"""Every instruction set gives the same results. Numba selects one at import, so each runs this file as a script."""

import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from classic_cascades import CASCADE_KINDS, make_random_cascade
from llvmlite import binding, ir
from random_models import create_random_model, generate_texture

from sidelong import Detector, get_instruction_set
from sidelong.classic.windows import find_passing_windows
from sidelong.kernels import isa
from sidelong.kernels.boosting import compute_overlaps
from sidelong.kernels.histograms import compute_rectangle_histograms

SSSE3 = "+sse3,+ssse3"
AVX2 = f"{SSSE3},+avx,+avx2"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl"
X86 = {
    "generic": "",
    "SSSE3": SSSE3,
    "AVX2": AVX2,
    "AVX2 VNNI": f"{AVX2},+avxvnni",
    "AVX-512": AVX512,
    "AVX-512 VNNI": f"{AVX512},+avx512vnni",
}
INSTRUCTION_SETS = {"NEON": "+neon"} if platform.machine().lower() in ("aarch64", "arm64") else X86


def hash_results():
    """Hash detections with and without networks, the trainer's overlaps, and the same for classic cascades."""
    rng, results = np.random.default_rng(0), [np.empty(50)]
    samples, weights = rng.integers(20, 35, 9 * 320, np.uint8), rng.integers(0, 128, 320, np.uint8)
    features = rng.integers(9, size=(50, 4)) * 320, rng.integers(0, 20, 50)
    compute_overlaps(
        samples, 128, weights, *features, np.empty(320, np.uint8), np.empty((3, 128), np.int32), results[0]
    )
    for networks in 0, 1:
        faces = Detector(
            create_random_model(networks, dense=networks > 0), 9, threshold=0, max_roll=180, threads=1
        ).detect(generate_texture(131, 307))
        assert len(faces) > 20
        results += [column for column in vars(faces).values() if column is not None]
    return hashlib.sha256(b"".join(result.tobytes() for result in results + compute_classic_results())).hexdigest()


def compute_classic_results():
    rng, image = np.random.default_rng(0), generate_texture(31, 131)
    cascades = [make_random_cascade(kind, max_rectangles=4) for kind in CASCADE_KINDS]
    hits = [
        find_passing_windows(cascade, image, (step, step), skip_after_reject=step == 2)
        for cascade in cascades
        for step in (1, 2)
    ]
    assert min(map(len, hits)) > 20
    integrals, weights = rng.integers(-900, 900, 30 * 256, np.int16), rng.integers(0, 128, 256, np.uint8)
    features = rng.integers(30, size=(6, 16)) * 256, rng.integers(-2, 3, (6, 4), np.int16), rng.normal(size=6)
    scratch, out = (
        (np.empty(256, np.int16), np.empty(256, np.uint8), np.empty(128, np.int32)),
        np.empty((6, 2, 16), np.int32),
    )
    compute_rectangle_histograms(integrals, 128, weights, *features, *scratch, out)
    return [*hits, out]


@pytest.mark.parametrize(
    "instruction_set",
    [instruction_set for instruction_set in INSTRUCTION_SETS if instruction_set != get_instruction_set()],
)
def test_every_instruction_set_gives_equal_results(instruction_set, cache):
    host = binding.get_host_cpu_features()
    if not all(
        host.get(feature[1:], feature == "+neon") for feature in INSTRUCTION_SETS[instruction_set].split(",") if feature
    ):
        pytest.skip(f"this processor lacks {instruction_set}")
    environment = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": INSTRUCTION_SETS[instruction_set],
        "NUMBA_CACHE_DIR": str(
            cache.mkdir(f"numba {instruction_set}")
        ),  # kept, because compiling takes nearly all the time
    }
    result = subprocess.run([sys.executable, __file__], env=os.environ | environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == [instruction_set, hash_results()], result.stderr


def emit_assembly(triple, features, emit, *types):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    function = ir.Function(ir.Module(), ir.FunctionType(types[0], types), "emitted")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, isa.select_target(triple, features), *function.args))
    machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    return machine.emit_assembly(binding.parse_assembly(str(function.module)))


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_neon_has_an_instruction_for_each_operation(triple):
    two_registers, totals = ir.VectorType(isa.I8, 32), ir.VectorType(isa.I32, 8)
    assert emit_assembly(triple, "", isa.shuffle_bytes, two_registers, two_registers).count("\ttbl") == 2
    assert emit_assembly(triple, "+dotprod", isa.dot, totals, two_registers, two_registers).count("\tsdot") == 2
    without_dotprod = emit_assembly(triple, "", isa.dot, totals, two_registers, two_registers)
    assert "\tsdot" not in without_dotprod and "mul" in without_dotprod


if __name__ == "__main__":
    print(get_instruction_set(), hash_results(), sep="\n")
