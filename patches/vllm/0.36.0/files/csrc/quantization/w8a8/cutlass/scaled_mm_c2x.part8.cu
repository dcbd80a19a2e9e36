#define C2X_PART C2X_PART8
#include "scaled_mm_c2x.parts.cuh"
