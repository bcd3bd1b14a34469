"""Programs: what a class of calls does, as data. A trace makes one; Python is emitted from it."""
