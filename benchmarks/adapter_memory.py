"""Peak memory of the whole `audit-adapter` command with 250,000 tokens in the vocabulary and 1,024 in each text."""

import argparse
import json
import multiprocessing
import random
import tempfile
from pathlib import Path

from benchmarks.commands import peak_bytes

VOCABULARY, LENGTH = 250_000, 1024


def write_models(folder: Path, width: int, depth: int) -> None:
    import peft
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "base")
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=depth,
        num_attention_heads=width // 32,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder / "base")
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, nargs="+", default=[4, 32])
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--depth", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, draw = Path(name), random.Random(0)
        # In a process of its own, since a child's peak starts at its parent's size.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_models, args=(folder, arguments.width, arguments.depth)
        )
        writer.start()
        writer.join()
        weights = sum(path.stat().st_size for path in folder.rglob("*.safetensors")) / 2**30
        for count in arguments.texts:
            for side in ("members", "others"):
                texts = [" ".join(f"w{draw.randrange(VOCABULARY)}" for _ in range(LENGTH)) for _ in range(count // 2)]
                (folder / f"{side}.json").write_text(json.dumps(texts))
            flags = f"--base base --adapter adapter --members members.json --non-members others.json --out run{count}"
            peak = peak_bytes(["audit-adapter", *flags.split()], cwd=folder, codes=(0, 3, 4)) / 2**30
            print(f"{count} texts: a peak of {peak:.2f} GiB, {peak - weights:.2f} above {weights:.2f} GiB of weights")
    print("The target: under 2 GiB above the weights, whatever the number of texts")


if __name__ == "__main__":
    main()
