"""Input formats. `SourceParser` detects a source's format and yields its rows."""

from odavg_stream.io.read.formats.parser import LINE_READERS, SourceParser, get_extension_format
from odavg_stream.io.read.formats.workbook import is_workbook

__all__ = ["LINE_READERS", "SourceParser", "get_extension_format", "is_workbook"]
