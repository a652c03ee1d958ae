"""No modules of the package import each other in a circle, not even inside a function or for typing alone."""

from graphlib import TopologicalSorter

import pytest


def test_no_module_imports_itself_through_others():
    graph = pytest.importorskip("grimp").build_graph("pytest_fluxperf", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # This raises CycleError, which names the modules of the circle.
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
