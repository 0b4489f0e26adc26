"""The manual agrees with the code, and whatever it points at exists."""

import inspect
import re
from itertools import pairwise

import pytest
import yaml
from typer.main import get_command

import nas_altcalc
from docs.generate import generated, key_rows
from nas_altcalc.cli import app
from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.settings import SpaceSettings
from tests.manual.pages import PAGES, ROOT, code_blocks, shell_lines, tokens
from tests.surface import space_keys

SOURCE_FOLDERS = ("nas_altcalc", "cluster", "experiments", "notebooks", "recipes", "search_spaces", "tests")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Undescribed(SelfCritical):
    temperature: float = 1.0


def links(page):
    return [target for token in tokens(page) if (target := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = (text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_generated_pages_are_up_to_date():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`."


def test_every_key_is_in_the_reference_and_one_without_a_description_is_refused():
    keys = {fact.split()[0].removeprefix("space.") for fact in space_keys()} - {"final"}  # a section, left empty
    assert len(keys) > 60 and keys <= {key for key, *_ in key_rows(SpaceSettings)}
    with pytest.raises(ValueError, match="`temperature` has no description"):
        list(key_rows(Undescribed))


def test_every_public_name_but_the_error_is_in_the_table_of_functions_with_arguments_that_exist():
    section = (ROOT / "docs/python.md").read_text(encoding="utf-8").split("\n## ")[1]
    table = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert set(nas_altcalc.__all__) - {"InputError"} <= set(re.findall(r"`(\w+)[`(]", "".join(table)))
    for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", "".join(table)):
        shown = {argument.partition("=")[0] for argument in arguments.split(", ")} - {"..."}
        assert shown <= inspect.signature(getattr(nas_altcalc, name)).parameters.keys(), name


def test_the_presets_have_the_sizes_in_their_table():
    text = (ROOT / "docs/models.md").read_text(encoding="utf-8").replace(",", "")
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\d+) \| (\d+) \|$", text, re.MULTILINE)
    assert [name for name, *_ in rows] == list(PRESETS)
    for name, words, parameters in rows:
        assert nas_altcalc.describe(name, vocab_size=int(words), feature_size=2048).parameters == int(parameters)


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(link, page)] == []
    assert not resolves("#no-such-heading", page) and not resolves("no-such-page.md", page)


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(rf"(?<![\w/.])(?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*\w", page.read_text(encoding="utf-8"))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_pages_that_the_source_names_exist():
    kinds = (".py", ".yaml", ".sh", ".sbatch", ".ipynb", ".html")
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in kinds]
    named = {link for path in files for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))}
    assert len(named) > 3 and [link for link in named if not resolves(link, PAGES[0])] == []


def test_the_commands_on_the_pages_parse():
    commands = get_command(app).commands
    lines = [words for page in PAGES for words in shell_lines(page) if "nas-altcalc" in words]
    assert len(lines) > 50
    for words in lines:
        words = words[words.index("nas-altcalc") + 1 :]
        name, *arguments = words[2:] if words[0] == "--import" else words
        commands[name].make_context(name, arguments)


def test_the_spaces_on_the_pages_load():
    pages = [page for page in PAGES if page.name != "extending.md"]  # whose examples are run with their classes
    spaces = [yaml.safe_load(block) for page in pages for block in code_blocks(page, "yaml")]
    assert len(spaces) > 3
    for space in spaces:
        nas_altcalc.load_space({"data": "demo", "architecture": {"channels": 2, "joint_lstm": True}} | space)
