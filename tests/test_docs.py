import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from gateway.settings import Settings
from tests.programs import program

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])


def text_of(path):
    return path.read_text(encoding="utf-8")


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", text_of(ROOT / page), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", text_of(ROOT / "README.md"))) == {page.name for page in PAGES[1:]}


def test_the_controls_cite_tests_that_exist():
    tests = "".join(map(text_of, (ROOT / "tests" / "promises").glob("*.py")))
    cited = re.findall(r"`(test_\w+)`", text_of(ROOT / "docs" / "compliance.md"))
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
    exec(python_blocks("docs/testing.md")[0], names)
    names["test_a_payout_needs_a_current_approval"]()
