"""Reads tensors and other arguments in the forms that users have them."""
