ruff check
ruff format --check
mypy
git ls-files -z '*.c' '*.h' '*.cpp' '*.hpp' | xargs -0 clang-format --dry-run --Werror

# Files outside this build, such as the examples, borrow the flags of a neighbour.
cmake -S . -B build/tidy -DBINWEIGHTS_PYTHON=ON -DBINWEIGHTS_TESTS=ON \
  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
# The firmware example includes a generated header.
binweights convert examples/shapes.h5 build/tidy/shapes.bin --quiet
binweights embed build/tidy/shapes.bin build/tidy/shapes.c --header build/tidy/shapes.h
git ls-files -z '*.cpp' | xargs -0 -n 1 -P "$(nproc)" \
  clang-tidy -p build/tidy --quiet --extra-arg="-isystem$PWD/build/tidy" --extra-arg="-I$PWD/cpp"
git ls-files -z '*.c' | xargs -0 -I {} clang-tidy --quiet {} -- -std=c99 -isystem build/tidy -I cpp/include
