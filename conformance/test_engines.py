"""Installing ONNX Runtime, and the ONNX files that each engine takes or refuses."""

import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

from support import networks
from support.bundles import write_bundle
from support.needs import fimbria_binary, onnxruntime_library
from support.product import Result, analyze, environment

ENGINES = ["onnxruntime", "tract"]


def write_wheel(folder, library):
    """Stands in for the index, which the checks can't reach."""
    folder.mkdir()
    files = {
        "onnxruntime/capi/libonnxruntime.so.1.99.0": library,
        "onnxruntime-1.99.0.dist-info/METADATA": "Metadata-Version: 2.1\n"
        "Name: onnxruntime\nVersion: 1.99.0\n",
        "onnxruntime-1.99.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "onnxruntime-1.99.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / "onnxruntime-1.99.0-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return folder


def test_an_installed_runtime_is_found_and_outlives_a_failed_install(clear_slide, bundle, tmp_path):
    def run(*arguments, index=""):
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
        variables = environment(tmp_path / "data", onnxruntime=False) | pip
        command = [fimbria_binary(), *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    install = ["runtime", "install", "--python", sys.executable]
    assert "fimbria runtime install" in run("runtime", "show").stderr
    sound = write_wheel(tmp_path / "sound", onnxruntime_library().read_bytes())
    assert run(*install, index=sound).returncode == 0
    assert run(*install, index=write_wheel(tmp_path / "broken", b"no library")).returncode == 1
    assert run(*install, index=tmp_path).returncode == 1

    assert str(tmp_path / "data") in run("runtime", "show").stdout
    run("analyze", clear_slide.folder, "--model", bundle, "--out", tmp_path / "out")
    (folder,) = (tmp_path / "out").glob("*/")
    assert Result.read(folder)["engine"] == "onnxruntime"


def lesion_taking(shape):
    model = onnx.load_from_string(networks.lesion())
    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_value = size
    return model.SerializeToString()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_file_may_fix_its_batch(engine, suspicious_slide, bundle, tmp_path):
    fixed = write_bundle(tmp_path / "fixed", lesion={"network": lesion_taking([3, 3, 128, 128])})
    free, three = (
        analyze(suspicious_slide.folder, model, tmp_path / name, "--engine", engine).only()
        for name, model in [("a", bundle), ("b", fixed)]
    )
    assert free["objects"] and three["objects"] == free["objects"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_file_made_for_another_window_is_refused(engine, clear_slide, tmp_path):
    model = write_bundle(tmp_path / "model", lesion={"network": lesion_taking([1, 3, 96, 96])})
    run = analyze(clear_slide.folder, model, tmp_path / "out", "--engine", engine)
    assert run.exit_code == 2
    assert "lesion.onnx" in run.stderr and "96" in run.stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_weights_outside_the_hash_are_refused(engine, clear_slide, tmp_path, monkeypatch):
    folder = tmp_path / "model"
    folder.mkdir()
    model = onnx.load_from_string(networks.lesion(field=5))
    external = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 200}
    onnx.save(model, folder / "split.onnx", **external)
    assert np.fromfile(folder / "weights.data", "f4").any()
    write_bundle(folder, lesion={"network": (folder / "split.onnx").read_bytes()})
    # From memory, ONNX Runtime would look in the working folder.
    monkeypatch.chdir(folder)
    run = analyze(clear_slide.folder, folder, tmp_path / "out", "--engine", engine)
    assert run.exit_code == 2
    assert "lesion.onnx" in run.stderr and "external" in run.stderr.lower()
