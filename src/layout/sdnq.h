// How the sdnq package reads its config.
#pragma once

// It builds these layers wide, and expects a scale for any other linear layer.
#define FP8_SDNQ_WIDE_LIST "modules_to_not_convert"
