"""The modules of the AST front end form a hierarchy."""

import ast
import graphlib
from pathlib import Path

import ndflow.frontend.ast as front_end


def test_no_module_imports_another_in_a_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    sorter = graphlib.TopologicalSorter()
    for path in Path(front_end.__file__).parent.glob("*.py"):
        module = f"{front_end.__name__}.{path.stem}"
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                sorter.add(module, node.module, *[f"{node.module}.{alias.name}" for alias in node.names])
            elif isinstance(node, ast.Import):
                sorter.add(module, *[alias.name for alias in node.names])
    sorter.prepare()
