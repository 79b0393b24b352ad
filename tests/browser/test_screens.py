"""Each view renders from its URL alone, and passes axe-core in both themes."""

import pytest
from playwright.sync_api import expect

# URL -> (expected chart labels, expected text).
VIEWS = {
    "optimize": ([], "Where will the model run?"),
    "model": ([], "Time and MACs by operator"),
    "model?view=graph&layer={layer}": (
        ["Time against sparsity", "Histogram of the weights"],
        "Graph",
    ),
    "data": ([], "The original's score"),
    "data?dataset=new": ([], "Drop samples"),
    "profiles": (
        ["Time by layer", "Loss by layer and sparsity", "Gain against loss"],
        "Fixed time",
    ),
    "plan": (["Speed against quality", "Sparsity by layer"], "Versions"),
    "results": (["Sparsity by layer"], "What changed"),
    "recipe": (["Sparsity and learning rate by epoch"], "!GMPruningModifier"),
    "benchmarks": (["Throughput by batch size"], "All timings"),
    "checks": ([], "warning"),
    "checks?view=compare": (["Error by layer"], "The first to diverge"),
    "/": ([], "ONNX Runtime"),
    "/jobs": ([], "succeeded"),
    "/terms": ([], "Multiply-accumulate"),
    "/nowhere": ([], "No screen has this URL"),
}


@pytest.mark.parametrize("view", VIEWS)
def test_view(app, project, view):
    charts, text = VIEWS[view]
    layer = app.server.get(f"models/{project['model_id']}")["summary"]["layers"][1]["id"]
    if view.startswith("/"):
        app.page.goto(view)
    else:
        app.open_screen(project, view.format(layer=layer))
    app.expect_text(text)
    for chart in charts:
        expect(app.get_chart(chart)).to_be_visible()
    assert app.find_axe_violations() == []

    app.page.keyboard.press("t")
    expect(app.page.locator("html")).to_have_attribute("data-mantine-color-scheme", "dark")
    assert app.find_axe_violations() == []


def test_the_keyboard_reaches_layers_screens_jobs_and_terms(app, project):
    app.open_screen(project, "model")
    keyboard, panel = app.page.keyboard, app.page.get_by_role("complementary")
    app.page.get_by_role("region", name="Layers", exact=True).focus()
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    expect(app.get_rows("Layers").nth(1)).to_have_attribute("aria-current", "true")
    expect(panel).to_contain_text("Zero pattern")

    keyboard.press("6")
    expect(app.get_rows("Planned layers").nth(1)).to_have_attribute("aria-current", "true")
    keyboard.press("Escape")
    expect(panel).to_be_hidden()

    app.page.get_by_role("button", name="Speed-up", exact=True).focus()
    expect(app.page.get_by_role("tooltip")).to_contain_text("How many times faster")
    keyboard.press("j")
    expect(app.page.get_by_role("dialog")).to_contain_text("succeeded")
    assert app.find_axe_violations() == []
    keyboard.press("Escape")
    keyboard.press("?")
    app.expect_text("Glossary and shortcuts")


def test_words_in_narrow_table_cells_do_not_break(open_app, project):
    app = open_app(width=800)
    app.open_screen(project, "plan")
    cells = app.page.get_by_role("row").filter(has_text="Half").get_by_role("cell")
    expect(cells.first).to_be_visible()
    broken_words = cells.evaluate_all(
        r"""(cells) => cells.flatMap((cell) => {
            const node = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT).nextNode();
            return [...(node?.data ?? "").matchAll(/\w+/g)].filter((match) => {
                const range = new Range();
                range.setStart(node, match.index);
                range.setEnd(node, match.index + match[0].length);
                return range.getClientRects().length > 1;
            });
        })"""
    )
    assert broken_words == []


def test_the_rest_reference_is_rendered_from_the_bundled_files(app):
    app.page.goto("/")
    app.click_button("REST API", "link")
    app.expect_text("List projects, newest first")
