"""Seeded requests that cross what other tests take apart, and the checks that they must pass.

A new operator goes in models.py, and a new route or format in encodings.py or texts.py.
Sizes follow the constants of the C source by themselves.
"""
