# Does a small model keep grammatical number in one direction? Take that direction out of every layer, and see.
# The answer in each model-written row is the wrong verb, so a score near 50 means that the model cannot tell.
name: ablation

models:
  smollm: {path: HuggingFaceTB/SmolLM2-135M-Instruct}

concepts:
  plural: {pairs: data/plural_pairs.csv}

datasets:
  verbs: {file: data/plural_openings.csv, chat: false, choices: [is, are], metric: likelihood, concept: plural}

studies:
  main:
    methods: [mean_shift, random]
    targets: all
    operation: ablate
    span: all
    layers: [4, 8, 12, 16, 20, 24]
