"""Which module may import which."""

import ast
import subprocess
import sys
from pathlib import Path

import divlib

PACKAGE = Path(divlib.__file__).parent
LEVELS = {"cli": 7, "book": 6, "study": 5, "project": 5, "spec": 4, "training": 3, "evaluation": 2}
LEVELS |= dict.fromkeys(("models", "datasets", "regularizers", "metrics"), 1)


def test_imports_run_one_way():
    edges = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "divlib":
                targets = node.module.split(".")[1:2] or [name.name for name in node.names]
                edges |= {(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), target) for target in targets}
    between = [(a, b) for a, b in edges if a != b and {a, b} <= LEVELS.keys()]
    assert between and [(a, b) for a, b in between if LEVELS[a] <= LEVELS[b]] == []


def test_training_loads_no_book_module_and_importing_changes_no_setting():
    code = "import sys, torch, divlib.cli; print(torch.backends.cudnn.benchmark, *sys.modules)"
    benchmark, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert benchmark == "False" and "divlib.study.running.sweep" in modules
    assert not {"matplotlib", "seaborn", "IPython", "nbformat", "papermill", "sphinx", "submitit"} & set(modules)
