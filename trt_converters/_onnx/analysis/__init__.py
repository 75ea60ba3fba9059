"""What is worked out about tensors: dtypes, lengths, constants and magnitudes."""
