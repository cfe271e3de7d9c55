// A build without nvcc has no GPU code.
#include "backend/device.h"

const unsigned long long fp8_gpu_image[] = {0};
