#include "tests/kernels/bench_rows.h"

// clang-format off
#define ROW {.format = FP8_BF16, .rows = 1, .cols = WHOLE}
#define TENSOR {.format = FP8_BF16, .rows = WHOLE, .cols = WHOLE}
#define BLOCK {.format = FP8_F32, .rows = 128, .cols = 128}
#define GROUP(size) {.format = FP8_F32, .rows = 1, .cols = (size)}
#define HALF_GROUP(size) {.format = FP8_BF16, .rows = 1, .cols = (size)}
#define MX {.format = FP8_E8M0, .rows = 1, .cols = 32}
#define NVFP4 {.format = FP8_E4M3, .rows = 1, .cols = 16, .global = OUTER_DIVIDES}

#define CAST(from, to) .kind = FP8_OP_CONVERT, .in = FP8_##from, .out = FP8_##to
#define QUANTIZE(to) .kind = FP8_OP_QUANTIZE, .in = FP8_BF16, .out = FP8_##to, .out_scales
#define DEQUANTIZE(from) CAST(from, BF16), .in_scales
#define MICROSCALE .rule = FP8_SCALE_MICROSCALE

const BenchRow bench_rows[] = {
    {"cast bf16 to e4m3", 0.97, {CAST(BF16, E4M3)}},
    {"cast f16 to e5m2", 0.97, {CAST(F16, E5M2)}},
    {"cast f32 to e4m3", 0.97, {CAST(F32, E4M3)}},
    {"cast bf16 to e4m3fnuz", 0.97, {CAST(BF16, E4M3FNUZ)}},
    {"cast e4m3 to bf16", 0.97, {CAST(E4M3, BF16)}},
    {"cast e5m2 to f16", 0.97, {CAST(E5M2, F16)}},
    {"cast e4m3 to f32", 0.97, {CAST(E4M3, F32)}},
    {"cast e4m3fnuz to bf16", 0.97, {CAST(E4M3FNUZ, BF16)}},
    {"cast f32 to bf16", 0, {CAST(F32, BF16)}},
    {"dequantize e4m3 row (also --select)", 0.97, {DEQUANTIZE(E4M3) = ROW}},
    {"dequantize e4m3 block", 0.97, {DEQUANTIZE(E4M3) = BLOCK}},
    {"dequantize e4m3 group 512", 0.97, {DEQUANTIZE(E4M3) = GROUP(512)}},
    {"dequantize e4m7 group 512", 0.97, {DEQUANTIZE(E4M7) = GROUP(512)}},
    {"dequantize e3m2 group 512", 0.97, {DEQUANTIZE(E3M2) = GROUP(512)}},
    {"dequantize e2m1 group 512", 0.97, {DEQUANTIZE(E2M1) = GROUP(512)}},
    {"dequantize mxfp4", 0.97, {DEQUANTIZE(E2M1) = MX}},
    {"dequantize nvfp4", 0.97, {DEQUANTIZE(E2M1) = NVFP4}},
    {"dequantize int8 row", 0.85, {DEQUANTIZE(INT8) = ROW}},
    {"dequantize int4 group 128", 0.85, {DEQUANTIZE(INT4) = HALF_GROUP(128)}},
    {"quantize e4m3 row",  0.95, {QUANTIZE(E4M3) = ROW}},
    {"quantize e4m3 row of 14336", 0.95, {QUANTIZE(E4M3) = ROW, .cols = 14336}},
    {"quantize e4m3 block", 0.95, {QUANTIZE(E4M3) = BLOCK}},
    {"quantize e4m3 group 128", 0.95, {QUANTIZE(E4M3) = GROUP(128)}},
    {"quantize e4m3 group 512", 0.95, {QUANTIZE(E4M3) = GROUP(512)}},
    {"quantize e4m3 tensor, scale given", 0, {CAST(BF16, E4M3), .out_scales = TENSOR}},
    {"quantize e5m2 row", 0, {QUANTIZE(E5M2) = ROW}},
    {"quantize e4m3fnuz row", 0, {QUANTIZE(E4M3FNUZ) = ROW}},
    {"quantize e4m7 group 512", 0.75, {QUANTIZE(E4M7) = GROUP(512)}},
    {"quantize e3m2 group 512", 0.75, {QUANTIZE(E3M2) = GROUP(512)}},
    {"quantize e2m3 group 128", 0.75, {QUANTIZE(E2M3) = GROUP(128)}},
    {"quantize e2m1 group 512", 0.75, {QUANTIZE(E2M1) = GROUP(512)}},
    {"quantize mxfp8", 0.75, {QUANTIZE(E4M3) = MX, MICROSCALE}},
    {"quantize mxfp6", 0.75, {QUANTIZE(E3M2) = MX, MICROSCALE}},
    {"quantize mxfp4", 0.75, {QUANTIZE(E2M1) = MX, MICROSCALE}},
    {"quantize nvfp4", 0.75, {QUANTIZE(E2M1) = NVFP4}},
    {"quantize int8 row", 0.85, {QUANTIZE(INT8) = ROW}},
    {"quantize int4 group 128", 0.85, {QUANTIZE(INT4) = HALF_GROUP(128)}},
    {"quantize int4 group 32", 0.85, {QUANTIZE(INT4) = HALF_GROUP(32)}},
    {"stochastic e4m3 group 512", 0.5, {QUANTIZE(E4M3) = GROUP(512), .stochastic = true}},
    {"stochastic cast bf16 to e4m3", 0.5, {CAST(BF16, E4M3), .stochastic = true}},
    {"swiglu bf16", 0.95, {CAST(BF16, BF16), .gate = GATE_PLAIN}},
    {"swiglu f32", 0.95, {CAST(F32, F32), .gate = GATE_PLAIN}},
    {"swiglu to e4m3 row", 0.85, {QUANTIZE(E4M3) = ROW, .gate = GATE_PLAIN}},
    {"swiglu to e4m3 group 128", 0.85, {QUANTIZE(E4M3) = GROUP(128), .gate = GATE_PLAIN}},
    {"swiglu clamped, interleaved", 0.6,
     {CAST(BF16, BF16), .gate = GATE_CLAMPED, .interleaved = true}},
    {"requantize e4m3 block to nvfp4", 0.6,
     {.kind = FP8_OP_QUANTIZE, .in = FP8_E4M3, .in_scales = BLOCK, .out = FP8_E2M1,
      .out_scales = NVFP4}},
    {"requantize e4m3 block to row", 0.6,
     {.kind = FP8_OP_QUANTIZE, .in = FP8_E4M3, .in_scales = BLOCK, .out = FP8_E4M3,
      .out_scales = ROW}},
    {"search e4m3 row", 0, {QUANTIZE(E4M3) = ROW, .search = true}},
    {"search e4m3 block", 0, {QUANTIZE(E4M3) = BLOCK, .search = true}},
    {"search e4m3 tensor, a region", 0,
     {.kind = FP8_OP_SEARCH, .in = FP8_BF16, .out = FP8_E4M3, .out_scales = TENSOR, .search = true}},
    {"search e4m3 group 128", 0, {QUANTIZE(E4M3) = GROUP(128), .search = true}},
    {"search mxfp4", 0, {QUANTIZE(E2M1) = MX, MICROSCALE, .search = true}},
    {"search nvfp4", 0, {QUANTIZE(E2M1) = NVFP4, .search = true}},
    {"search int4 group 128", 0, {QUANTIZE(INT4) = HALF_GROUP(128), .search = true}},
    {"calibrated nvfp4, mean squares", 0,
     {QUANTIZE(E2M1) = NVFP4, .search = true, .calibrated = true}},
    {"calibrated nvfp4", 0,
     {QUANTIZE(E2M1) = NVFP4, .search = true, .calibrated = true, .span = 1024}},
    {"calibrated nvfp4, feedback alone", 0,
     {CAST(BF16, E2M1), .out_scales = NVFP4, .calibrated = true, .span = 1024}},
    {"merge rank 64", 0, {.kind = FP8_OP_MERGE, .in = FP8_BF16, .out = FP8_F32, .rank = 64}},
    {"scan bf16", 0, {.kind = FP8_OP_SCAN, .in = FP8_BF16}},
    {"compare bf16", 0, {.kind = FP8_OP_COMPARE, .in = FP8_BF16}},
    {0},
};
// clang-format on
