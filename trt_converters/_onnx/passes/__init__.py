"""The passes of the rewriter. `pipeline.PASSES` has their order."""
