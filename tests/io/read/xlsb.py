"""A minimal writer of binary workbooks. None of the test libraries writes the format."""

import struct
import zipfile

BEGIN_BOOK, END_BOOK, SHEET_NAME, END_SHEET_NAMES = 0x83, 0x84, 0x9C, 0x90
DIMENSIONS, BEGIN_CELLS, END_CELLS, ROW, NUMBER_CELL, STRING_CELL = 0x94, 0x91, 0x92, 0, 5, 7
BEGIN_STRINGS, STRING = 0x9F, 0x13
RELATIONSHIPS = (
    '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" Type="http://schemas.'
    'openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>'
)


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_record(record_type, payload=b""):
    return encode_varint(record_type) + encode_varint(len(payload)) + payload


def encode_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def write_xlsb(path, cells):
    """Write one sheet. `cells` maps ascending (row, column) indices to numbers or strings."""
    strings = list(dict.fromkeys(value for value in cells.values() if isinstance(value, str)))
    last_row, last_column = map(max, zip(*cells, strict=True))
    sheet = encode_record(DIMENSIONS, struct.pack("<4I", 0, last_row, 0, last_column))
    sheet += encode_record(BEGIN_CELLS)
    for (row, column), value in cells.items():
        sheet += encode_record(ROW, struct.pack("<I21x", row))
        if isinstance(value, str):
            sheet += encode_record(STRING_CELL, struct.pack("<I4xI", column, strings.index(value)))
        else:
            sheet += encode_record(NUMBER_CELL, struct.pack("<I4xd", column, value))
    table = encode_record(BEGIN_STRINGS, struct.pack("<2I", len(strings), len(strings)))
    table += b"".join(encode_record(STRING, b"\0" + encode_string(text)) for text in strings)
    name = struct.pack("<2I", 0, 1) + encode_string("rId1") + encode_string("Sheet1")
    book = [(BEGIN_BOOK,), (SHEET_NAME, name), (END_SHEET_NAMES,), (END_BOOK,)]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.bin", b"".join(encode_record(*record) for record in book))
        archive.writestr("xl/_rels/workbook.bin.rels", RELATIONSHIPS)
        archive.writestr("xl/sharedStrings.bin", table)
        archive.writestr("xl/worksheets/sheet1.bin", sheet + encode_record(END_CELLS))
