from node.conftest import archive, model, new_node, new_slide, stopped_analysis  # noqa: F401
