"""The command line. It is the only package that prints.

`main` picks the verb's module, which parses its arguments, calls a lower layer, and prints the result as
text or JSON. Lower layers raise `ForkError` for failures, and report progress through `terminal`.
"""
