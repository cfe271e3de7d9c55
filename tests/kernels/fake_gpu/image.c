// Linked ahead of the back end, this lets a build without nvcc reach the fake driver.
#include "backend/device.h"

const unsigned long long fp8_gpu_image[] = {1};
