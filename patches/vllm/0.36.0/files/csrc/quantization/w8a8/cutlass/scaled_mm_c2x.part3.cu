#define C2X_PART C2X_PART3
#include "scaled_mm_c2x.parts.cuh"
