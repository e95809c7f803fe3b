"""The families, by a config's `model_type`."""

from jaxpriv.language.hf.families import bert, gemma, gpt2, llama, neox, opt, phi, qwen3_5

DECODERS = {
    "gpt2": gpt2.GPT2,
    "opt": opt.OPT,
    "llama": llama.LLAMA,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "gpt_neox": neox.NEOX,
    "mistral": llama.MISTRAL,
    "phi3": phi.PHI3,
    "smollm3": llama.SMOLLM3,
    "gemma2": gemma.GEMMA2,
    "gemma3": gemma.GEMMA3_WITH_IMAGES,
    "gemma3_text": gemma.GEMMA3,
    "qwen3_5": qwen3_5.QWEN3_5_WITH_IMAGES,
    "qwen3_5_text": qwen3_5.QWEN3_5,
}
MASKED_MODELS = {"bert": bert.BERT, "roberta": bert.ROBERTA, "distilbert": bert.DISTILBERT}
