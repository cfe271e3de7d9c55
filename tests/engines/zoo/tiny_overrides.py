"""What the generic shrinking of a config cannot guess."""

from typing import Any

Settings = dict[str, Any]


def by_type(table: dict[str, Settings]) -> dict[str, Settings]:
    """Merges rows whose keys are lists of model types."""
    merged: dict[str, Settings] = {}
    for names, settings in table.items():
        for name in names.split():
            merged[name] = merged.get(name, {}) | settings
    return merged


def mrope(*sections: int, **more: Any) -> Settings:
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sections)}
    return {"rope_parameters": rope | more}


def parts(**types: str) -> Settings:
    return {key: {"model_type": model_type} for key, model_type in types.items()}


MOE = {"n_routed_experts": 4, "num_experts_per_tok": 2, "first_k_dense_replace": 1}
GEMMA4_MOE = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 128,
}

# By the type of a config or of a part of one, after shrinking. `...` leaves a setting out.
OVERRIDES = by_type(
    {
        "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
        "codegen": {"n_head": 4, "rotary_dim": 16},
        "longformer led": {"attention_window": 8},
        "esm": {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32},
        "deepseek_v2": MOE,
        "dots1": MOE | {"n_shared_experts": 1},
        "mamba2": {"num_heads": 4},
        "bamba falcon_h1 granitemoehybrid": {"mamba_n_heads": 4},
        "bamba": {"attn_layer_indices": [1]},
        "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
        "granitemoeshared": {"shared_intermediate_size": 128},
        "nemotron_h": {"mamba_num_heads": 4},
        "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
        "jamba zamba zamba2": {"use_mamba_kernels": False},
        "lfm2": {"block_auto_adjust_ff_dim": False, "full_attn_idxs": ...},
        "lfm2 lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
        "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
        "gemma3n_text": {
            "num_hidden_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"],
            "intermediate_size": 256,
            "activation_sparsity_pattern": [0.95, 0.0],
        },
        "gemma4_text gemma4_unified_text diffusion_gemma_text": {"global_head_dim": 128},
        "qwen2_vl_text qwen2_5_vl_text qwen2_5_omni_text qwen2_5_omni_talker": mrope(8, 12, 12),
        "glm4v_text glm_ocr_text glm_image_text paddleocr_vl_text": mrope(8, 12, 12),
        "qwen3_vl_text qwen3_vl_moe_text qwen3_omni_moe_text": mrope(12, 10, 10),
        "glm4v_moe_text": mrope(4, 6, 6, partial_rotary_factor=0.5),
        "mllama_text_model": {"cross_attention_layers": [1]},
        "mllama_vision_model": {"intermediate_layers_indices": [0], "vision_output_dim": 256},
        "whisper": {
            "max_source_positions": 16,
            "suppress_tokens": None,
            "begin_suppress_tokens": None,
        },
        "wav2vec2-bert": {"vocab_size": 32},
        "audio-spectrogram-transformer": {"max_length": 64},
        "dbrx": {
            "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
            "ffn_config": {"ffn_hidden_size": 256, "moe_num_experts": 4, "moe_top_k": 2},
        },
        # Stacks that are square would not show whether they are transposed.
        "qwen3_vl_moe_text": {"moe_intermediate_size": 256},
        "gemma3": {"mm_tokens_per_image": 4},
        "gemma3n_vision": {"architecture": "test_resnet", "vocab_offset": 256},
        "diffusion_gemma_text": {
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 128,
        },
        "deepseek_ocr2_text": {"num_experts_per_tok": 2, "mlp_layer_types": ["dense", "sparse"]},
        "deepseek_v4": {"head_dim": 128},
        "cosmos3_edge_text qwen3_omni_moe_talker_text": mrope(12, 10, 10),
        "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 128},
        "qwen3_5_text qwen3_5_moe_text qwen4_exp_text": mrope(3, 3, 2, partial_rotary_factor=0.25),
        "ernie4_5_vl_moe_text": mrope(11, 11, 10) | {"moe_intermediate_size": [256, 128]},
        "hunyuan_vl_text": mrope(8, 8, 8, 8),
        "cohere_compass_text": {
            "rope_parameters": {"full_attention": mrope(12, 10, 10)["rope_parameters"]}
        },
        "qwen4_exp_text": {
            "indexer_n_heads": 2,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 128,
            "indexer_budget": 8,
            "indexer_compress_ratio": 2,
            "hc_lowrank": 128,
        },
        "zamba": {
            "num_hidden_layers": 3,
            "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
            "mamba_dt_rank": "auto",
        },
        "zamba zamba2": {"attention_hidden_size": ..., "attention_head_dim": ...},
        "blt": {"num_hidden_layers": 2, "encoder_hash_byte_group_vocab": 64},
        "blt_global_transformer": {"head_dim": ...},
        "reformer": {"axial_pos_embds_dim": [64, 64]},
        "chameleon": {"vocabulary_map": {"<image>": 500}},
        "emu3": {"vocabulary_map": {"<image>": 500, "<|extra_200|>": 501}},
        "granite4_vision": {
            "downsample_rate": "2/4",
            "deepstack_layer_map": [[-1, 0]],
            "spatial_target_layers": [1],
        },
        "molmo2_adapter": {"vision_feature_layer": [1, 0]},
        "inkling_vision": {"patch_size": 4},
        "florence_vision": {"embed_dim": [128] * 4, "num_groups": [2] * 4},
        "got_ocr2_vision pp_chart2table_vision pp_formulanet_vision": {"output_channels": 32},
        "deepseek_ocr2_sam_vision_model unlimited_ocr_sam_vision_model": {
            "downsample_channels": [128, 128]
        },
        "FunAsrNanoAdaptorConfig": {"intermediate_size": 32},
        "moonshine_streaming": {"num_key_value_heads": 2},
        "muse_spark_audio": {"num_hidden_layers": 4},
        "wav2vec2-conformer": {"vocab_size": 32},
        "phi4_multimodal_audio": {"num_blocks": 2},
        "csm csm_depth_decoder_model kyutai_speech_to_text moshi moshi_depth": {"num_codebooks": 4},
        "dac neucodec xcodec2": {"encoder_hidden_size": 4},
        "neucodec xcodec2": {"quantization_dim": 256},
        "dac": {"hidden_size": ...},
        "univnet": {"model_hidden_channels": 8},
        "autoformer informer time_series_transformer": {"prediction_length": 8},
        "hiera": {"num_heads": [1, 1, 2, 2]},
        "clap_audio_model": {"patch_embeds_hidden_size": 16},
        "cvt": {"embed_dim": [128] * 3, "depth": [1, 2, 3]},
        "efficientnet align_vision_model": {"width_coefficient": 0.25, "depth_coefficient": 1.0},
        "efficientnet": {"hidden_dim": 320},
        "align": {"projection_dim": 80},
        "efficientloftr": {"out_features": [32, 32, 64, 128]},
        "hgnet_v2": {
            "stage_numb_of_layers": [1] * 4,
            "stage_in_channels": [48, 128, 128, 128],
            "stage_mid_channels": [32] * 4,
        },
        "sam2_hiera_det_model": {"hidden_size": 32, "embed_dim_per_stage": [32, 64, 128, 256]},
        "sam2_vision_model": {"backbone_channel_list": [256, 128, 64, 32]},
        "chmv2": {"post_process_channels": [128] * 4},
        "depth_pro": {
            "patch_size": 56,
            "scaled_images_feature_dims": [128] * 3,
            "intermediate_feature_dims": [128] * 2,
            "intermediate_hook_ids": [1, 0],
        },
        "markuplm": {"max_depth": 4},
        "mgp-str": {"num_bpe_labels": 512, "num_wordpiece_labels": 512},
        "tvp": {"num_frames": 2, "max_img_size": 64, "visual_prompt_size": 8},
        "vitmatte": {"fusion_hidden_sizes": [32] * 4, "convstream_hidden_sizes": [32] * 3},
        "Qwen3OmniMoeTalkerConfig": {"spatial_merge_size": 2},
        "qwen2_5_omni_thinker qwen3_omni_moe_thinker": {"vision_start_token_id": 499},
        "blip-2 instructblip": {"image_token_index": 500},
        "instructblipvideo": {"video_token_index": 500},
        "Qwen3OmniMoeCode2WavConfig": {"decoder_dim": 128},
        "mimo_v2_flash": {"num_attention_heads": 4},
        "hrm_text": {"num_layers_per_stack": ...},
        "step3p5": {"sliding_window": 128},
        "layoutlmv3": {"coordinate_size": 24, "shape_size": 16, "input_size": 64},
        "lilt": {"hidden_size": 384},
        "xmod": {"default_language": "en_XX"},
        "shieldgemma2": {"yes_token_index": 1, "no_token_index": 2, "mm_tokens_per_image": 4},
        "dpt": {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]},
        "eomt eomt_dinov3": {"num_blocks": 1},
        "zoedepth": {"bottleneck_features": 128},
        "textnet": {"hidden_sizes": ...},
        "sam_vision_model sam_hq_vision_model": {"output_channels": 128, "num_pos_feats": 64},
        "videoprism_vision_model": {"image_size": 36, "num_frames": 2},
        "vivit": {"image_size": 32},
        "videomae vivit timesformer": {"num_frames": 2},
        "vjepa2": {"frames_per_clip": 2},
        "timm_wrapper": {"architecture": "test_vit"},
    }
)

# By case, before shrinking: the parts that a default config lacks, or has otherwise.
PARTS = by_type(
    {
        "gemma4+towers": {"vision_config": {}, "audio_config": {}},
        "mistral3+mistral4": parts(text_config="mistral4"),
        "mistral3+ministral3": parts(text_config="ministral3"),
        "llava+qwen2": parts(text_config="qwen2", vision_config="siglip_vision_model"),
        "llava+pixtral": parts(text_config="mistral", vision_config="pixtral"),
        "llava_next+qwen2": parts(text_config="qwen2"),
        "internvl+moe": parts(text_config="qwen3_moe"),
        "paligemma+gemma2": parts(text_config="gemma2"),
        "blip-2+t5 instructblip+t5": parts(text_config="t5"),
        "encoder-decoder": parts(encoder="bert", decoder="bert"),
        "vision-encoder-decoder": parts(encoder="vit", decoder="trocr"),
        "vision-encoder-decoder+donut": parts(encoder="donut-swin", decoder="mbart"),
        "speech-encoder-decoder": parts(encoder="wav2vec2", decoder="mbart"),
        "vision-text-dual-encoder": parts(vision_config="vit", text_config="bert"),
        "detr conditional_detr dab-detr table-transformer": parts(backbone_config="resnet"),
        "deformable_detr": {"backbone_config": {"model_type": "resnet", "out_indices": [2, 3, 4]}},
        "omdet-turbo": {"backbone_config": {"model_type": "swin", "out_indices": [2, 3, 4]}},
        "gemma4_assistant": {
            "text_config": {
                "model_type": "gemma4_text",
                "hidden_size_per_layer_input": 0,
                "vocab_size_per_layer_input": 0,
            }
        },
        "musicgen musicgen_melody": parts(text_encoder="t5", audio_encoder="encodec")
        | {"decoder": {}},
    }
)

# By case, then by the type of a config or of a part of it, after shrinking.
CHANGES: dict[str, dict[str, Settings]] = {
    "gemma4+moe": {"gemma4_text": GEMMA4_MOE},
    "gemma4_text+moe": {"gemma4_text": GEMMA4_MOE},
    "t5+gated": {"t5": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}},
    "dinov2+swiglu": {"dinov2": {"use_swiglu_ffn": True, "mlp_ratio": 3}},
    "dinov3_vit+gated": {"dinov3_vit": {"use_gated_mlp": True}},
    "omdet-turbo": {"omdet-turbo": {"encoder_in_channels": [64, 128, 256]}},
    "fast_vlm": {"timm_wrapper": {"model_args": None, "hidden_size": 64}},
    "perception_lm": {"timm_wrapper": {"model_args": {"embed_dim": 128}}},
    "llama+tied": {"llama": {"tie_word_embeddings": True}},
    "falcon+new": {"falcon": {"new_decoder_architecture": True, "num_kv_heads": 2}},
    "deepseek_v2+lite": {"deepseek_v2": {"q_lora_rank": None}},
    "opt+projected": {"opt": {"word_embed_proj_dim": 256}},
}
STACKED = """deepseek_v3 glm4_moe glm4v_moe minimax_m2 mixtral olmoe qwen2_moe qwen3_5_moe
    qwen3_5_moe_text qwen3_moe qwen3_next qwen3_vl_moe granitemoe nemotron_h"""

# Where the published class is not the one with the usual head.
CLASSES = {
    "gemma3_text": "Gemma3ForCausalLM",
    "clip_text_model": "CLIPTextModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "t5+encoder": "T5EncoderModel",
    "bert+base": "BertModel",
    "qwen3+base": "Qwen3Model",
    "qwen3+classifier": "Qwen3ForSequenceClassification",
    "xlm-roberta+classifier": "XLMRobertaForSequenceClassification",
    "musicgen": "MusicgenForConditionalGeneration",
    "musicgen_melody": "MusicgenMelodyForConditionalGeneration",
    "shieldgemma2": "ShieldGemma2ForImageClassification",
    "sapiens2": "Sapiens2Model",
    "vision-text-dual-encoder": "VisionTextDualEncoderModel",
}
# An alias; parts that do not stand alone; types that need natten, torchaudio or detectron2;
# and detectors of text that have neither usable defaults nor linear layers.
LEFT_OUT = """gpt-sw3
    timm_backbone t5gemma2_encoder voxtral_realtime_text
    dinat higgs_audio_v2_tokenizer layoutlmv2
    pp_ocrv5_server_det pp_ocrv6_medium_det"""
