import importlib
import re
from operator import attrgetter
from pathlib import Path

import pytest
from pydantic import BaseModel

from gateway.settings import Settings
from tests.programs import program

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples" / "README.md", *MANUAL]


def text_of(path):
    return path.read_text(encoding="utf-8")


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", text_of(ROOT / page), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\((docs/[\w/-]+\.md)\)", text_of(ROOT / "README.md"))
    assert {ROOT / path for path in listed} == set(MANUAL)


def test_the_controls_cite_tests_that_exist():
    tests = "".join(map(text_of, (ROOT / "tests" / "promises").glob("*.py")))
    cited = re.findall(r"`(test_\w+)`", text_of(ROOT / "docs" / "reference" / "compliance.md"))
    assert cited
    assert [name for name in cited if f"def {name}(" not in tests] == []


def setting_names(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from setting_names(field.annotation)
    for argument in getattr(annotation, "__args__", ()):
        yield from setting_names(argument)


def test_every_setting_is_documented():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "".join(map(text_of, PAGES)), re.DOTALL))
    assert set(setting_names(Settings)) - set(re.findall(r"\w+", code)) == set()


def test_the_test_kits_example_passes():
    program("opa")
    names = {}
    exec(python_blocks("docs/guides/testing.md")[0], names)
    names["test_a_payout_needs_a_current_approval"]()


def test_the_guide_to_the_core_names_what_exists():
    guide = importlib.import_module("gateway.service.core").__doc__
    files = {path.stem for path in (ROOT / "gateway" / "service" / "core").glob("[a-z]*.py")}
    assert set(re.findall(r"(?<!/)\b(\w+)\.py", guide)) == files
    promises = guide.partition("tests/promises/:")[2].partition("Two tables")[0]
    for module, name in re.findall(r"\b([a-z_]+)\.([\w.]+)", promises):
        assert callable(attrgetter(name)(importlib.import_module(f"gateway.service.core.{module}")))
    tests = {path.stem for path in (ROOT / "tests" / "promises").glob("test_[0-9]*.py")}
    assert set(re.findall(r"test_\w+", promises)) == tests
