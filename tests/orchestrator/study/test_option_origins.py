"""A top-level key sets a method's option of the same name if and only if the option has a built-in origin."""

from dataclasses import replace

import pytest
from input_files import write_study

from paretotta.methods.registry.catalog import METHODS, OPTIONS
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study

USER_METHODS_SOURCE = """
from paretotta.methods import Adapter, Objective, option
from paretotta.methods.objectives.sar import Sar
from paretotta.methods.registry.catalog import OPTIONS

class Plain(Objective):
    pass

class PlainAdapter(Adapter):
    pass

class LoopDefault(Objective):
    loop_defaults = {"lr": 0.125}

class CompatibleDefault(Objective):
    defaults = {"views": 4}

class CompatibleAdapterDefault(Adapter):
    defaults = {"lr": 0.125}

class DefaultOfOtherType(Objective):
    defaults = {"views": "flips"}

class DefaultOutOfRange(Objective):
    defaults = {"views": 0}

class DefaultThatParsingChanges(Objective):
    defaults = {"views": "4"}

class SarSubclass(Sar):
    pass

class SarWithDefault(Sar):
    defaults = {"entropy_margin": "ignored"}

class SarWithField(Sar):
    entropy_margin = option(float, 0.125)

class CopiedField(Objective):
    entropy_margin = Sar.entropy_margin

class RewordedCopy(Objective):
    entropy_margin = option(float, None, "Another wording.", low=0)

class Field(Objective):
    views = option(int, 4, "Crops of each image.")

class FieldSubclass(Field):
    pass

class FieldWithDefault(Field):
    defaults = {"views": 2}

class FieldWithBuiltInHelp(Objective):
    views = option(int, 4, OPTIONS["views"].help)
"""


@pytest.fixture
def plan_option(tmp_path):
    """A function that returns the value of the option `name` in a study with the top-level key `name: 7`."""
    (tmp_path / "user.py").write_text(USER_METHODS_SOURCE)

    def plan(method, name, **overrides):
        (trial,) = plan_study(write_study(tmp_path, method=method, **{name: 7}), overrides).trials
        return trial.method.options[name]

    return plan


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("tent", "lr"),
        ("memo", "lr"),
        ("memo", "views"),
        ("cotta", "views"),
        ("user.py:Plain", "lr"),
        ("user.py:PlainAdapter", "reset_every"),
        ("user.py:LoopDefault", "lr"),
        ("user.py:CompatibleDefault", "views"),
        ("user.py:CompatibleAdapterDefault", "lr"),
        ("user.py:SarSubclass", "entropy_margin"),
        ("user.py:SarWithDefault", "entropy_margin"),
        ("user.py:CopiedField", "entropy_margin"),
        ("user.py:RewordedCopy", "entropy_margin"),
    ],
)
def test_top_level_key_sets_built_in_option(plan_option, method, name):
    assert plan_option(method, name) == 7


@pytest.mark.parametrize(
    ("class_name", "name", "default"),
    [
        ("DefaultOfOtherType", "views", "flips"),
        ("DefaultOutOfRange", "views", 0),
        ("DefaultThatParsingChanges", "views", "4"),
        ("SarWithField", "entropy_margin", 0.125),
        ("Field", "views", 4),
        ("FieldSubclass", "views", 4),
        ("FieldWithDefault", "views", 4),
        ("FieldWithBuiltInHelp", "views", 4),
    ],
)
def test_top_level_key_skips_user_option_of_same_name(plan_option, class_name, name, default):
    assert plan_option(f"user.py:{class_name}", name) == default


def test_entry_key_sets_user_option_of_same_name(plan_option):
    assert plan_option({"name": "user.py:Field", "views": 2}, "views") == 2


def test_override_of_user_option_with_built_in_name_is_rejected(plan_option):
    with pytest.raises(StudyError, match="views= would have no effect"):
        plan_option("user.py:Field", "views", views=2)


def test_top_level_key_sets_built_in_options_with_different_help(plan_option, monkeypatch):
    memo = METHODS["memo"]
    options = {**memo.options, "views": replace(memo.options["views"], help="A description for MEMO only.")}
    monkeypatch.setitem(METHODS, "memo", replace(memo, options=options))
    assert plan_option("memo", "views") == plan_option("cotta", "views") == 7


def test_top_level_key_sets_inherited_option_with_different_help(plan_option, monkeypatch):
    option = replace(OPTIONS["entropy_margin"], help="A description for another built-in method.")
    monkeypatch.setitem(OPTIONS, "entropy_margin", option)
    assert plan_option("user.py:SarSubclass", "entropy_margin") == 7
