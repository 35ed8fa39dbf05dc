"""The harnesses behind `reliability.py`. The tests run short versions of them."""
