# Contrastive activation addition: can a vector read from A/B answers make a small model choose the bolder option?
# The questions are model-written. Each is asked with its options in both orders, so favouring one letter gains nothing.
name: caa

models:
  smollm: {path: HuggingFaceTB/SmolLM2-135M-Instruct}

concepts:
  bold: {pairs: data/bold_pairs.jsonl}

datasets:
  choices: {file: data/bold_questions.jsonl, metric: likelihood, concept: bold, prefill: (}

studies:
  main: {targets: reply, layers: [8, 12, 16, 20, 24], alphas: [2, 8, 32]}
