"""Types and roles of values and columns, for every source. Imports no other subpackage."""
