"""The segmented reduction: entries that lie in order, reduced between offsets."""
