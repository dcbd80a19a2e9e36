#define C2X_PART C2X_PART5
#include "scaled_mm_c2x.parts.cuh"
