"""Which module may import which."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import divlib

PACKAGE = Path(divlib.__file__).parent
LEVELS = {"cli": 7, "book": 6, "study": 5, "project": 5, "spec": 4, "training": 3, "evaluation": 2}
LEVELS |= dict.fromkeys(("models", "datasets", "regularizers", "metrics"), 1)


def test_imports_run_one_way():
    """Parts on one level, such as the two products, never import each other."""
    edges = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "divlib":
                targets = node.module.split(".")[1:2] or [name.name for name in node.names]
                edges |= {(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), target) for target in targets}
    between = [(a, b) for a, b in edges if a != b and {a, b} <= LEVELS.keys()]
    assert between and [(a, b) for a, b in between if LEVELS[a] <= LEVELS[b]] == []


@pytest.mark.parametrize("arguments", ["--help", "reproduce --help", "train --epoch", "book --help"])
def test_help_and_a_mistyped_option_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "divlib", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    modules = {line.rpartition("| ")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage" in result.stdout + result.stderr and "typer" in modules
    assert not {"torch", "numpy", "pandas"} & modules


def test_predict_starts_without_the_libraries_of_tables_and_figures(tmp_path):
    divlib.save(divlib.DeepEnsemble(divlib.backbone("convnet", 2, shape=(3, 8, 8)), 2), tmp_path / "model")
    Image.new("RGB", (8, 8)).save(tmp_path / "image.png")
    command = [sys.executable, "-X", "importtime", "-m", "divlib", "predict", "model", "image.png"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    modules = {line.rpartition("| ")[2].strip() for line in result.stderr.splitlines()}
    assert "image.png" in result.stdout and "torch" in modules
    assert not {"pandas", "matplotlib", "sklearn", "timm"} & modules


def test_what_the_manual_imports_is_there():
    import divlib.study.spec

    assert divlib.study.spec.Spec().id and divlib.training.Scores.to_frame and divlib.datasets.hold_out


def test_training_loads_no_book_module_and_importing_changes_no_setting():
    imports = "import sys, torch, divlib.study.running.sweep; from divlib import *"
    code = f"{imports}; print(torch.backends.cudnn.benchmark, *sys.modules)"
    benchmark, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert benchmark == "False" and "divlib.study.running.sweep" in modules
    assert not {"matplotlib", "seaborn", "IPython", "nbformat", "papermill", "sphinx", "submitit"} & set(modules)
