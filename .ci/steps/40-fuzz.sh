# A short, repeatable run of each tests/fuzz/NAME_fuzzer.cpp. NAME_seeds.py, if there is one, writes
# its first inputs into the folder that it is given. FUZZ_RUNS and FUZZ_SEED make a longer run.
cmake -S . -B build/fuzz -DBINWEIGHTS_TESTS=ON -DBINWEIGHTS_FUZZERS=ON -DBINWEIGHTS_X86_VARIANTS=OFF \
  -DCMAKE_CXX_COMPILER=clang++ \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
for source in tests/fuzz/${FUZZ_ONLY:-*}_fuzzer.cpp; do
  name=$(basename "$source" _fuzzer.cpp)
  inputs=build/fuzz/inputs/$name
  cmake --build build/fuzz --target "${name}_fuzzer"
  rm -rf "$inputs"
  mkdir -p "$inputs"
  [ ! -f "tests/fuzz/${name}_seeds.py" ] || python "tests/fuzz/${name}_seeds.py" "$inputs"
  "build/fuzz/tests/fuzz/${name}_fuzzer" "$inputs" -runs="${FUZZ_RUNS:-100000}" \
    -seed="${FUZZ_SEED:-1}" -timeout=10 -verbosity=0 -print_final_stats=1 -artifact_prefix=build/fuzz/
done
