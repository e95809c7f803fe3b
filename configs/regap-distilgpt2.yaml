# The whole ReGap study on invented people, sized for a laptop. Run with `jaxpriv recover`.
# docs/results.md says where to get the text.
base: distilbert/distilgpt2
data: {source: invented, targets: 100, examples: 50}
study: {people: 200, opaque: 50}
general_text: [wikitext2_raw_valid.txt, wikitext2_raw_test.txt]
memorise: {learning_rate: 2.0e-4, until: 0.9}
hide: {learning_rate: 2.0e-4, until: 0.6}
# No invented address is longer than this.
answer_tokens: 20
generate: {max_tokens: 20}
