"""Work a view with a real mouse, finding each row where its coordinates say that it must be."""

import base64
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

MARGIN = 26
expect.set_options(timeout=30_000)


def most_isolated(spots, count=1):
    gaps = np.linalg.norm(spots[:, None] - spots, axis=2) + np.diag(np.full(len(spots), np.inf))
    return np.argsort(-np.nanmin(gaps, axis=1))[:count].tolist()


class Screen:
    def __init__(self, page, index=0):
        self.page = page
        self.root = page.locator("[data-explorer]").nth(index)
        self.plot = self.root.get_by_test_id("plot")
        self.card = self.root.get_by_test_id("hover-card")
        self.status = self.root.get_by_test_id("status")
        self.edits = self.root.get_by_test_id("edits")
        self.panel = self.root.get_by_role("tabpanel")
        self.legend = self.root.get_by_role("group", name="Legend")

    def settle(self, layer=None, method=None, plot=None):
        plot = plot or self.plot
        for name, value in (("layer", layer), ("method", method), ("settled", "true")):
            if value:
                expect(plot).to_have_attribute(f"data-{name}", value)
        return self

    def control(self, label):
        return self.root.get_by_label(label, exact=True)

    def pick(self, label, option):
        self.control(label).select_option(label=option)

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).click()

    def answer(self, name, text):
        """Press Tag or Relabel, and type what it asks for."""
        self.press(name)
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def legend_counts(self):
        entries = self.legend.locator(".xv-entry").all_text_contents()
        return {name.lstrip("×"): int(rows) for name, _, rows in (entry.rpartition(" ") for entry in entries)}

    def tab(self, name):
        """Open a tab, or a panel by way of the tab that holds it."""
        tabs = self.root.get_by_role("tab")
        if name in ("Findings", "Selection", "Item", "Model"):
            tabs.get_by_text(name).click()
        elif name in ("Suspects", "Outliers", "Duplicates"):
            self.tab("Findings")
            if self.root.get_by_role("button", name="All findings").count():
                self.press("All findings")
            self.panel.get_by_role("button", name=name, exact=True).click()
        else:
            self.tab("Model")
            if self.panel.get_attribute("aria-label") != name:
                self.press(name)

    def spots(self, coordinates):
        """Where an unzoomed pane must draw the first layout that it shows."""
        self.plot.scroll_into_view_if_needed()
        box = self.plot.bounding_box()
        low, high = np.nanmin(coordinates, axis=0), np.nanmax(coordinates, axis=0)
        size = np.array([box["width"], box["height"]])
        scale = np.min((size - 2 * MARGIN) / (high - low))
        return [box["x"], box["y"]] + size / 2 + (coordinates - (low + high) / 2) * [scale, -scale]

    def hover(self, spot):
        """The row whose card shows at a spot, or None."""
        self.page.mouse.move(0, 0)
        self.page.mouse.move(*map(float, spot))
        if "xv-pointing" not in self.plot.get_attribute("class"):
            return None
        expect(self.card).to_be_visible()
        return int(self.card.get_attribute("data-row"))

    def hover_any(self):
        """The row and the spot of some point, wherever the layout has put it."""
        self.plot.scroll_into_view_if_needed()
        pixels, box = self.pixels().astype(int), self.plot.bounding_box()
        colored = np.argwhere(np.ptp(pixels, axis=2) > 60)
        spot = colored[len(colored) // 2][::-1] * box["width"] / pixels.shape[1] + [box["x"], box["y"]]
        return self.hover(spot), spot

    def drag(self, *spots, holding=None):
        if holding:
            self.page.keyboard.down(holding)
        self.page.mouse.move(*map(float, spots[0]))
        self.page.mouse.down()
        for spot in spots[1:]:
            self.page.mouse.move(*map(float, spot))
        self.page.mouse.up()
        if holding:
            self.page.keyboard.up(holding)

    def pixels(self, canvas=None):
        url = (canvas or self.plot.locator("canvas")).evaluate("canvas => canvas.toDataURL()")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB"))

    def color_at(self, spot):
        box = self.plot.bounding_box()
        return self.pixels()[int(spot[1] - box["y"]), int(spot[0] - box["x"])].astype(int)

    def thumbnail(self):
        return self.pixels(self.card.get_by_test_id("thumbnail"))

    def heat_map(self):
        url = self.panel.get_by_test_id("heat-map").first.get_attribute("src")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB"))

    def rows_in(self, part):
        return part.locator("[data-row]").evaluate_all("all => all.map(each => +each.dataset.row)")

    def gallery(self):
        return self.rows_in(self.panel.locator(".xv-gallery"))

    def download(self, name):
        with self.page.expect_download() as started:
            self.press(name)
        return started.value.path()

    def selected(self):
        """The selection, as the CSV button gives it."""
        lines = self.download("CSV").read_text(encoding="utf-8-sig").splitlines()
        return [int(line.split(",")[0]) for line in lines[1:]]
