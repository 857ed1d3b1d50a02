"""Reading and writing events, from and to files and pipes."""
