"""What version 0.1.0 stored still opens and runs. `stored.py` wrote these files with that version."""

import io
import json
import lzma
import pickle
import re

import numpy
import pytest
import torch
from alignkit import torch as native
from support import python

jax = pytest.importorskip("jax")
stored = pytest.importorskip("stored")

PICKLES = json.loads((stored.FOLDER / "pickles-0.1.0.json").read_text())
MODEL = stored.FOLDER / "model-0.1.0.pt"


def released(name):
    return pickle.loads(PICKLES[name].encode("latin-1"))


def test_functions_and_classes():
    current, names = stored.public_values(), [name for name in PICKLES if "." in name]
    assert len(names) > 90
    assert [name for name in names if released(name) is not current[name]] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alignkit.torch.prune", "alignkit.jax.prune", "alignkit.numpy.prune", "Alignment"])
def test_a_process_that_has_imported_nothing(name):
    program = f"import pickle; print(pickle.loads({PICKLES[name].encode('latin-1')!r}).__doc__)"
    assert python("-c", program).stdout.strip() == released(name).__doc__.strip()


def test_results_errors_and_partial_functions():
    current = stored.objects()
    for name in current.keys() - {"Aligner", "partial"}:
        old, new = released(name), current[name]
        assert type(old) is type(new)
        with numpy.printoptions(precision=6):
            assert repr(old) == repr(new)
    assert released("partial")(numpy.zeros((1, 1, 2)), [[1]]).labels.tolist() == [[1]]


def test_a_whole_model():
    whole, expected = torch.load(MODEL, weights_only=False)
    torch.testing.assert_close(stored.results_of(whole), expected)


@pytest.mark.parametrize(("name", "option", "value"), [("RNNTLoss", "hat", True), ("TDTLoss", "delay_penalty", 0.5)])
def test_a_module_gains_the_later_options(name, option, value):
    (whole, before), key = torch.load(MODEL, weights_only=False), f"alignkit_torch_{name}"
    assert not getattr(whole[key], option)
    setattr(whole[key], option, value)
    assert not torch.isclose(stored.results_of(whole)[key], before[key])


def test_a_program_that_allows_the_classes_loads_the_weights_only():
    module = torch.load(stored.FOLDER / "joiner-0.1.0.pt", weights_only=True)
    assert type(module) is native.JointRNNTLoss and module.weight.shape == (4, 2)
    torch.save(module, file := io.BytesIO())
    with torch.serialization.safe_globals([native.JointRNNTLoss]):
        assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=True).weight, module.weight)


def test_an_aligner(tmp_path, monkeypatch):
    from speech_support import character_model, speak

    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    character_model(tmp_path / "model")
    old, (emissions, _) = released("Aligner"), speak("zwei")
    result = old.align(emissions, "2")
    assert result.score > 0.9
    assert pickle.loads(pickle.dumps(old)).align(emissions, "2") == result


def test_new_pickles_name_public_modules():
    values = stored.public_values() | stored.objects() | {"model": stored.model()}
    for name, value in values.items():
        assert not re.findall(rb"alignkit[\w.]*\._\w+", pickle.dumps(value, 2)), name
    for value in stored.public_values().values():
        assert pickle.loads(pickle.dumps(value)) is value


def test_an_exported_jax_program():
    pytest.importorskip("flatbuffers")
    exported = jax.export.deserialize(bytearray(lzma.decompress((stored.FOLDER / "jax-cpu-0.1.0.xz").read_bytes())))
    program, arguments = stored.jax_program()
    with jax.default_device(jax.devices("cpu")[0]):
        jax.tree.map(numpy.testing.assert_array_equal, exported.call(arguments), program(arguments))
