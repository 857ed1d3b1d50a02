"""A log writer that can rotate its file."""

import gzip
import shutil


class LogWriter:
    """Keeps its file open, as a server does. Each file starts with `header`."""

    def __init__(self, path, header=""):
        self.path, self.header = path, header
        self.file = path.open("ab", buffering=0)
        self.write(header)

    def write(self, text):
        self.file.write("".join(text).encode())

    def get_rotated_path(self, n, suffix=""):
        return self.path.with_name(f"{self.path.name}.{n}{suffix}")

    def _shift_backups(self, compress):
        for n in range(len(list(self.path.parent.iterdir())), 0, -1):
            for suffix in "", ".gz":
                if self.get_rotated_path(n, suffix).exists():
                    self.get_rotated_path(n, suffix).rename(self.get_rotated_path(n + 1, suffix))
        if compress and self.get_rotated_path(2).exists():
            self.get_rotated_path(2, ".gz").write_bytes(
                gzip.compress(self.get_rotated_path(2).read_bytes(), 1)
            )
            self.get_rotated_path(2).unlink()

    def rename(self, compress=False, late_text=""):
        """Rotate by renaming. `late_text` is written to the old file after the rename."""
        self._shift_backups(compress)
        self.path.rename(self.get_rotated_path(1))
        self.path.touch()
        self.write(late_text)
        self.file.close()
        self.__init__(self.path, self.header)

    def copytruncate(self, compress=False, before_truncate=lambda: None):
        """Rotate by copying. `before_truncate` is called between the copy and the truncation."""
        self._shift_backups(compress)
        shutil.copy(self.path, self.get_rotated_path(1))
        before_truncate()
        self.file.truncate(0)
        self.write(self.header)

    def close(self):
        self.file.close()
