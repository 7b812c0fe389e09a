import zipfile

from oddsmith.data.sources import read

KIND = "application/vnd.oasis.opendocument.spreadsheet"
NAMESPACES = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
COVERED, MARGIN = "<table:covered-table-cell/>", '<table:table-cell table:number-columns-repeated="2"/>'


def cell(text, height=1):
    attributes = f'office:value-type="string" table:number-rows-spanned="{height}"'
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def sheet(name, rows):
    spacer = f'<table:table-row table:number-rows-repeated="3">{MARGIN}</table:table-row>'
    body = "".join(f"<table:table-row>{MARGIN}{row}</table:table-row>" for row in rows)
    return f'<table:table table:name="{name}">{spacer}{body}</table:table>'


def test_a_merged_cell_fills_its_rows(tmp_path):
    towns = [cell("town"), cell("Ely", 2), COVERED, cell("Rye", 3), COVERED, COVERED]
    rows = [cell(label) + town for label, town in zip(["label", *"ababa"], towns, strict=True)]
    sheets = sheet("notes", [cell("draft", 4)]) + sheet("data", rows)
    body = f"<office:body><office:spreadsheet>{sheets}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", KIND)
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {NAMESPACES}>{body}</office:document-content>")
    assert read(path).cells.to_dict(as_series=False) == {"label": [*"ababa"], "town": ["Ely"] * 2 + ["Rye"] * 3}
