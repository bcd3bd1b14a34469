"""The NumPy path. It plans on views, once for a class of calls, which routines to run on them."""
