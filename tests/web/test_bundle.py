import pytest

from explorer.web.bundle import bundle


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ('import { a } from "./main.js";\nexport const b = 1;\n', "import each other"),
        ('import * as all from "./main.js";\n', "cannot be bundled: import \\* as all"),
        ("const b = 1;\nexport { b };\n", "cannot be bundled: export { b }"),
    ],
)
def test_what_would_break_in_the_browser_is_refused_here(tmp_path, other, complaint):
    (tmp_path / "main.js").write_text('import { b } from "./other.js";\nexport const a = b;\n')
    (tmp_path / "other.js").write_text(other)
    with pytest.raises(ValueError, match=complaint):
        bundle(tmp_path / "main.js")
