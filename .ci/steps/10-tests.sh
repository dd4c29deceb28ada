# The README's test command.
pip install -q ".[test]" && pytest -n 2
