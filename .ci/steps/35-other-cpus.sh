# The C++ tests under QEMU: all of them on 64-bit Arm, which covers the engine's NEON kernels, and
# the reader's on a 32-bit and a big-endian CPU.
for cpu in aarch64 arm s390x; do
  tests=(reader_test floats_test crc_test c_api_test)
  [ $cpu != aarch64 ] || mapfile -t tests < <(basename -a -s .cpp tests/cpp/*_test.cpp)
  cmake -S . -B build/$cpu -DBINWEIGHTS_TESTS=ON -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_TOOLCHAIN_FILE="$PWD/examples/firmware/toolchains/$cpu.cmake"
  cmake --build build/$cpu --target "${tests[@]}"
  ctest --test-dir build/$cpu --output-on-failure --no-tests=error -j "$(nproc)" \
    -R "^($(IFS='|'; echo "${tests[*]}"))\$"
done
