# The engine under ThreadSanitizer. One instruction set will do, as the kernels share nothing.
cmake -S . -B build/tsan -DBINWEIGHTS_TESTS=ON -DBINWEIGHTS_X86_VARIANTS=OFF \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread"
cmake --build build/tsan --target engine_test
ctest --test-dir build/tsan --output-on-failure --no-tests=error -R '^engine_test$'
