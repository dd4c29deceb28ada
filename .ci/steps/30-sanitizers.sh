cmake -S . -B build/asan -DBINWEIGHTS_TESTS=ON \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -Werror -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
cmake --build build/asan
ctest --test-dir build/asan --output-on-failure -j "$(nproc)"
