"""The CUDA runtime layer, as far as it goes without a GPU."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from alignkit import _core
from support import ROOT, python

pytestmark = pytest.mark.slow
COMPILE = "from alignkit import _core; print(_core.compile_kernels({}))"


def test_importing_needs_no_framework():
    python("-c", "import sys, alignkit; assert alignkit.__version__ and not {'torch', 'numpy'} & set(sys.modules)")


def test_importing_the_front_end_leaves_out_the_compiler():
    python("-c", "import sys, alignkit.torch; assert 'torch._dynamo' not in sys.modules")


@pytest.mark.every_architecture
@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_every_kernel_compiles(architecture):
    count = _core.compile_kernels(architecture)
    images = [path.read_bytes()[:40] for path in _core.cache_folder().glob("*.kernel")]
    assert 30 < count <= len(images) and all(b"\x7fELF" in image for image in images)


def test_a_missing_nvrtc_says_what_to_install(tmp_path):
    result = python(
        "-c", COMPILE.format(90), env={**os.environ, "ALIGNKIT_NVRTC": str(tmp_path / "no.so")}, check=False
    )
    assert "RuntimeError: NVRTC" in result.stderr
    assert "no.so" in result.stderr
    assert 'pip install "nvidia-cuda-nvrtc' in result.stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_nvrtc_of_another_cuda_is_refused_by_its_version(tmp_path):
    table = (ROOT / "crates/alignkit/src/cuda/runtime/nvrtc.rs").read_text()
    names = set(re.findall(r"fn (nvrtc\w+)", table)) - {"nvrtcVersion"}
    source = "int nvrtcVersion(int* major, int* minor) { *major = 11, *minor = 8; return 0; }"
    source += "".join(f"int {name}() {{ return 0; }}" for name in names)
    library = tmp_path / "old.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    result = python("-c", COMPILE.format(90), env={**os.environ, "ALIGNKIT_NVRTC": str(library)}, check=False)
    assert f"is version 11.8 at {library}" in result.stderr


def test_the_driver_is_found_or_the_error_says_what_to_install():
    if torch.cuda.is_available():
        assert len(_core.driver_info()[1]) == torch.cuda.device_count()
    else:
        with pytest.raises(RuntimeError, match="install the NVIDIA driver"):
            _core.driver_info()


def test_info_names_what_it_finds_and_what_is_missing(tmp_path):
    output = python("-m", "alignkit", "info", env={**os.environ, "ALIGNKIT_CACHE_DIR": str(tmp_path / "new")}).stdout
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "install the NVIDIA driver"
    for part in (_core.VERSION, _core.simd_level(), gpu, "libnvrtc.so", f"{tmp_path / 'new'}, 0 kernels"):
        assert part in output
    (tmp_path / "file").touch()
    broken = {"ALIGNKIT_CACHE_DIR": str(tmp_path / "file" / "cache"), "ALIGNKIT_NVRTC": str(tmp_path / "no.so")}
    output = python("-m", "alignkit", "info", env={**os.environ, **broken}).stdout
    assert "cannot be written" in output and 'pip install "nvidia-cuda-nvrtc' in output


@pytest.mark.gpu
def test_ranks_that_start_together_share_the_kernel_cache(tmp_path):
    program = (
        "import torch, alignkit.torch as a; print(a.ctc_loss(torch.zeros(1, 2, 3).cuda(), [[1, 2]], blank=0).item())"
    )

    def loss(_):
        return float(python("-c", program, env={**os.environ, "ALIGNKIT_CACHE_DIR": str(tmp_path)}).stdout)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loss, range(4))) == pytest.approx([2.1972] * 4, abs=1e-4)
    assert {path.suffix for path in tmp_path.iterdir()} == {".kernel"}


@pytest.mark.gpu
def test_a_joiners_forward_pass_compiles_the_backward_pass_beside_it(tmp_path):
    program = (
        "import os, torch, alignkit.torch as a\n"
        "shapes = (1, 3, 8), (1, 2, 8), (4, 8), (4,)\n"
        "inputs = [torch.randn(each, device='cuda', requires_grad=True) for each in shapes]\n"
        "count = lambda: len(os.listdir(os.environ['ALIGNKIT_CACHE_DIR']))\n"
        "loss, before = a.joint_rnnt_loss(*inputs, torch.tensor([[1]]).cuda(), blank=0, activation='tanh'), count()\n"
        "loss.backward()\n"
        "print(count() - before)"
    )
    assert int(python("-c", program, env={**os.environ, "ALIGNKIT_CACHE_DIR": str(tmp_path)}).stdout) == 0
