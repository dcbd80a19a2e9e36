#define C2X_PART C2X_PART7
#include "scaled_mm_c2x.parts.cuh"
