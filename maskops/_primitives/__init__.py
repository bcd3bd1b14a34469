"""The primitives, onto which every operation is rewritten.

Each is a plain record of its operands and options, with four methods: its shape rule, its batching
rule, its Triton lowering and its NumPy routine. Its operands have passed all checks.
"""
