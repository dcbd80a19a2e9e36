#define C2X_PART C2X_PART2
#include "scaled_mm_c2x.parts.cuh"
