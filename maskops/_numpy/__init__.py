"""The back end for CPU arrays. It plans on views, once for a class of calls, as `_plan` does."""
