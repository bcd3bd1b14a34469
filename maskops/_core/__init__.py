"""Views, dtypes and shape rules. Nothing here knows a framework or Triton."""
