"""Whole pipelines, each beside its plain code, an expert's hand-written kernels, and torch."""

from benchmarks.pipeline_cases import images, particles, ragged, sparse, tables

PIPELINES = [
    pipeline for own in (tables, particles, images, sparse, ragged) for pipeline in own.PIPELINES
]
