"""What PyTorch computes for a text, with none of jaxpriv's code."""

import numpy as np
import peft
import torch
import transformers


def load(base, adapter=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    return (peft.PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model).eval()


def load_masked(folder):
    return transformers.AutoModelForMaskedLM.from_pretrained(folder, dtype=torch.float32).eval()


def log_probs(model, ids):
    """[n, vocabulary], for tokens 1 to n."""
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)


def expected(target, base, texts):
    """Per-token values are joined from text to text."""
    rows = []
    for ids in texts:
        own, based, true = log_probs(target, ids), log_probs(base, ids), torch.tensor(ids[1:])
        mean = (own.exp() * own).sum(-1)
        rows.append(
            {
                "log_prob": own.gather(1, true[:, None])[:, 0],
                "base_log_prob": based.gather(1, true[:, None])[:, 0],
                "mean": mean,
                "variance": (own.exp() * (own - mean[:, None]) ** 2).sum(-1),
                "correct": own.argmax(-1) == true,
                "divergence": (based.exp() * (based - own)).sum(-1),
            }
        )
    return {name: np.concatenate([row[name].numpy() for row in rows]) for name in rows[0]}


def gradient_lengths(model, texts):
    """Of each text's mean loss, by the trainable weights and by the token embeddings."""
    by_weights, by_embeddings = [], []
    for ids in map(torch.tensor, texts):
        embedded = model.get_input_embeddings()(ids[None]).requires_grad_()
        loss = torch.nn.functional.cross_entropy(model(inputs_embeds=embedded).logits[0, :-1], ids[1:])
        trained = [each for each in model.parameters() if each.requires_grad]
        first, *rest = torch.autograd.grad(loss, [embedded, *trained], allow_unused=True)
        by_embeddings.append(first.norm().item())
        by_weights.append(sum(each.square().sum().item() for each in rest if each is not None) ** 0.5)
    return {"weight_gradient": np.array(by_weights), "target_gradient": np.array(by_embeddings)}


def tuning_losses(model, tuning):
    """Each step's loss, on the batches of one of jaxpriv's tunings."""
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer, losses = torch.optim.AdamW(trained, tuning.settings.learning_rate, weight_decay=0.1), []
    for step in range(tuning.steps()):
        batch = [example for (example,) in tuning.units_at(step)]
        ids = [torch.tensor(each.ids).long() for each in batch]
        labels = [own.where(torch.tensor([False, *each.counted]), -100) for own, each in zip(ids, batch, strict=True)]
        padded = torch.nn.utils.rnn.pad_sequence
        loss = model(input_ids=padded(ids, True), labels=padded(labels, True, -100)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def greedy(model, prompt, tokens):
    ids = torch.tensor(prompt[None]).long()
    options = {"do_sample": False, "max_new_tokens": tokens, "eos_token_id": None, "pad_token_id": 0}
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].numpy()


def alternatives(folder, framed, dropout):
    """A masked model's [n, vocabulary] weights for the tokens inside `framed`, each read with its own dropout."""
    model = load_masked(folder)
    ids, rows = torch.tensor(framed), []
    with torch.no_grad():
        for place, factors in enumerate(torch.tensor(dropout), start=1):
            embedded = model.get_input_embeddings()(ids)
            embedded[place] *= factors
            shares = model(inputs_embeds=embedded[None]).logits[0, place].double().softmax(-1)
            rows.append((shares / (1 - shares[ids[place]])).index_fill(0, ids[place], 0).numpy())
    return np.array(rows)
