/* Checks the embedded model, and reads a float32 bias where it lies. */
#include <binweights/c_api.h>
#include <stdio.h>

#include "shapes.h"

static int fail(bw_error error) {
  printf("error %d: %s\n", error, bw_describe(error));
  return 1;
}

int main(void) {
  static const uint64_t shape[] = SHAPES_FC2_BIAS_SHAPE;
  bw_reader reader;
  bw_tensor bias;
  const char* board;

  bw_error error = bw_open(&reader, shapes_data, shapes_size, BW_CHECK_EVERYTHING);
  if (error == BW_OK) error = bw_metadata(&reader, "board", &board);
  if (error == BW_OK) error = bw_find_as(&reader, "fc2/bias", BW_FLOAT32, shape, 1, &bias);
  if (error != BW_OK) return fail(error);
  printf("board: %s\n", board);

  const float* values = bw_values(&bias, BW_FLOAT32, &error);
  if (values == NULL) return fail(error);
  printf("row");
  for (int i = 0; i < SHAPES_FC2_BIAS_DIM0; ++i) printf(" %.9g", (double)values[i]);
  printf("\n");
  return 0;
}
