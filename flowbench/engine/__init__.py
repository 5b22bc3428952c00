"""The clean pass, cuts, replay and decoding, on the stock transformers layers."""
