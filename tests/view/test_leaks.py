"""Leaks and the accuracy of each split, in an exported page."""

from numpy.testing import assert_allclose
from playwright.sync_api import expect

from tests.scores.test_leaks import digits  # noqa: F401


def test_the_page_shows_the_pairs_and_the_accuracy_by_split(digits, open_file, tmp_path):  # noqa: F811
    session, _ = digits
    screen = open_file(session.export_html(tmp_path / "view.html", methods="pca"))
    leaks, samples = session.leaks(), session.samples
    screen.tab("Findings")
    figures = leaks.attrs["accuracy"]["val"]
    accuracy = f"Accuracy is {figures['accuracy']:.1%}, and {figures['without_leaks']:.1%}"
    summary = f"40 rows of val are copies from train. {accuracy}"
    screen.panel.get_by_text(summary).click()
    assert screen.gallery() == leaks.reset_index()[["copy_of", "row"]].to_numpy()[:12].ravel().tolist()
    screen.press("Select the 40 sure leaks")
    screen.tab("Selection")
    assert sorted(screen.selected()) == list(range(1200, 1240))

    screen.tab("Accuracy")
    shown = {
        line[0]: line[1:]
        for line in (row.locator("th, td").all_inner_texts() for row in screen.panel.locator("tr").all())
    }
    for name, shares in session.accuracy().rename({"(all)": "All"}).iterrows():
        assert_allclose([float(cell.partition("%")[0]) for cell in shown[name]], shares * 100, atol=0.051)
    screen.tab("Confusion")
    screen.pick("Split", "val")
    expect(screen.status).to_contain_text("597 pass the filter")
    most = samples.query("split == 'val' and label != prediction").value_counts(["label", "prediction"]).iloc[0]
    expect(screen.panel.locator(".xv-chip").first).to_contain_text(f"({most} rows)")
