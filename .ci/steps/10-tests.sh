export PYTEST_ADDOPTS="-n $(nproc) --dist worksteal"
pip uninstall -qy binweights 2>/dev/null
# The README's test command.
pip install ".[test]" && pytest
