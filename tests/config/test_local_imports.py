"""Finding a user's modules without running them."""

import ast
import gc

from rltrain.config.local_imports import local_imports


def test_other_code_may_parse_whenever_garbage_is_collected(tmp_path):
    """As another thread's traceback does."""
    main, helper = tmp_path / "main.py", tmp_path / "helper.py"
    main.write_text("import helper\n" + "x = [1, 2]\n" * 2000)
    helper.touch()
    thresholds = gc.get_threshold()
    gc.set_threshold(500)
    gc.callbacks.append(lambda *_: ast.parse("x"))
    try:
        assert local_imports([main], [], []) == [main, helper]
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert gc.isenabled()
