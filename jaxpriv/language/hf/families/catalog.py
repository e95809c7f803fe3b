"""The families, by a config's `model_type`."""

from jaxpriv.language.hf.families import bert, gpt2, llama, neox, opt

DECODERS = {
    "gpt2": gpt2.GPT2,
    "opt": opt.OPT,
    "llama": llama.LLAMA,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "gpt_neox": neox.NEOX,
}
MASKED_MODELS = {"bert": bert.BERT, "roberta": bert.ROBERTA, "distilbert": bert.DISTILBERT}
