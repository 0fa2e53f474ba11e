"""The manual's examples run, its commands parse, and its links and reference tables are complete."""

import inspect
import re
import shlex

import pytest
import typer
from cli_process import PROJECT_ROOT

from paretotta import orchestrator
from paretotta.methods.registry.catalog import OPTIONS
from paretotta.orchestrator.cli import app
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.report.analysis.aggregates import (
    CHANGES_SCHEMA,
    PER_CLASS_SCHEMA,
    SIGNIFICANCE_SCHEMA,
    SUMMARY_SCHEMA,
)
from paretotta.orchestrator.report.results import Results
from paretotta.orchestrator.results.schema import TRIALS_SCHEMA
from paretotta.orchestrator.study.loading import PRESETS, parse_overrides
from paretotta.orchestrator.study.schema import Search, Study

PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CONTRIBUTING.md", *sorted(PROJECT_ROOT.glob("docs/**/*.md"))]
COMMAND = typer.main.get_command(app)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_leaf_commands(command=COMMAND):
    subcommands = getattr(command, "commands", None)
    return (
        [leaf for subcommand in subcommands.values() for leaf in list_leaf_commands(subcommand)]
        if subcommands
        else [command]
    )


def assert_command_parses(line):
    command = COMMAND
    arguments = shlex.split(line.partition(" > ")[0], comments=True)
    if arguments[0] == "--verbose":
        arguments.pop(0)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    parameters = command.make_context(command.name, arguments).params
    if parameters.get("study") in PRESETS:
        assert plan_study(parameters["study"], parse_overrides(parameters["overrides"] or [])).trials


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_and_examples(page, tmp_path, monkeypatch, demo_cache, no_mirror):
    monkeypatch.setenv("PARETOTTA_CACHE", str(demo_cache))
    monkeypatch.chdir(tmp_path)
    # Parsing --data-root sets this, and monkeypatch undoes only what it has set itself.
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path))
    for target in re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text()):
        assert (page.parent / target).exists(), target
    if page.name == "tutorial.md":
        return  # test_tutorial.py runs it.
    for line in re.findall(r"^paretotta (.*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE):
        assert_command_parses(line)
    for study in find_code_blocks(page, "yaml"):
        (tmp_path / "study.yaml").write_text(study)
        assert plan_study("study.yaml", {}, search="search:" in study).trials
    for code in find_code_blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("command", list_leaf_commands(), ids=lambda command: command.name)
def test_help_example_parses(command, monkeypatch):
    monkeypatch.setenv("PARETOTTA_DATA", "")
    assert_command_parses(re.search("Example: .*?paretotta (.*)", command.help)[1])


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("studies", Study.model_fields.keys() - OPTIONS.keys() - {"user_options"}),
        ("methods", OPTIONS),
        ("search-and-statistics", Search.model_fields),
        (
            "results-format",
            [
                *TRIALS_SCHEMA.names,
                *SUMMARY_SCHEMA.names,
                *SIGNIFICANCE_SCHEMA.names,
                *PER_CLASS_SCHEMA.names,
                *CHANGES_SCHEMA.names,
            ],
        ),
    ],
)
def test_reference_page_lists_every_name(page, names):
    text = (PROJECT_ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_public_signatures_can_be_inspected():
    """Annotations are evaluated on demand, so an unquoted name that only the type checker imports would raise."""
    functions = [getattr(orchestrator, name) for name in orchestrator.__all__]
    functions += [member for name, member in inspect.getmembers(Results, inspect.isfunction) if name[0] != "_"]
    assert all(inspect.signature(function).parameters for function in functions)


def test_example_study_trial_counts():
    paths = sorted(PROJECT_ROOT.glob("examples/*.yaml"))
    assert [len(plan_study(path, {"corruption": "fog"}).trials) for path in paths] == [3, 18]
