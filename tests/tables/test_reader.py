import csv
import io
from pathlib import Path

import pytest

import opwright as ow
from opwright.core.registry import FUNCTIONS
from opwright.tables.errors import TableError
from opwright.tables.mapping import find_binder
from opwright.tables.reader import read_table
from opwright.tables.row import parse_row

EXAMPLE = Path(__file__).parents[2] / "examples" / "operators.csv"
TEXT = EXAMPLE.read_text()
GRID = [[cell.strip() for cell in line.split("|")] for line in TEXT.splitlines()]


def saved(grid, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(grid)
    return buffer.getvalue()


def meaning(path):
    return [parse_row(record) for record in read_table(path)]


SAME_TABLE = {
    "bom and crlf": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank rows": "\n" + TEXT.replace("\n", "\n  \n|||\n"),
    "title": "Nightly cases, week 3\nsep=|\n" + TEXT,
    "repeated header": TEXT + TEXT.splitlines()[0],
    "header of a joined file": TEXT + "\ufeff" + TEXT.splitlines()[0].upper(),
    "trailing separators": TEXT.replace("\n", "||\n"),
    "reordered": saved([row[::-1] for row in GRID], delimiter="|"),
    "header case": saved([[title.upper() for title in GRID[0]], *GRID[1:]]),
    "semicolons": saved(GRID, delimiter=";"),
    "tabs, all quoted": saved(GRID, delimiter="\t", quoting=csv.QUOTE_ALL),
    "notes over two lines": saved([[*row, "two\nlines" if place else "Notes"] for place, row in enumerate(GRID)]),
    "stray quotes": TEXT.replace("|scaled_", '|"scaled_'),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_means_the_same_however_it_was_saved(form, tmp_path):
    path = tmp_path / "saved.csv"
    path.write_bytes(SAME_TABLE[form].encode())
    assert meaning(path) == meaning(EXAMPLE)


@pytest.mark.parametrize("recase", [str.upper, str.lower])
def test_letter_case_does_not_matter(recase, run, tmp_path):
    path = tmp_path / "recased.csv"
    path.write_text(recase(TEXT))
    assert run(path).statuses == ["passed"] * (len(GRID) - 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no header"),
        (b"a,b\n1,2\n", "has no header"),
        (b"OpName|InDType|InShape\n\n", "has no rows"),
        (b"OpName|InDType\nUnpack|float\n", "lacks InShape"),
        (b"OpName|InDType|InShape|opname\n", "names OpName twice"),
        (b"OpName|InDType|InShape|ExpectedErorr\n", "did you mean ExpectedError"),
        (b"Unpack|float|2\nOpName|InDType|InShape\nUnpack|float|3\n", ":1: is a row above the header"),
        (b"OpName|InDType|InShape\nUnpack|float|2\nOpName|InShape|InDType\n", ":3: is a header with other columns"),
        (TEXT.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_table_exits_with_2(content, message, run, tmp_path):
    path = tmp_path / "bad.csv"
    path.write_bytes(content)
    ran = run(EXAMPLE, path)
    assert (ran.code, ran.stdout) == (2, "")
    assert message in ran.stderr


def test_a_missing_file_or_a_folder_exits_with_2(run, tmp_path):
    assert run(tmp_path / "missing.csv").code == run(tmp_path).code == 2


def test_a_line_without_an_end_is_refused():
    with pytest.raises(TableError, match=":1: the line is over"):
        list(read_table(Path("/dev/zero")))


def test_a_fault_at_the_end_of_a_long_table_stops_the_run_before_it_starts(run, table):
    path = table(*[{}] * 200)
    path.write_bytes(path.read_bytes() + b"\xff")
    ran = run(path)
    assert (ran.code, ran.stdout, ran.rows) == (2, "", [])


def test_records_keep_their_lines_far_below_the_header(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("CaseName|OpName|InDType|InShape\n" + '"two\nlines"|Unpack|float|2\n' * 150)
    assert [record.line for record in read_table(path)] == list(range(2, 302, 2))


def test_a_row_with_too_few_or_too_many_cells_is_named_and_the_rest_run(run, table):
    path = table({}, {"CaseName": "a|b", "ExpectedError": "NO_ERROR"}, {})
    path.write_text(path.read_text() + '4|"cut short|Unpack\n' + path.read_text().splitlines()[1])
    ran = run(path)
    assert ran.statuses == ["passed", "malformed", "passed", "malformed", "passed"]
    assert f"MALFORMED {path}:3: 2 a\n  ExpectedError: is not the last cell" in ran.stdout


@pytest.mark.parametrize("name", ["unpack", "Unpack", "UnpackOperation", "UNPACKOPERATION_12_0", "Unpack_3"])
def test_an_operator_is_found_under_each_of_its_names(name):
    assert find_binder(name).args[0].__name__ == "unpack"


def test_stray_quotes_in_two_rows_do_not_join_them(tmp_path):
    path = tmp_path / "quotes.csv"
    path.write_text('CaseName|OpName|InDType|InShape\n"wide|Unpack|float|2\n5"|Unpack|float|3\n')
    assert [record.cells["CaseName"] for record in read_table(path)] == ['"wide', '5"']


def test_a_shape_that_is_not_quoted_does_not_spill_into_a_blank_column(run, tmp_path):
    path = tmp_path / "commas.csv"
    path.write_text('OpName,InDType,InShape,Notes\nUnpack,float,4,8,\nUnpack,float,"4,8",\n')
    assert run(path).statuses == ["malformed", "passed"]


def test_an_operator_s_own_number_is_no_dump_s_suffix(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "flip_2", ow.transpose)
    assert find_binder("flip_2").args[0] is ow.transpose
