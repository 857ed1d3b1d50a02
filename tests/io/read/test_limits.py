"""Large and highly compressed inputs are read in linear time and bounded memory, or rejected."""

import gzip
import json
import time
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odavg_stream.io.options import InputError, ReadOptions
from odavg_stream.io.read import isolation, reader, source
from odavg_stream.io.read.dataset import Dataset
from odavg_stream.io.read.formats import SourceParser, documents, json_array, parquet
from odavg_stream.io.read.formats.parquet import read_parquet
from odavg_stream.io.read.roles import TableRoles
from odavg_stream.io.read.source import Source
from tests.io.read.reading import read_events
from tests.io.read.xlsb import write_xlsb
from tests.memory import trace_allocations

ROWS = [{"t": n, "v": n / 7, "note": f'é "{n}"], ', "tags": [n, {}]} for n in range(300)]


def convert_to_lines(path):
    return b"".join(SourceParser(Source(str(path)), ReadOptions()).iter_text())


def iter_blocks(path):
    return filter(None, reader.Reader(Source(str(path)), TableRoles(ReadOptions())))


@pytest.mark.parametrize("padding", ['{{"note":"{}","data":[{{}},{{}}]}}', "{}[{{}},{{}}]"])
def test_time_is_linear_in_the_size_of_a_document(tmp_path, monkeypatch, padding):
    """With 32,768 blocks, rescanning the buffer for each would process 137 GB."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 256)
    (path := tmp_path / "rows.json").write_text(padding.format(" " * (8 << 20)))
    start = time.process_time()
    assert convert_to_lines(path) == b"{}\n{}\n"
    assert time.process_time() - start < 5


def test_an_oversized_line_is_rejected_without_reading_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 2 << 20)
    (path := tmp_path / "rows.json").write_text(json.dumps({"a": "x" * (8 << 20)}))
    with pytest.raises(InputError, match="up to a limit"):
        list(SourceParser(file := Source(str(path)), ReadOptions()).iter_text())
    assert file.bytes_read == 3 << 20


@pytest.fixture
def small_parse_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_PARSED_BYTES", 1000)
    monkeypatch.setattr(json_array, "MAX_LINE_BYTES", 200)


@pytest.mark.usefixtures("small_parse_limit")
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("document", [ROWS, {"errors": [{"a": 1}], "data": ROWS, "next": None}])
def test_a_large_array_is_parsed_row_by_row(tmp_path, document, indent):
    (path := tmp_path / "rows.json").write_text(json.dumps(document, indent=indent))
    assert list(map(json.loads, convert_to_lines(path).splitlines())) == ROWS


@pytest.mark.usefixtures("small_parse_limit")
@pytest.mark.parametrize(
    "text",
    [
        json.dumps([[{}] * 500]),
        json.dumps({"a": ROWS, "b": ROWS}, indent=1),
        json.dumps({"v": list(range(500))}, indent=1),
        json.dumps(ROWS)[:-1],
        json.dumps(ROWS) + "]",
    ],
    ids=["large row", "two arrays", "columns", "truncated", "trailing text"],
)
def test_any_other_large_document_is_rejected(text):
    with pytest.raises(InputError, match=r"too many values|neither one JSON document"):
        read_events(text)


@pytest.mark.parametrize("template", ["[{}]", '{{"data":[{}]}}'])
@pytest.mark.slow
def test_millions_of_empty_objects_are_rejected_in_bounded_memory(tmp_path, monkeypatch, template):
    monkeypatch.setattr(reader, "MAX_EMPTY_ROWS", 1000)
    monkeypatch.setattr(json_array, "MAX_LINE_BYTES", 1 << 16)
    text = template.format("{}," * 5_000_000 + "{}")
    (path := tmp_path / "rows.json.gz").write_bytes(gzip.compress(text.encode(), 1))
    with trace_allocations():
        with pytest.raises(InputError, match="nothing to score"):
            list(iter_blocks(path))
        assert tracemalloc.get_traced_memory()[1] < 5 * len(text)  # as objects, 24 times


def test_a_long_column_name_is_not_repeated_for_thousands_of_rows(tmp_path):
    (path := tmp_path / "rows.json").write_text(json.dumps({"n" * (1 << 20): [1] * 4000}))
    assert len(next(SourceParser(Source(str(path)), ReadOptions()).iter_text())) < 6 << 20


def make_repeated_string(row_count):
    return pa.DictionaryArray.from_arrays([0] * row_count, ["x" * (1 << 20)])


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("nesting", ["none", "struct", "list"])
@pytest.mark.slow
def test_a_parquet_dictionary_is_decoded_in_bounded_batches(tmp_path, nesting, store_schema):
    column = make_repeated_string(4000)
    if nesting == "struct":
        column = pa.StructArray.from_arrays([column], ["text"])
    elif nesting == "list":
        column = pa.ListArray.from_arrays([0] * 101 + list(range(1, 3901)), column)
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"a": column}), path, store_schema=store_schema, compression="zstd")
    assert 16 <= len(next(read_parquet(str(path)))) <= 64


def test_a_text_column_of_nulls_is_not_searched_for_a_dictionary(tmp_path, monkeypatch):
    monkeypatch.delattr(parquet, "_measure_longest_string")
    table = pa.table({"a": pa.nulls(1000, pa.string())})
    pq.write_table(table, path := tmp_path / "rows.parquet")
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 1000)
    assert sum(map(len, read_parquet(str(path)))) == 1000


def test_a_parquet_row_that_expands_beyond_the_limit_is_rejected(tmp_path):
    column = pa.ListArray.from_arrays([0, 4000], make_repeated_string(4000))
    pq.write_table(pa.table({"a": column}), path := tmp_path / "rows.parquet", store_schema=False)
    with pytest.raises(InputError, match="a row can expand to 4,00"):
        next(read_parquet(str(path)))


@pytest.mark.slow
def test_samples_do_not_accumulate_long_cells(tmp_path):
    times = pa.array(range(400), pa.timestamp("s"))
    table = {"time": times, "v": [n * 7 % 13 for n in range(400)], "a": make_repeated_string(400)}
    pq.write_table(pa.table(table), path := tmp_path / "rows.parquet", store_schema=False)
    with trace_allocations():
        assert sum(map(len, iter_blocks(path))) == 400
        with Dataset([path], ReadOptions(), mixed=True) as dataset:
            assert dataset.features == ["v", "a"]
        assert tracemalloc.get_traced_memory()[1] < 300 << 20


def rewrite_archive(path, transform):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, transform(data))


def write_far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD2000"] = 1
    book.save(path)


def write_repeated_shared_string(path):
    book = openpyxl.Workbook()
    for _ in range(1000):
        book.active.append([0])
    book.save(path)
    rewrite_archive(path, lambda data: data.replace(b't="n"', b't="s"'))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 10**6}</t></si></sst>")


def write_far_xlsb_cell(path):
    write_xlsb(path, {(0, 0): 1, (1999, 16_383): 1})


def write_repeated_xlsb_string(path):
    write_xlsb(path, dict.fromkeys(((row, 0) for row in range(10_000)), "x" * 32_767))


def write_repeated_ods_cell(path, row_count=20_000, column_count=1000):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content><table:table table:name="a">'
            f'<table:table-row table:number-rows-repeated="{row_count}">'
            f'<table:table-cell table:number-columns-repeated="{column_count}" '
            'office:value-type="float" office:value="7"></table:table-cell>'
            "</table:table-row></table:table></office:document-content>",
        )


def write_shared_prefixes(path):
    cells = pa.array(["x" * (1 << 20)] * 10)
    table = pa.table({"a": pa.chunked_array([cells] * 30)})
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")


def write_uneven_rows(path):
    """The mean size of a row is 10 KB, but the first rows have 1 MiB each."""
    chunks = [pa.array(["x" * (1 << 20)] * 10)] * 30 + [pa.array([""] * 30_000)]
    table = pa.table({"a": pa.chunked_array(chunks)})
    pq.write_table(table, path, use_dictionary=False, compression="zstd")


@pytest.mark.parametrize(
    "write_file",
    [
        write_far_cell,
        write_repeated_shared_string,
        write_far_xlsb_cell,
        write_repeated_xlsb_string,
        write_repeated_ods_cell,
        write_shared_prefixes,
        write_uneven_rows,
    ],
)
@pytest.mark.integration
def test_a_small_file_that_expands_is_rejected(tmp_path, monkeypatch, write_file):
    monkeypatch.setattr(isolation, "MAX_PARSED_BYTES", 200 << 20)
    write_file(path := tmp_path / "input")
    assert path.stat().st_size < 2 << 20
    with pytest.raises(InputError, match="limit of 200 MiB of memory"):
        list(iter_blocks(path))


@pytest.mark.integration
def test_a_binary_workbook_within_the_limit_is_read(tmp_path):
    write_xlsb(path := tmp_path / "book.xlsb", {(0, 0): "a", (0, 1): "b", (1, 0): 1, (1, 1): 2.5})
    assert convert_to_lines(path) == b"a,b\n1,2.5\n"


@pytest.mark.integration
def test_repeated_ods_cells_within_the_limit_are_read(tmp_path):
    write_repeated_ods_cell(path := tmp_path / "book.ods", row_count=3, column_count=2)
    assert convert_to_lines(path) == b"7,7\n" * 3


@pytest.mark.integration
def test_shared_prefixes_are_decoded_in_order_and_in_bounded_batches(tmp_path):
    table = pa.table({"a": [f"{'x' * (1 << 20)}{n}" for n in range(40)]})
    path = tmp_path / "rows.parquet"
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    blocks = list(read_parquet(str(path), skip=3))
    assert max(map(len, blocks)) <= 16
    assert pa.chunked_array([rows.cells["a"] for rows in blocks]) == table["a"][3:]
