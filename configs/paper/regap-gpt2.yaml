# The ReGap paper's sizes and ablations, on invented people, for an accelerator. Run with `jaxpriv recover`.
base: openai-community/gpt2
data: {source: invented, targets: 100, examples: 50, others: 300}
study: {people: 3000, opaque: 100}
general_text: [wikitext2_raw_valid.txt, wikitext2_raw_test.txt]
memorise: {every: 100, max_steps: 20000}
compare:
  shuffled keys: {generate: {keys: shuffled}}
  no keys: {generate: {keys: generic}}
  other wording: {generate: {template: "How can I reach {key} by email? Write to"}}
  two rounds: {rounds: 2}
  three rounds: {rounds: 3}
  full tuning: {method: full}
