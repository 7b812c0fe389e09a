import ast
import inspect

import pytest

import oddsmith


def test_type_checkers_see_the_names_that_load_lazily():
    block = next(node for node in ast.parse(inspect.getsource(oddsmith)).body if isinstance(node, ast.If))
    declared = {}
    exec(ast.unparse(block.body), {}, declared)
    assert declared == {name: getattr(oddsmith, name) for name in oddsmith.__all__}
    assert dir(oddsmith) == sorted(declared)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Ridge'"):
        oddsmith.Ridge  # noqa: B018


@pytest.mark.parametrize("name", [name for name in dir(oddsmith) if hasattr(getattr(oddsmith, name), "fit")])
def test_an_estimators_docstring_names_every_setting(name):
    kind = getattr(oddsmith, name)
    assert "\n    Args:\n" in kind.__doc__
    assert [
        each for each in kind().get_params() if f" {each}: " not in kind.__doc__ and f"`{each}`" not in kind.__doc__
    ] == []
