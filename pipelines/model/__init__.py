"""The language model. Nothing outside this package imports torch, transformers or nnsight."""
