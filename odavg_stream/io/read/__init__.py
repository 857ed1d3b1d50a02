"""Input: `formats` parses bytes, `follow` tracks a log's files, and `Reader` applies roles."""
