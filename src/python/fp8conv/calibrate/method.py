"""The method's constants."""

DEFAULT_TOKENS = 32768
DEFAULT_WINDOW = 512

# A token counts by its squared gradient norm to this power.
GRADIENT_POWER = 0.75

# The diagonal gains a share of itself plus its median. The share is DAMPING at DAMPED_TOKENS, and
# falls as the noise of the moments does, within the limits.
DAMPING, DAMPED_TOKENS = 0.3, 6144
DAMPING_LIMITS = 0.1, 0.6


# The search fits scales to the few strong columns, so none adds more noise than this many medians.
NOISE_CAP = 2

# Both are the file format's.
WIDEST_BLOCK = 1024
TILE = 32
SAMPLE_LENGTH = 256

# Blocks narrow until the file fits the larger of these.
BUDGET_BYTES = 1_600_000_000
BUDGET_BYTES_PER_PARAMETER = 0.2

# An expert that saw fewer tokens gets its layer's pooled figures; then, mean squares only.
FEWEST_EXPERT_TOKENS = 32
FEWEST_FEEDBACK_TOKENS = 128
# An expert's blocks are no wider than its tokens can fill.
EXPERT_TOKENS_PER_TURN = 2

# A CPU samples fewer tokens by default: parameters times tokens for each thread, and a floor.
CPU_SAMPLING_WORK = 1e12
FEWEST_SAMPLED_TOKENS = 6144
